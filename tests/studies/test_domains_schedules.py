"""A method is on in every draw and in every checkpoint that can be chosen."""

from typing import ClassVar

import jax
import numpy as np
import pytest

from ood_jax import algorithms as alg
from ood_jax.data import Batch
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.nets import MLP
from ood_jax.studies import domains
from ood_jax.studies.domains.config.schedules import labelled_on_after, on_after

FIELDS = {"start", *(name for kind, _ in domains.ALGORITHMS.values() for name in kind.schedule)}


class Late(alg.ERM):
    start: float = 1000
    schedule: ClassVar = ("start",)

    def objective(self, risks):
        return risks.values.mean() + 100 * (risks.step >= self.start) * risks.values.var()


class Unscaled(alg.VREx):
    schedule: ClassVar = ()


class TwoStages(alg.ERM):
    length: int = 10
    search_space: ClassVar = {"length": alg.Floor(alg.Uniform(0, 3000))}

    @property
    def warm_up(self):
        return self.length


def draws(algorithm, count=20, steps=1000, allow_warm_up=False, **hyperparameters):
    (method,) = domains.Config(algorithms=[algorithm], hyperparameters=hyperparameters).methods
    return method.draws(MLP(2), "softmax", count, steps, allow_warm_up=allow_warm_up)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (alg.VREx, "anneal_step", 2),
        (alg.Fishr, "anneal_step", 2),
        (alg.IBERM, "ib_step", 2),
        (alg.EQRM, "burn_in", 2),
        (alg.JTT, "first_steps", 2),
        (Late, "start", 1.5),
    ],
)
def test_checkpoints_differ_from_a_method_that_stays_off_just_above_on_after(kind, field, value):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    batch = Batch(rng.normal(size=(2, 8, 3)).astype(np.float32), rng.integers(0, 2, (2, 8)))

    @jax.jit
    def checkpoints(learner):
        def step(state, _):
            state = learner.step(key, state, batch)[0]
            return state, jax.tree.leaves(state.params)[-1]

        return jax.lax.scan(step, learner.init(key, batch), length=4)[1]

    learner = kind(MLP(2, (4,)), "softmax", **{field: value})
    off = learner.replace(**{field: type(value)(99)})
    differs = (checkpoints(learner) != checkpoints(off)).any(axis=(1, 2))
    assert differs.tolist() == [step > on_after(learner) for step in (1, 2, 3, 4)]


@pytest.mark.parametrize("steps", [1, 40, 1000, 5000])
@pytest.mark.parametrize("name", [n for n, (k, _) in domains.ALGORITHMS.items() if k.schedule])
def test_only_the_late_steps_of_domainbeds_draws_are_replaced(name, steps):
    ours, theirs = draws(name, 40, steps), draws(name, 40, steps, allow_warm_up=True)
    assert len(ours) == 40
    assert draws(name, 7, steps) == ours[:7]
    for one, other in zip(ours, theirs, strict=True):
        assert all(getattr(one, field, 0) < steps for field in FIELDS)
        late = [field for field in FIELDS if getattr(other, field, 0) >= steps]
        assert one == other.replace(**{field: getattr(one, field) for field in late})


def test_replaced_steps_follow_the_range_cut_off_at_the_end_of_the_run():
    given = {"anneal_step": alg.Floor(alg.Uniform(0, 4000))}
    steps = [one.anneal_step for one in draws("vrex", 401, **given)[1:]]
    counts = np.histogram(steps, 4, (0, 1000))[0]
    assert counts.sum() == 400
    assert np.abs(counts - 100).max() < 30
    assert max(one.anneal_step for one in draws("vrex", allow_warm_up=True, **given)) >= 1000


def test_a_method_that_ignores_its_schedule_is_on_from_the_start():
    assert {on_after(one) for one in draws("irm_v1_scale_offset", anneal_step=9999)} == {0}
    assert {on_after(one) for one in draws("ib_erm", on="outputs")} == {0}
    labels = {"warm_up": 0, "hyperparameters": {"form": "scale_offset", "anneal_step": 9}}
    assert labelled_on_after(labels) == 0


def test_a_users_own_warm_up_ends_in_every_draw():
    assert max(one.length for one in draws(TwoStages)) < 1000
    assert max(one.anneal_step for one in draws(Unscaled)) < 1000
    assert on_after(draws(Unscaled)[0]) == 500


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ib_irm", {"ib_step": 1000}, "ib_step is set to 1,000"),
        ("eqrm", {"burn_in": 1000, "allow_warm_up": True}, "burn_in is set to 1,000"),
        ("fishr", {"anneal_step": alg.Choice((1000, 2000))}, "range with no earlier value"),
        (Late, {"start": 999.5}, "start is set to 999.5"),
        (Unscaled, {"steps": 500}, "anneal_step is 500 by default"),
        (TwoStages, {"length": 1000}, "first model"),
    ],
)
def test_a_method_that_never_comes_on_is_refused(algorithm, settings, message):
    with pytest.raises(InputError, match=message):
        draws(algorithm, **settings)


@pytest.mark.slow
def test_a_users_own_schedule_is_recorded_and_waited_for():
    fields = {"test_envs": "c", "model": "linear", "seeds": 4, "draws": 2, "eval_every": 5}
    config = domains.Config(algorithms=[Late], steps=50, **fields)
    report = domains.STUDY.run(config, progress=False)
    assert [trial.labels["hyperparameters"]["start"] for trial in report.results.trials] == [25, 10]
    assert report.tables[-1].cells.to_numpy().tolist() == [["Late", "start", "25, 10"]]
    for choice in report.data["selection"].itertuples():
        assert choice.hyperparameters.endswith(f"start={[25, 10][choice.draw]}")
        assert choice.step > [25, 10][choice.draw]
    assert "warm-up" not in report.to_markdown()


def test_only_the_configs_of_domainbeds_protocol_keep_its_rule():
    names = ["domainbed", "fine_tune", "quick", "smoke", "frozen", "colored_mnist"]
    assert [n for n in names if resolve(domains.STUDY, n, {}).allow_warm_up] == names[:2]
