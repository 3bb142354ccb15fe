import dataclasses
import shutil
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import struct
from numpy.testing import assert_allclose

from ood_jax import algorithms
from ood_jax.analysis import write_report
from ood_jax.data import linear_problem
from ood_jax.errors import InputError
from ood_jax.studies import linear
from ood_jax.sweep import load, run, sweep
from ood_jax.sweep.stages.identify import identify

pytestmark = pytest.mark.trains

SMALL = linear.Config(
    problems=("example1", "example3s"),
    algorithms=("erm", "isr_mean", "oracle"),
    n_samples=100,
    seeds=3,
    draws=4,
    steps=300,
    eval_every=100,
)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    linear.STUDY.run(SMALL, folder)
    return folder


def summary_of(results, **changes):
    about = {"config": {**results.about["config"], **changes}}
    report = linear.STUDY.report(dataclasses.replace(results, about=about))
    return report, report.data["summary"].set_index(["problem", "algorithm", "env", "metric"])


@pytest.mark.slow
def test_the_workdir_has_the_promised_files(workdir):
    names = {"config.json", "runs", "summary.csv", "table.md", "table.tex", "report.html"}
    assert names <= {path.name for path in workdir.iterdir()}
    summary = pd.read_csv(workdir / "summary.csv")
    assert list(summary) == ["problem", "algorithm", "env", "metric", "mean", "std", "n"]
    assert not summary.duplicated(list(summary)[:4]).any()
    assert set(summary["env"]) == {"E1", "E2", "E3", "all"}
    assert "| isr_mean  | n/a " in (workdir / "table.md").read_text()
    assert (workdir / "report.html").read_text().count("data:image/png") == 3


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["all_seeds", "per_seed"])
def test_the_summary_equals_selection_by_hand(workdir, selection):
    results = load(workdir)
    report, summary = summary_of(results, selection=selection)
    runs = results.to_frame().query("step == 300")
    runs = runs.assign(v=runs["validation_error"].map(np.mean), t=runs["test_error"].map(np.mean))
    chosen_by_hand = {}
    for key, cell in runs.groupby(["problem", "algorithm"]):
        if selection == "per_seed":
            chosen = cell.loc[cell.groupby("seed")["v"].idxmin()]
        else:
            chosen = cell[cell["draw"] == cell.groupby("draw")["v"].mean().idxmin()]
        chosen_by_hand[key] = chosen.sort_values("seed")["t"].to_numpy()
        expected = chosen["t"].mean(), chosen["t"].std(ddof=0), 3
        assert_allclose(summary.loc[*key, "all", "test_error"], expected)
        second = np.mean([errors[1] for errors in chosen["test_error"]])
        assert summary.loc[*key, "E2", "test_error"]["mean"] == pytest.approx(second)
        listed = report.data["selection"].query("problem == @key[0] and algorithm == @key[1]")
        assert set(listed["draw"]) == set(chosen["draw"])
    for row in report.data["comparisons"].itertuples():
        gaps = chosen_by_hand[row.problem, row.algorithm] - chosen_by_hand[row.problem, "erm"]
        assert row.difference == pytest.approx(gaps.mean())
        assert row.high - row.low >= 2 * 4.302 * np.std(gaps, ddof=1) / 3**0.5  # Student's.
        if row.problem == "example3s":  # Three seeds can all miss what 63% of seeds do.
            assert row.high - row.low >= 0.63


@pytest.mark.slow
def test_test_errors_do_not_sway_selection(workdir):
    results = load(workdir)
    records = {
        run: r._replace(
            metrics={**r.metrics, "test_error": (-np.array(r.metrics["test_error"])).tolist()}
        )
        for run, r in results.records.items()
    }
    flipped, _ = summary_of(dataclasses.replace(results, records=records))
    pd.testing.assert_frame_equal(
        flipped.data["selection"], summary_of(results)[0].data["selection"]
    )


@pytest.mark.slow
def test_a_diverged_run_is_counted_and_its_draw_is_dropped(workdir):
    results = load(workdir)
    best = summary_of(results)[0].data["selection"]["draw"][0]
    run = f"{results.trials[best].id}-1"
    records = {**results.records, run: results.records[run]._replace(status="diverged")}
    report, summary = summary_of(dataclasses.replace(results, records=records))
    assert report.data["selection"]["draw"][0] != best
    assert report.tables[0].cells["example1"][0].endswith("(1 run diverged)")
    assert summary.loc["example1", "erm", "all", "diverged_share"]["mean"] == 1 / 12


@pytest.mark.slow
def test_every_output_says_what_it_rests_on(workdir, tmp_path):
    results = load(workdir)
    kept = [t for t in results.trials if t.labels["algorithm"] != "isr_mean"]
    records = {run: r for run, r in results.subset(kept).records.items() if r.seed}
    report, _ = summary_of(dataclasses.replace(results, records=records), effects_per_env=True)
    assert report.tables[1].cells["example1"].iloc[-1].endswith("(2 of 3 seeds)")
    assert all(text in report.to_latex() for text in ("effects\\_per\\_env", "not a rival"))
    write_report(report, tmp_path)
    figure = report.plots[0].figure
    assert "28 of 60 runs are missing" in figure.get_supxlabel()
    assert [
        {t.get_text() for t in axes.texts if t.get_text()[0] == "n"} for axes in figure.axes
    ] == [{"n/a"}, {"no result"}]


@pytest.mark.slow
def test_a_launch_leaves_the_report_to_one_that_took_over_its_workdir(tmp_path, caplog):
    def report_after_another_launch(results):
        sweep(lambda key: 1.0, 1, workdir=tmp_path)
        return linear.STUDY.report(results)

    study = dataclasses.replace(linear.STUDY, report=report_after_another_launch)
    config = dataclasses.replace(SMALL, problems="example1", algorithms="erm")
    assert study.run(config, tmp_path, shard=(0, 2)).results.missing == 6
    assert "taken over" in caplog.text
    assert not (tmp_path / "summary.csv").exists()


@pytest.mark.slow
def test_a_workdir_with_no_runs_still_reports(workdir):
    report, summary = summary_of(dataclasses.replace(load(workdir), records={}))
    assert summary.empty
    assert "60 of 60 runs are missing" in report.to_markdown()


@pytest.mark.slow
def test_a_swept_size_is_a_key_column_and_one_seed_has_no_error_bar(tmp_path):
    changes = {
        "problems": "example2",
        "algorithms": ("erm", "oracle"),
        "dim_spu": (0, 2),
        "seeds": 1,
    }
    report = linear.STUDY.run(dataclasses.replace(SMALL, **changes), tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert list(summary)[:5] == ["problem", "algorithm", "env", "dim_spu", "metric"]
    assert summary["std"].isna().all()
    assert "±" not in report.to_markdown()
    assert "[" not in report.to_markdown()
    without_spurious = summary.query("dim_spu == 0").pivot(
        index=["env", "metric"], columns="algorithm"
    )
    assert_allclose(without_spurious["mean", "erm"], without_spurious["mean", "oracle"])
    assert without_spurious["mean", "erm"]["all", "spurious_share"] == 0


@pytest.mark.parametrize("name", ["example1s", "example2s"])
def test_metrics_equal_numpy(name):
    problem = linear_problem(name, dim_inv=2, dim_spu=3, n_samples=200)
    data = jax.jit(problem.__call__)(jax.random.key(1))
    experiment = linear.LinearExperiment(
        algorithms.ERM(algorithms.LinearModel(), problem.loss), steps=50
    )
    state, metrics = jax.device_get(jax.jit(run)(experiment, jax.random.key(0), data))
    weight, bias = state.params["weight"], state.params["bias"]
    for split in ("validation", "test"):
        x, y, *_ = jax.device_get(getattr(data, split))
        errors = (
            (x @ weight + bias - y) ** 2
            if problem.loss == "squared"
            else (x @ weight + bias > 0) != y
        )
        assert_allclose(metrics[f"{split}_error"][0], errors.mean(axis=1), rtol=1e-4)
    share = np.sum((np.asarray(data.spurious_basis) @ weight) ** 2) / np.sum(weight**2)
    assert_allclose(metrics["spurious_share"], share, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model", "loss", "threshold"),
    [
        ("example1", algorithms.LinearModel(), "Squared", None),
        ("example1", algorithms.LinearModel(), optax.huber_loss, None),
        ("example3", algorithms.LinearModel(), optax.sigmoid_binary_cross_entropy, 0),
        ("example3", algorithms.LinearModel(), "squared", 0.5),
        ("example3", nn.Dense(2), "softmax", 0),
    ],
)
def test_the_error_follows_the_problem_whatever_the_loss(name, model, loss, threshold):
    data = jax.jit(linear_problem(name, n_samples=200).__call__)(jax.random.key(1))
    learner = algorithms.ERM(model, loss, lr=0.01)
    state, metrics = jax.jit(run)(
        linear.LinearExperiment(learner, steps=50), jax.random.key(0), data
    )
    outputs, y = np.asarray(learner.predict(state, data.test.x)), np.asarray(data.test.y)
    outputs = outputs[..., 1] - outputs[..., 0] if loss == "softmax" else outputs
    errors = (outputs - y) ** 2 if threshold is None else (outputs > threshold) != y
    assert_allclose(metrics["test_error"][0], errors.mean(axis=1), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problems", "algorithm", "n_envs", "bound"),
    [
        (("example2", "example2s"), "whitened_erm", 3, 0.01),
        (("example3", "example3s"), "isr_mean", 6, 0.03),
    ],
)
def test_the_solvable_problems_are_solved(problems, algorithm, n_envs, bound):
    config = linear.Config(
        problems=problems, algorithms=algorithm, n_envs=n_envs, n_samples=3000, seeds=4, draws=3
    )
    summary = linear.STUDY.run(config).data["summary"]
    errors = summary.query("env == 'all' and metric == 'test_error'")["mean"]
    assert len(errors) == 2
    assert errors.max() <= bound


@pytest.mark.slow
def test_a_linear_run_in_a_chunk_equals_the_run_alone():
    config = dataclasses.replace(SMALL, problems="example2s", algorithms="irm_v1", eval_every=0)
    trials = linear.STUDY.trials(config)
    results = sweep(trials, 3)
    _, alone = jax.jit(run)(trials[2].experiment, jax.random.key(1), trials[2].data)
    for name, values in alone.items():
        assert_allclose(results.final(name)[2, 1], values[-1], rtol=1e-4)


@pytest.mark.slow
def test_ids_follow_what_decides_a_run_and_nothing_else():
    def first_id(**changes):
        config = dataclasses.replace(SMALL, **changes)
        return identify(linear.STUDY.trials(config), config.seeds).trials[0].id

    same = {"seeds": 9, "draws": 1, "chunk_size": 2, "selection": "per_seed", "algorithms": "erm"}
    assert first_id(**same) == first_id()
    other = {
        "steps": 301,
        "n_envs": 4,
        "dim_inv": 4,
        "dim_spu": 4,
        "n_samples": 99,
        "eval_every": 0,
    }
    other |= {"effects_per_env": True, "problems": "example1s", "algorithms": "oracle"}
    assert len({first_id(), *(first_id(**{k: v}) for k, v in other.items())}) == len(other) + 1


@pytest.mark.slow
def test_a_changed_config_leaves_no_stale_report(workdir, tmp_path):
    shutil.copytree(workdir, tmp_path, dirs_exist_ok=True)
    sweep(lambda key: 1.0, 1, workdir=tmp_path)
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"config.json"}
    assert (tmp_path / "launches/1/plot-curves.png").exists()


class Paired(algorithms.ERM):
    tag: str = struct.field(pytree_node=False, default="plain")
    search_space: ClassVar = {"tag": algorithms.Choice(("plain",))}

    def inapplicable(self, n_envs):
        return "it needs two environments" if n_envs < 2 else None


@pytest.mark.slow
def test_a_users_algorithm_is_compared_with_erm_and_reported_without_its_file(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from ood_jax.algorithms import ERM\nclass Same(ERM): pass\n")
    config = dataclasses.replace(
        SMALL, problems="example1", algorithms=("erm", f"{file}:Same"), draws=2, eval_every=0
    )
    report = linear.STUDY.run(dataclasses.replace(config, steps=20), tmp_path / "work")
    comparisons = report.data["comparisons"]
    assert list(comparisons["algorithm"]) == ["Same"]
    assert_allclose(comparisons["difference"], 0, atol=1e-4)
    file.unlink()
    assert linear.STUDY.report(load(tmp_path / "work")).to_markdown() == report.to_markdown()


@pytest.mark.slow
def test_a_users_algorithm_may_search_words_and_leave_out_sizes():
    sizes = {"n_envs": (1, 2), "n_samples": 20, "seeds": 1, "draws": 1, "steps": 2}
    config = linear.Config(problems="example1", algorithms=(Paired,), **sizes)
    text = linear.STUDY.run(config).to_markdown()
    assert "n/a: Paired does not apply, as n_envs is 1." in text
    assert "plain" in text
    assert "best of 1" not in text


def test_a_users_kind_of_isr_is_told_the_invariant_size():
    config = linear.Config(algorithms=(type("Mine", (algorithms.ISRMean,), {}),), dim_inv=3)
    assert config.cells[0].learner().dim_inv == 3


class Unlisted(algorithms.VREx):
    schedule: ClassVar = ()


class Delayed(algorithms.ERM):
    start: int = 1000
    schedule: ClassVar = ("start",)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(algorithms.EQRM, "burn_in"), (Unlisted, "anneal_step"), (Delayed, "start")],
)
def test_a_users_method_comes_on_in_every_draw(kind, name):
    config = linear.Config(problems="example1", algorithms=(kind,), steps=1000)
    drawn = [getattr(config.cells[0].learner().draw(index), name) for index in range(20)]
    assert max(drawn) >= 1000
    for trial, step in zip(linear.STUDY.trials(config), drawn, strict=True):
        used = getattr(trial.experiment.learner, name)
        assert used == trial.labels["hyperparameters"][name] == (step if step < 1000 else 500)


def test_a_warm_up_that_no_schedule_can_shorten_is_refused():
    slow = type("Slow", (algorithms.ERM,), {"warm_up": 50})
    with pytest.raises(InputError, match="never comes on in a run of 50"):
        linear.STUDY.trials(linear.Config(algorithms=(slow,), steps=50))


@pytest.mark.slow
def test_a_workdirs_draw_that_ended_in_its_warm_up_is_never_chosen(workdir):
    def relabelled(trial):
        values = {"anneal_step": 299 if trial.labels["draw"] == 2 else 300}
        return trial._replace(labels={**trial.labels, "hyperparameters": values})

    results = load(workdir)
    report, _ = summary_of(dataclasses.replace(results, trials=[*map(relabelled, results.trials)]))
    assert set(report.data["selection"]["draw"]) == {2}
    assert "erm never comes on in 3 of its 4 draws" in report.to_markdown()


class Unset(algorithms.ERM):
    weight: float = dataclasses.field(kw_only=True)


def searching(name, **attributes):
    space = {name: algorithms.Uniform(0, 1)}
    return type("Mine", (algorithms.ERM,), {"search_space": space, **attributes})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((int,), "a name or a Learner class"),
        ((algorithms.DFR,), "DFR fits on validation rows"),
        ((type("oracle", (algorithms.ERM,), {}),), "named oracle too"),
        ((Paired, type("Paired", (algorithms.ERM,), {})), "Two different algorithms"),
        (("irm_v1", algorithms.IRMv1), "Two different algorithms"),
        ((Unset,), "Give Unset's field weight a default"),
        ((type("Late", (algorithms.Annealed,), {}),), "must define penalty and penalty_weight"),
        ((searching("rate"),), "Unknown field in Mine's search_space or schedule: 'rate'"),
        ((searching("w", w=1.0),), "Give Mine's w a type"),
        ((searching("lr", schedule=("start",)),), "schedule: 'start'"),
    ],
)
def test_an_algorithm_that_would_be_misreported_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        linear.Config(algorithms=given)
