"""Which model `load_model` gives, with the baselines alone, which compile no network."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from ood_jax.studies import domains

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=300), "sex": RNG.choice(["f", "m"], 300)})
TABLE["y"] = TABLE["x"] + (TABLE["sex"] == "m") > 0.5
CONFIG = domains.Config(
    data=TABLE, label="y", groups="sex", test_envs="none", algorithms="baselines", seeds=1, draws=1
)


def test_constant_is_no_default_and_an_earlier_launchs_model_still_loads(tmp_path, caplog):
    fair = dataclasses.replace(CONFIG, select_by="demographic_parity_gap")
    domains.STUDY.run(fair, tmp_path, progress=False)
    before = domains.load_model(tmp_path).predict(TABLE)
    assert "No method beat constant" in caplog.text
    assert (before == TABLE["y"]).mean() > 0.9

    domains.STUDY.run(dataclasses.replace(CONFIG, algorithms="constant"), tmp_path, progress=False)
    assert len(set(domains.load_model(tmp_path).predict(TABLE))) == 1
    assert (domains.load_model(tmp_path / "launches/1").predict(TABLE) == before).all()
