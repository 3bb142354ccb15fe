"""Runs that can differ have different ids, and runs that cannot share theirs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import python
from flax import struct
from toys import TRIALS, NoisyDescent, points

from ood_jax.data import linear_problem
from ood_jax.digests import source_digest
from ood_jax.errors import InputError
from ood_jax.pytree import Node, added_field, described
from ood_jax.sweep import SharedData, Trial, generate, grid, load, run, sweep
from ood_jax.sweep.stages.identify import identify


def test_host_code_is_hashed_without_its_comments_and_docstrings(tmp_path, monkeypatch):
    sources = {
        "plain": "class A:\n    def f(self):\n        return 'a'",
        "worded": '"M."\nclass A:\n  "C."\n  def f(self):\n    "F."\n    return "a"  # X',
        "changed": "class A:\n    def f(self):\n        return 'b'",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert source_digest("worded") == source_digest("plain") != source_digest("changed")


def test_an_added_field_describes_a_run_only_where_it_is_set():
    class Later(Node):
        rate: float = 0.1
        added: bool = added_field(False)

    assert described(Later()) == {"rate": 0.1}
    assert described(Later(added=True)) == {"rate": 0.1, "added": True}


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_constants_count_where_jax_keeps_them_out_of_the_program():
    script = """
import jax, numpy as np
from ood_jax.sweep.stages.identify import identify
def adding(table):
    return lambda key: (table + jax.random.uniform(key)).sum()
print(len(identify([adding(np.arange(5000.0) * k) for k in (1, 2, 1)], 1).distinct))
"""
    assert python("-c", script, JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS="1").strip() == "2"


def test_functions_of_one_name_are_told_apart():
    assert sweep([lambda key: 1.0, lambda key: 2.0], 1).final("value").tolist() == [[1], [2]]


def closure_with_our_name(problem):
    return functools.wraps(linear_problem)(lambda key: problem(key))


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        jax.jit,
        lambda problem: problem.__call__,
        lambda problem: jax.jit(problem.__call__),
        lambda problem: functools.partial(type(problem).__call__, problem),
        closure_with_our_name,
    ],
)
def test_wrapped_generators_are_told_apart(wrap):
    problems = [linear_problem(name, n_samples=4) for name in ("example1", "example1s")]
    (trial,) = grid(lambda key, data: jax.tree.leaves(data)[0].ravel()[0])
    results = sweep([Trial(trial.experiment, wrap(problem)) for problem in problems], 1)
    alone = [run(trial.experiment, jax.random.key(0), p)[1]["value"] for p in problems]
    assert abs(alone[0] - alone[1]) > 0.01
    np.testing.assert_allclose(results.final("value"), alone, rtol=1e-5)


def test_reading_another_argument_of_the_same_shape_is_another_run():
    first, second = (lambda key, a, b: a + 1), (lambda key, a, b: b + 1)
    trials = [*grid(first, a=[1.0], b=[2.0]), *grid(second, a=[1.0], b=[2.0])]
    assert sweep(trials, 1).final("value").tolist() == [[2], [3]]


def test_the_branch_for_an_accelerator_is_part_of_the_id():
    def scaled_by(factor):
        branches = {"cpu": jnp.sin, "default": lambda x: factor * x}
        return lambda key: jax.lax.platform_dependent(jax.random.normal(key), **branches)

    assert len(identify([scaled_by(2), scaled_by(3), scaled_by(2)], 1).distinct) == 2


def test_names_and_unused_code_are_no_part_of_the_id():
    def before(key):
        @jax.jit
        def helper(x):
            return 2 * x

        return helper(jax.random.normal(key))

    def after(key):
        @jax.jit
        def doubled(value):
            return 2 * value

        noise = jax.random.normal(key)
        jnp.cos(noise)
        return doubled(noise)

    assert len(identify([before, after], 1).distinct) == 1


def test_the_id_is_the_same_whether_or_not_jax_shares_a_function():
    def applying(first, second):
        return lambda key: second(first(jax.random.normal(key)))

    sine, other_sine, cosine = (jax.jit(lambda x, f=f: f(x)) for f in (jnp.sin, jnp.sin, jnp.cos))
    pairs = [(sine, sine), (sine, other_sine), (sine, cosine), (cosine, sine)]
    ids = [trial.id for trial in identify([applying(*pair) for pair in pairs], 1).trials]
    assert [ids.index(one) for one in ids] == [0, 0, 2, 3]


def test_custom_calls_are_told_apart_by_their_targets():
    def calling(target):
        return lambda key: jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((), jnp.float32))(1.0)

    assert len(identify([calling("first"), calling("second")], 1).distinct) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        points,
        SharedData(jnp.arange(9), jax.tree_util.Partial(jax.random.permutation)),
        linear_problem("example2", n_samples=4),
    ],
)
def test_a_trials_data_for_a_key_is_what_its_run_sees(data):
    def last_array(key, data):
        return jax.tree.leaves(data)[-1]

    trial, key = Trial(grid(last_array)[0].experiment, data), jax.random.key(3)
    seen = sweep(trial, [3]).final("value")[0, 0]
    for made in (trial.data(key), generate(trial.data, key), generate(data, key)):
        np.testing.assert_allclose(last_array(key, made), seen, rtol=1e-5)
    alone = run(trial.experiment, key, trial.data)[1]["value"][0]
    np.testing.assert_allclose(alone, seen, rtol=1e-5)
    jitted = jax.jit(lambda key: trial.data(key))
    for _ in range(2):
        np.testing.assert_allclose(last_array(key, jitted(key)), seen, rtol=1e-5)
        np.testing.assert_allclose(last_array(key, generate(jitted, key)), seen, rtol=1e-5)


def test_a_global_that_a_loop_or_a_jitted_helper_reads_is_seen_afresh(tmp_path):
    def body(_, total):
        return total + settings["step"]

    helper = jax.jit(lambda: settings["step"] * jnp.ones(()))

    def counting(key):
        return jax.lax.fori_loop(0, 3, body, 0.0) + helper()

    for settings in ({"step": 1.0}, {"step": 2.0}, {"step": 1.0}):
        results = sweep(counting, 2, workdir=tmp_path)
        assert results.final("value").tolist() == [[4 * settings["step"]] * 2]
    assert results.effort.runs == 0


@pytest.mark.slow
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


@pytest.mark.slow
def test_where_the_data_lies_is_no_part_of_the_id():
    data = np.ones((8, 3), np.float32)
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    split = jax.sharding.NamedSharding(mesh, jax.P("rows"))
    copies = [data, jax.device_put(data, jax.devices()[1]), jax.device_put(data, split)]
    assert len({identify(TRIALS[0], 1, copy).trials[0].id for copy in copies}) == 1
    assert len({sweep(TRIALS[0], 1, data=copy).final("w").tobytes() for copy in copies}) == 1


def test_precision_is_part_of_the_id(tmp_path):
    trials = grid(lambda key, x: x / 3, x=[1.0])
    assert sweep(trials, 1, workdir=tmp_path).final("value").item() == float(np.float32(1 / 3))
    with jax.enable_x64():
        assert sweep(trials, 1, workdir=tmp_path).final("value").item() == 1 / 3


def test_a_seed_offset_is_part_of_the_id():
    jax.config.update("jax_random_seed_offset", 3)
    try:
        (trial,) = identify(lambda key: 0.0, 1).distinct.values()
    finally:
        jax.config.update("jax_random_seed_offset", 0)
    assert trial.config["jax"] == {"jax_random_seed_offset": 3}


def test_a_generator_that_vmap_changes_is_refused():
    with jax.default_prng_impl("rbg"), pytest.raises(InputError, match="neighbours"):
        sweep(lambda key: 0.0, 1)
