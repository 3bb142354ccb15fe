"""The selection rules on made-up records, against plain loops."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

from ood_jax.analysis import group_metrics
from ood_jax.studies.domains.config import RULES
from ood_jax.studies.domains.report import report
from ood_jax.studies.domains.report.selection import selected
from ood_jax.studies.domains.trials import About
from ood_jax.sweep import Record, Results
from ood_jax.sweep.records import PlannedTrial

STEPS = [10, 20, 30]
RUNS = [(2,), (0, 2), (1, 2)]


def made_up(seed, is_regression, warm_up=0, on_after=0, **config):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 30, size=(3, 3, 2))
    rows[1, 0, 0] = 0
    scores = rng.uniform(size=(len(RUNS), 4, len(STEPS), *rows.shape))
    trials, records = [], {}
    for (run, held_out), draw in itertools.product(enumerate(RUNS), range(4)):
        labels = {"algorithm": "erm", "held_out": held_out, "draw": draw, "warm_up": warm_up}
        labels |= {"on_after": max(warm_up, on_after), "sampler": "", "hyperparameters": {}}
        trials.append(PlannedTrial(name := f"{run}.{draw}", labels))
        metrics = {
            "total": scores[run, draw] * rows,
            "rows": [rows] * 3,
            "training_rows": [rows[0]] * 3,
            # The host records these two scores as they are.
            "worst_class": scores[run, draw, :, 0, 0, 0],
            "inferred_groups": scores[run, draw, :, 0, 0, 1],
        }
        records[f"{name}-0"] = Record(f"{name}-0", 0, "ok", STEPS, metrics, {}, {}, "")
    data = {"environments": "abc", "groups": "01", "is_regression": is_regression, "rows": 0}
    data |= {"samplers": {"erm": ""}, "notes": []}
    data |= {"tests": [{"held_out": [2], "trained": [0, 1], "tested": [2], "validated": [0, 1]}]}
    config |= {"selection": RULES, "seeds": 1, "steps": 30, "draws": 4, "eval_every": 10}
    return Results(trials, [0], records, {"config": config, "data": data}), scores, rows


def chosen(results):
    return {
        rule: [(run.labels["draw"], STEPS.index(run.step)) for run in test.setting.finished]
        for (_, rule), (test,) in selected(results, About.of(results)).items()
    }


WAITS = st.sampled_from([0, 10, 19, 20])


@given(st.integers(0, 2**32 - 1), st.booleans(), WAITS, WAITS, st.booleans())
def test_each_rule_equals_a_loop(seed, is_regression, warm_up, on_after, allowed):
    results, scores, rows = made_up(seed, is_regression, warm_up, on_after, allow_warm_up=allowed)
    recorded, scores = scores[0, ..., 0, 0, :], -scores if is_regression else scores

    def mean(run, at, part, env):
        return np.average(scores[run][at][part, env], weights=rows[part, env])

    wait = warm_up if allowed else max(warm_up, on_after)
    every = [at for at in np.ndindex(4, 3) if STEPS[at[1]] > wait]
    last = [at for at in every if at[1] == 2]
    expected = {
        "training_domain": max(every, key=lambda at: mean(0, at, 1, 0) + mean(0, at, 1, 1)),
        "leave_one_domain_out": max(every, key=lambda at: mean(1, at, 2, 0) + mean(2, at, 2, 1)),
        "worst_group": max(every, key=lambda at: scores[0][at][1, :2].ravel()[1:].min()),
        "worst_class": max(every, key=lambda at: recorded[at][0]),
        "inferred_groups": max(every, key=lambda at: recorded[at][1]),
        "official": max(every, key=lambda at: (scores[0][at] * rows)[1, :2].sum()),
        "last_step": max(last, key=lambda at: mean(0, at, 1, 0) + mean(0, at, 1, 1)),
        "oracle": max(last, key=lambda at: mean(0, at, 1, 2)),
    }
    assert chosen(results) == {rule: [at] for rule, at in expected.items()}


@pytest.mark.parametrize("config", [{"allow_warm_up": True}, {}], ids=["asked", "format_1"])
def test_domainbeds_rule_marks_every_table_file_and_plot(config):
    results, _, _ = made_up(0, False, on_after=20, **config)
    results.about["config"]["selection"] = ["training_domain", "last_step"]
    if not config:
        for trial in results.trials:
            del trial.labels["on_after"]
            trial.labels["hyperparameters"] = {"burn_in": 20}
    made = report(results)
    assert (made.data["selection"]["step"] <= 20).tolist() == [True, False]
    for frame in made.data.values():
        assert (frame["in_warm_up"] == (frame["selection"] == "training_domain")).all()
    for table in made.tables:
        is_marked = table.cells.iloc[-1, 1:].str.endswith("[1 in warm-up]")
        assert (is_marked == ("training_domain" in table.title)).all()
    for plot in made.plots[::2]:
        texts = [text.get_text() for text in plot.figure.findobj(Text)]
        assert ("erm [some in warm-up]" in texts) == ("training_domain" in plot.name)


def test_a_rule_waits_for_its_own_runs_and_passes_over_diverged_ones():
    results, _, _ = made_up(0, False)
    before = chosen(results)
    ((draw, _),) = before["leave_one_domain_out"]
    name = f"1.{draw}-0"
    results.records[name] = results.records[name]._replace(status="diverged")
    assert chosen(results)["leave_one_domain_out"][0][0] != draw
    del results.records[name]
    assert chosen(results) == before | {"leave_one_domain_out": []}


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_an_empty_group_scores_neither_0_nor_1(higher_is_better):
    scores, groups = [1, 0, 0, 0, 1, 0], [0, 0, 0, 0, 2, 2]
    metrics = group_metrics(scores, groups, [10, 99, 30], higher_is_better=higher_is_better)
    np.testing.assert_array_equal(metrics.per_group, [0.25, np.nan, 0.5])
    assert metrics.counts.tolist() == [4, 0, 2]
    assert metrics[2:] == pytest.approx((0.25 if higher_is_better else 0.5, 0.375, 0.4375, 1 / 3))
