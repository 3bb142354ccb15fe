"""Runs of other code or data never come back as new, and stay readable."""

import functools
import json

import numpy as np
import optax
import pandas as pd
import pytest

from ood_jax import algorithms
from ood_jax.analysis import sweep_report, write_report
from ood_jax.data import linear_problem
from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.studies import domains, dro
from ood_jax.studies.linear import LinearExperiment
from ood_jax.sweep import dry_run, grid, load, records, sweep

GLOBALS = {"factor": 1.0}


def scaled(key, x):
    return {"value": GLOBALS["factor"] * x}


TRIALS = grid(scaled, x=[1.0, 2.0])


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """A workdir with two seeds of each trial, whose code has changed since."""
    sweep(TRIALS, 2, workdir=tmp_path)
    monkeypatch.setitem(GLOBALS, "factor", 10.0)
    return tmp_path


def edit_our_method(patch):
    patch.setattr(algorithms.VREx, "objective", lambda self, risks: -risks.values.mean())


def edit_optax(patch):
    patch.setattr(optax, "adam", functools.partial(optax.adam, eps_root=1e6))


@pytest.mark.slow
@pytest.mark.parametrize("edit", [edit_our_method, edit_optax])
def test_an_edit_to_us_or_a_library_gives_what_a_new_workdir_does(
    edit, tmp_path, monkeypatch, caplog
):
    experiment = LinearExperiment(algorithms.VREx(algorithms.LinearModel(), "squared"), steps=50)
    again = functools.partial(sweep, experiment, data=linear_problem("example1", n_samples=20))
    before = again(1, workdir=tmp_path).final("test_error")
    edit(monkeypatch)
    after = again(2, workdir=tmp_path)
    assert after.effort.runs == 2
    assert "not reused: 1." in caplog.text
    assert "1 computed by other code" in caplog.text
    assert not np.allclose(after.final("test_error")[:, :1], before)
    np.testing.assert_array_equal(after.final("test_error"), again(2).final("test_error"))


def test_another_version_that_computes_the_same_keeps_the_runs(tmp_path, monkeypatch, caplog):
    sweep(TRIALS, 2, workdir=tmp_path)
    monkeypatch.setitem(records.versions(), "optax", "99")
    results = sweep(TRIALS, 3, workdir=tmp_path)
    assert (results.effort.runs, sweep_report(results).warnings, caplog.text) == (2, [], "")
    monkeypatch.setitem(GLOBALS, "factor", 3.0)
    assert f"4 computed by other code (optax {optax.__version__} then, 99 now)" in dry_run(
        TRIALS, 3, workdir=tmp_path
    )


def test_the_notice_counts_each_reason(tmp_path):
    def total(key, data, x):
        return x * data.sum()

    sweep(grid(total, x=[1.0, 2.0, 3.0]), 2, data=np.ones(3), workdir=tmp_path)
    text = dry_run(grid(total, x=[1.0]), 2, data=np.zeros(3), workdir=tmp_path)
    assert "not reused: 6." in text
    assert "4 computed with other settings\n  2 computed on other data" in text
    assert "reuse_stale" not in text


@pytest.mark.slow
def test_stale_runs_stay_readable_after_the_new_ones_are_trained(edited, capsys):
    assert load(edited).final("value")[:, 0].tolist() == [1, 2]
    sweep(TRIALS, 2, workdir=edited)
    assert load(edited).final("value")[:, 0].tolist() == [10, 20]
    assert load(edited, launch=1).final("value")[:, 0].tolist() == [1, 2]
    main(["report", str(edited), "--launch=1"])
    assert "launches/1/report.html" in capsys.readouterr().out
    assert pd.read_csv(edited / "launches/1/summary.csv")["mean"].tolist() == [1, 2]
    sweep(TRIALS, 3, workdir=edited)  # It asks for all that the last launch did.
    with pytest.raises(InputError, match=r"no earlier launch 2\. It has: 1\."):
        load(edited, launch=2)


@pytest.mark.slow
def test_accepted_runs_are_marked_in_every_table_and_never_become_current(edited):
    results = sweep(TRIALS, 3, workdir=edited, reuse_stale=True)
    for found in (results, load(edited)):
        assert (found.final("value").tolist(), found.stale) == ([[1, 1, 10], [2, 2, 20]], 4)
    write_report(sweep_report(load(edited)), edited)
    for name in ("table.md", "table.tex", "report.html"):
        assert "Stale: 4 of 6 runs" in (edited / name).read_text()
    assert pd.read_csv(edited / "summary.csv").iloc[:, 0].to_dict() == {0: 4, 1: 4}
    current = sweep(TRIALS, 3, workdir=edited)
    assert (current.effort.runs, current.stale) == (4, 0)
    assert sweep(TRIALS, 3, workdir=edited, reuse_stale=True).stale == 0


def test_the_last_launchs_code_is_the_one_accepted(edited, monkeypatch):
    for factor in (10.0, 1.0, 10.0):
        monkeypatch.setitem(GLOBALS, "factor", factor)
        sweep(TRIALS, 2, workdir=edited)
        monkeypatch.setitem(GLOBALS, "factor", 5.0)
        for _ in range(2):
            assert sweep(TRIALS, 2, workdir=edited, reuse_stale=True).final("value")[0, 0] == factor


@pytest.mark.slow
def test_nothing_is_accepted_for_other_data_other_metrics_or_a_shared_name(tmp_path):
    def accepted(functions, data=1.0):
        return sweep(functions, 1, data=data, workdir=tmp_path, reuse_stale=True).stale

    assert accepted(lambda key, data: data) == 0
    assert accepted(lambda key, data: 2 * data, data=2.0) == 0
    assert accepted(lambda key, data: {"other": data}) == 0
    assert accepted([lambda key, data: 3 * data, lambda key, data: 4 * data]) == 0
    assert accepted(lambda key, data: 5 * data) == 1


def test_records_without_a_programs_hash_warn_of_mixed_libraries(tmp_path):
    sweep(TRIALS[:1], 2, workdir=tmp_path)
    (path,) = tmp_path.glob("runs/*.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for number, line in enumerate(lines):
        del line["config"]["code"]
        line["versions"]["optax"] = f"0.{number}"
    path.write_text("\n".join(map(json.dumps, lines)))
    (warning,) = sweep_report(load(tmp_path)).warnings
    assert warning.endswith("optax 0.0, optax 0.1.")


@pytest.mark.parametrize(
    ("study", "fields"),
    [
        (domains, {"env": "site", "test_envs": "b", "algorithms": "erm", "draws": 1}),
        (dro, {"groups": "site"}),
    ],
)
def test_one_config_reads_its_file_again_for_each_launch(study, fields, tmp_path):
    table = pd.DataFrame({"x": np.arange(60) % 7, "site": list("ab") * 30, "y": list("pqq") * 20})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    config = study.Config(data=path, label="y", **fields)
    assert study.load_data(config).dataset.y.sum() == 40

    def labels():
        return np.asarray(study.STUDY.trials(config)[0].data.arrays.y)

    before = labels()
    table.assign(y=list("ppq") * 20).to_csv(path, index=False)
    assert (before.sum(), labels().sum()) == (40, 20)
