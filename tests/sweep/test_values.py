"""Settings reach a run as they would outside a sweep, and results come back whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from toys import NoisyDescent, assert_each_equals_the_run_alone, points

from ood_jax.analysis import sweep_report
from ood_jax.errors import InputError
from ood_jax.sweep import Experiment, grid, repeat, sweep


class HalfPrecision(Experiment):
    rate: float = 0.3

    def init(self, key, data):
        return {"total": 0, "scale": 1.1, "w": jnp.ones(2, jnp.bfloat16)}

    def advance(self, key, state, data, start, stop):
        def step(key, old):
            w = old["w"] * self.rate * old["scale"] + data["offset"]
            return {**old, "w": w, "total": old["total"] + jax.random.uniform(key)}

        return repeat(step, key, state, start, stop)

    def evaluate(self, key, state, data):
        return {"w": state["w"].astype(float), "total": state["total"]}


@pytest.mark.slow
@pytest.mark.parametrize("eval_every", [0, 2])
@pytest.mark.parametrize("data", [{"offset": 0.7}, lambda key: {"offset": 0.7}])
def test_python_numbers_promote_as_they_do_in_a_run_alone(data, eval_every):
    trials = grid(HalfPrecision(steps=np.int64(5), eval_every=eval_every), rate=[0.3, 0.9])
    assert_each_equals_the_run_alone(sweep(trials, 2, data=data), trials, data)


def test_fields_that_differ_in_case_are_different_fields():
    class Cooling(NoisyDescent):
        t: float = 0.0
        T: float = 0.0

    (trial,) = grid(Cooling(), T=[5.0])
    assert (trial.experiment.t, trial.experiment.T) == (0, 5)


def test_an_axis_may_name_its_values_and_hold_pytrees():
    starts = {"small": {"w": np.ones(2)}, "large": {"w": np.full(2, 5.0)}}
    frame = sweep(grid(lambda key, start: start["w"].sum(), start=starts), 1).to_frame()
    assert frame[["start", "value"]].to_numpy().tolist() == [["small", 2], ["large", 10]]


def test_no_column_of_the_frame_hides_another():
    trials = grid(lambda key, step, loss: {"seed": step, "loss": 2 * loss}, step=[0.5], loss=[3.0])
    (row,) = sweep(trials, [7]).to_frame().to_dict("records")
    labels = {"step_label": 0.5, "loss_label": 3}
    assert row == {
        **labels,
        "trial": 0,
        "seed": 7,
        "status": "ok",
        "step": 1,
        "seed_metric": 0.5,
        "loss": 6,
    }


def test_a_metric_may_change_its_length_between_trials():
    results = sweep(grid(lambda key, n_items: jnp.arange(n_items), n_items=[1, 3]), 1)
    np.testing.assert_equal(results.final("value")[:, 0], [[0, np.nan, np.nan], [0, 1, 2]])
    assert sweep_report(results).data["summary"]["mean"].tolist() == [0, 1]


class Fixed(NoisyDescent):
    count: int = 0
    table: object = struct.field(pytree_node=False, default=None)


@pytest.mark.parametrize(
    ("experiment", "data", "message"),
    [
        (Fixed(count=2**31), points, "2,147,483,648, which does not fit JAX's int32"),
        (Fixed(table=np.ones(3)), points, "A static field holds an array"),
        (Fixed(), np.array([[0, 0, -(2**40)]]), "The data holds -1,099,511,627,776"),
    ],
)
def test_a_value_that_would_not_survive_is_refused(experiment, data, message):
    with pytest.raises(InputError, match=message):
        sweep(experiment, 1, data=data)
