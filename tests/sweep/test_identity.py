"""Runs that can differ have different ids, and runs that cannot share theirs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import python
from flax import struct
from toys import TRIALS, NoisyDescent

from ood_jax.errors import InputError
from ood_jax.sweep import Trial, grid, load, sweep
from ood_jax.sweep.plan import Plan


def test_one_changed_value_in_the_data_is_another_run(tmp_path):
    def value():
        results = sweep(lambda key, data: data.sum(), 1, data=data, workdir=tmp_path)
        return results.final("value").item(), results.effort.runs, len(load(tmp_path).records)

    data = np.zeros(10_000)
    assert value() == (0, 1, 1)
    data[5000] = 1
    assert value() == (1, 1, 1)
    data[5000] = 0
    assert value() == (0, 0, 1)


@pytest.mark.parametrize(("size", "wrap"), [(1, None), (100_000, None), (100_000, jax.jit)])
@pytest.mark.parametrize("where", ["experiment", "data"])
def test_what_a_function_closes_over_is_part_of_its_id(size, wrap, where, tmp_path):
    def pick(key):
        def total(noise):
            return jnp.sum(table["values"] + 0 * noise)

        return (wrap(total) if wrap else total)(jax.random.uniform(key, (size,)))

    def value():
        experiment, data = (pick, None) if where == "experiment" else (lambda key, data: data, pick)
        results = sweep(experiment, 1, data=data, workdir=tmp_path)
        return results.final("value").item(), results.effort.runs

    table = {"values": np.zeros(size, np.float32)}
    assert [value(), value()] == [(0, 1), (0, 0)]
    table["values"] = (np.arange(size) == size // 2).astype(np.float32)
    assert value() == (1, 1)


def test_constants_count_where_jax_keeps_them_out_of_the_program():
    script = """
import jax, numpy as np
from ood_jax.sweep.plan import Plan
def adding(table):
    return lambda key: (table + jax.random.uniform(key)).sum()
print(len(Plan([adding(np.arange(5000.0) * k) for k in (1, 2, 1)], 1, None).configs))
"""
    assert python("-c", script, JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS="1").strip() == "2"


def test_functions_of_one_name_are_told_apart():
    assert sweep([lambda key: 1.0, lambda key: 2.0], 1).final("value").tolist() == [[1], [2]]


def test_static_values_that_python_calls_equal_are_told_apart():
    class Divide(NoisyDescent):
        by: object = struct.field(pytree_node=False, default=1)

        def evaluate(self, key, state, data):
            first = next(iter(self.by.values())) if isinstance(self.by, dict) else self.by
            return {"value": jax.lax.div(type(first)(7), 2 * first)}

    trials = grid(Divide(), by=[1, 1.0, {"a": 1, "b": 2}, {"b": 2, "a": 1}])
    assert sweep(trials, 1, data=np.ones((1, 3))).final("value")[:, 0].tolist() == [3, 3.5, 3, 1]


def test_leaves_behind_a_functions_name_are_part_of_the_id():
    def constant(value, key):
        return value

    (trial,) = grid(lambda key, data: data)
    wrapped = (
        functools.update_wrapper(jax.tree_util.Partial(constant, v), constant) for v in (1.0, 2.0)
    )
    assert sweep([Trial(trial.experiment, w) for w in wrapped], 1).final("value").tolist() == [
        [1],
        [2],
    ]


def test_host_callbacks_are_told_apart_and_never_stored(tmp_path):
    def returning(value):
        zero = np.float32(0)
        return lambda key: jax.pure_callback(lambda: zero + value, zero, vmap_method="sequential")

    assert sweep([returning(1), returning(2)], 1).final("value").tolist() == [[1], [2]]
    with pytest.raises(InputError, match="host callback"):
        sweep(returning(1), 1, workdir=tmp_path)


def test_where_the_data_lies_is_no_part_of_the_id():
    data = np.ones((8, 3), np.float32)
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    split = jax.sharding.NamedSharding(mesh, jax.P("rows"))
    copies = [data, jax.device_put(data, jax.devices()[1]), jax.device_put(data, split)]
    assert len({Plan(TRIALS[0], 1, copy).run_ids[0] for copy in copies}) == 1
    assert len({sweep(TRIALS[0], 1, data=copy).final("w").tobytes() for copy in copies}) == 1


def test_precision_is_part_of_the_id(tmp_path):
    trials = grid(lambda key, x: x / 3, x=[1.0])
    assert sweep(trials, 1, workdir=tmp_path).final("value").item() == float(np.float32(1 / 3))
    with jax.enable_x64():
        assert sweep(trials, 1, workdir=tmp_path).final("value").item() == 1 / 3


def test_a_seed_offset_is_part_of_the_id():
    jax.config.update("jax_random_seed_offset", 3)
    try:
        (config,) = Plan(lambda key: 0.0, 1, None).configs.values()
    finally:
        jax.config.update("jax_random_seed_offset", 0)
    assert config["jax"] == {"jax_random_seed_offset": 3}


def test_a_generator_that_vmap_changes_is_refused():
    with jax.default_prng_impl("rbg"), pytest.raises(InputError, match="neighbours"):
        sweep(lambda key: 0.0, 1)
