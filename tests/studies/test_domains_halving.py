"""`search=halving` in the domains study."""

import dataclasses

import numpy as np
import pytest

from ood_jax.analysis import settings_of
from ood_jax.errors import InputError
from ood_jax.studies import domains


def config_of(**changes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3)).astype(np.float32)
    y = (x[:, 0] + 0.5 * rng.normal(size=600) > 0).astype(int)
    settings = {"data": (x, y, np.arange(600) % 3), "test_envs": "0", "model": "linear"}
    settings |= {"algorithms": ("erm", "constant"), "draws": 8, "seeds": 2, "search": "halving"}
    return domains.Config(**settings | {"steps": 80, "eval_every": 10} | changes)


def validation_curve(record):
    total, rows = (np.array(record.metrics[name])[:, 1, 1:].sum(-1) for name in ("total", "rows"))
    return (total / rows).mean(axis=-1)


@pytest.mark.slow
def test_the_draws_that_validate_best_go_on_and_the_winner_is_kept(tmp_path):
    config = config_of()
    report = domains.STUDY.run(config, tmp_path, progress=False)
    full = domains.STUDY.run(dataclasses.replace(config, search="random"), progress=False)
    halved, whole = (settings_of(one.results, ["algorithm"])[0] for one in (report, full))
    for seed in range(2):
        curves, alive = [validation_curve(runs[seed]) for runs in whole.runs], list(range(8))
        for rung, count in (1, 4), (2, 2):
            alive = sorted(alive, key=lambda draw: (-curves[draw][:rung].max(), draw))[:count]
        assert np.flatnonzero(halved.status[:, seed] == "ok").tolist() == sorted(alive)
        chosen = report.data["selection"].query(f"algorithm == 'erm' and seed == {seed}")
        assert chosen["draw"].item() == max(sorted(alive), key=lambda draw: curves[draw].max())
    assert report.results.effort.retrained == 0
    assert any("dropped 12 of 16 runs" in note for note in report.notes)
    assert len(domains.load_model(tmp_path, "erm").predict(config.data.x[:5])) == 5
    again = config_of(search="random", tuned_in=str(tmp_path), algorithms="erm")
    with pytest.raises(InputError, match="searched by halving"):
        domains.STUDY.trials(again)


def test_a_race_waits_for_each_draws_warm_up():
    trials = domains.STUDY.trials(config_of(algorithms="vrex"))
    delays = [one.experiment.learner.anneal_step for one in trials]
    assert max(delays) > 10
    assert [one.race.after for one in trials] == delays


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": "oracle"}, "a single rule"),
        ({"selection": "leave_one_domain_out"}, "a single rule"),
        ({"selection": ("training_domain", "worst_group")}, "a single rule"),
        ({"eval_every": 0}, "eval_every"),
        ({"eval_every": 20}, "which is 10"),
        ({"search": "grid"}, "halving"),
    ],
)
def test_what_cannot_be_halved_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        config_of(**changes)
