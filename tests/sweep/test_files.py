"""A user's files in a workdir survive, and a report that is announced exists."""

import shutil

import pytest
from toys import TRIALS, assert_each_equals_the_run_alone, points

from ood_jax.analysis import sweep_report, write_report
from ood_jax.launch.main import main
from ood_jax.studies.shared import study
from ood_jax.sweep import grid, load, sweep
from ood_jax.sweep.stages.execute import Execution

OURS = {"summary.csv", "table.md", "table.tex", "report.html", "plot-metrics.png"}
LINEAR = ["linear", "--config=smoke", "--config.problems=example1", "--config.algorithms=erm"]


def launch(workdir, x, report=True, seeds=1):
    results = sweep(grid(lambda key, x: x, x=[x]), seeds, workdir=workdir)
    if report:
        write_report(sweep_report(results), workdir)


def texts(folder):
    files = (path for path in folder.iterdir() if path.is_file())
    return {path.name: path.read_bytes().decode(errors="replace") for path in files}


@pytest.mark.slow
def test_a_changed_launch_deletes_our_files_and_no_others(tmp_path):
    mine = dict.fromkeys(["plot-mine.png", "groups.csv", "notes.md"], "mine")
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    launch(tmp_path, 1.0)
    mine |= dict.fromkeys(["seeds.csv", "table.md"], "added or edited")
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    assert texts(tmp_path).keys() > OURS
    launch(tmp_path, 2.0, report=False)
    left = texts(tmp_path)
    assert left.pop("config.json")
    assert left == mine
    assert texts(tmp_path / "launches/1").keys() == {"config.json", *OURS} - {"table.md"}
    launch(tmp_path, 2.0)
    launch(tmp_path, 2.0, report=False, seeds=2)
    assert not OURS & texts(tmp_path).keys()
    assert not (tmp_path / "launches/2").exists()


@pytest.mark.slow
def test_a_file_in_the_way_of_ours_is_set_aside(tmp_path, caplog):
    launch(tmp_path, 1.0)
    launch(tmp_path, 1.0)
    assert not (tmp_path / "set_aside").exists()
    for number in (1, 2):
        (tmp_path / "table.tex").write_text(f"edit {number}")
        launch(tmp_path, 1.0)
        assert texts(tmp_path / f"set_aside/{number}") == {"table.tex": f"edit {number}"}
        assert "booktabs" in (tmp_path / "table.tex").read_text()
    assert "Moved table.tex to" in caplog.text


def test_a_workdir_without_receipts_loses_nothing_and_shows_no_old_table(tmp_path):
    launch(tmp_path, 1.0)
    shutil.rmtree(tmp_path / ".written")
    before = texts(tmp_path)
    launch(tmp_path, 2.0, report=False)
    assert texts(tmp_path).keys() == {"config.json", "plot-metrics.png"}
    assert (
        texts(tmp_path) | texts(tmp_path / "set_aside/1") | texts(tmp_path / "launches/1") == before
    )


def test_a_users_own_runs_checkpoints_and_config_survive(tmp_path):
    mine = {"runs/log.jsonl": "{}", "checkpoints/best.json": "{}", "config.json": "{}"}
    for name, text in mine.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    launch(tmp_path, 1.0)
    for name in ("runs/log.jsonl", "checkpoints/best.json", "set_aside/1/config.json"):
        assert (tmp_path / name).read_text() == "{}"


@pytest.mark.slow
def test_a_workdir_that_vanishes_during_training_is_written_again(tmp_path, monkeypatch, caplog):
    workdir, timed = tmp_path / "work", Execution._timed
    sweep(TRIALS, 1, data=points, workdir=workdir)

    def removing(self, *arguments):
        monkeypatch.undo()
        shutil.rmtree(workdir)
        return timed(self, *arguments)

    monkeypatch.setattr(Execution, "_timed", removing)
    sweep(TRIALS, 2, data=points, workdir=workdir, checkpoint_seconds=0)
    assert "Files vanished" in caplog.text
    assert len(load(workdir).records) == 6
    assert_each_equals_the_run_alone(load(workdir))


@pytest.mark.slow
def test_a_report_that_is_gone_at_the_end_is_an_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ood_jax.launch.runtime.configure", lambda: None)
    monkeypatch.setattr(study, "write_report", lambda report, workdir: shutil.rmtree(workdir))
    with pytest.raises(SystemExit, match="2"):
        main([*LINEAR, f"--workdir={tmp_path / 'work'}"])
    shown = capsys.readouterr()
    assert "This report is not in" in shown.err
    assert "report.html" not in shown.out
