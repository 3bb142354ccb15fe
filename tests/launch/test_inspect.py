"""What a user sees of how a table was read: by `inspect`, in a report, and from `predict`."""

import io

import numpy as np
import pandas as pd
import pytest

from ood_jax.launch.main import main
from ood_jax.studies import domains, dro

ROWS = np.arange(120)
PEOPLE = pd.DataFrame(
    {
        "pay": [f"${1000 + 37 * (row % 11):,}" if row else "?" for row in ROWS],
        "job": np.array(["cook", "nurse", "vet"])[ROWS % 3],
        "site": np.where(ROWS < 80, "north", "south"),
        "ill": ROWS % 4 == 0,
    }
)
FLAGS = ["--config.label=ill", "--config.env=site"]


@pytest.fixture
def inspect(tmp_path, capsys):
    def printed(frame, *flags):
        frame.to_csv(tmp_path / "people.csv", index=False)
        main(["inspect", str(tmp_path / "people.csv"), *flags])
        return " ".join(capsys.readouterr().out.replace("\\", "").split())

    return printed


@pytest.mark.slow
def test_inspect_gives_the_columns_and_counts_that_the_report_has(inspect, tmp_path):
    text = inspect(PEOPLE, *FLAGS, "--config.seeds=3")
    assert "| pay | feature | number | 1 | $1,037; $1,074; $1,111 |" in text
    assert "| ill | label | 2 classes | 0 | True; False |" in text
    assert "| north | 80 | 60 | 20 | | south | 40 | 30 | 10 |" in text
    short = {"algorithms": "erm", "test_envs": "south", "seeds": 1, "draws": 1, "steps": 2}
    config = domains.Config(data=tmp_path / "people.csv", label="ill", env="site", **short)
    report = domains.STUDY.run(config, progress=False).to_markdown()
    assert text in " ".join(report.replace("\\", "").split())


def test_inspect_shows_an_unclear_table_with_what_would_settle_it(inspect):
    frame = PEOPLE.assign(zip=10_115 + 1000 * (ROWS % 3))
    for flags in (FLAGS, []):
        text = inspect(frame, *flags)
        assert "| zip | left out | unclear | 0 |" in text
        assert "Set categorical=zip" in text
    assert "| zip | feature | 3 categories |" in inspect(frame, *FLAGS, "--config.categorical=zip")


@pytest.mark.slow
def test_predict_marks_the_categories_that_training_never_saw(tmp_path, capsys, caplog):
    # The pilot is among the table's categories, but in a held-out row alone.
    frame = PEOPLE.assign(part=np.where(ROWS % 5 == 4, "test", "train"))
    frame.loc[4, "job"] = "pilot"
    options = {"split": "part", "seeds": 1, "workdir": tmp_path / "fit", "progress": False}
    model = dro.calibrated_dro(frame, "ill", "site", groups_as_features=True, **options).model
    new = pd.DataFrame({"pay": 1100, "job": ["NURSE", "Nurses", "pilot", None], "site": "north"})
    new.loc[1, "site"] = "east"
    assert "unseen" not in model.predict(new[:1])
    new.to_excel(tmp_path / "new.xlsx", index=False)
    main(["predict", str(tmp_path / "fit"), str(tmp_path / "new.xlsx")])
    unseen = pd.read_csv(io.StringIO(capsys.readouterr().out))["unseen"].fillna("")
    assert unseen.tolist() == ["", "job=Nurses; site=east", "job=pilot", "job="]
    assert "3 of 4 rows hold a category that training never saw" in caplog.text
