import itertools
import json
import pathlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import algorithms as alg
from ood_jax.algorithms.core.risks import kernels
from ood_jax.data import Batch, stack_environments
from ood_jax.errors import InputError
from ood_jax.studies.linear import ALGORITHMS

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
KEY = jax.random.key(0)
LINEAR = alg.LinearModel()
METHODS = [name for name in ALGORITHMS if name != "oracle"]


def make(name, model, loss, **settings):
    return ALGORITHMS[name](
        model, loss, **settings, **({"dim_inv": 2} if name == "isr_mean" else {})
    )


@quick_jit(static_argnames=["steps", "tuned"])
def train(learner, batch, steps, tuned, params=None):
    """The state after so many steps, and its metrics."""
    state = learner.init(KEY, batch)
    state = state if params is None else state.replace(params=params)
    rows = learner.prepare(batch) if tuned else batch

    def advance(old, key):
        new, metrics = learner.step(key, old, rows)
        return new, (old, metrics)

    # One more turn of the loop gives the metrics, without a second copy of the step to compile.
    _, history = jax.lax.scan(advance, state, jax.random.split(KEY, steps + 1))
    return jax.tree.map(lambda leaf: leaf[-1], history)


def unequal_environments(loss, dim=3, seed=0):
    rng = np.random.default_rng(seed)
    pairs = []
    for rows, scale in ((20, 0.5), (31, 1.0), (12, 2.0)):
        x = scale * rng.normal(size=(rows, dim)) + rng.normal(size=dim)
        y = x[:, 0] - x[:, 0].mean() + rng.normal(size=rows)
        pairs.append((x, y if loss == "squared" else (y > 0).astype(int)))
    batch = stack_environments(pairs)
    return pairs, batch._replace(x=jnp.where(batch.mask[..., None], batch.x, jnp.nan))


@pytest.mark.numbers
@pytest.mark.parametrize("tuned", [False, True], ids=["autodiff", "tuned"])
@pytest.mark.parametrize("name", ["erm", "irm_v1", "iga", "and_mask"])
@pytest.mark.parametrize(
    "case", json.loads((FIXTURES / "trajectories.json").read_text()), ids=lambda case: case["task"]
)
def test_trajectories_match_the_authors_code(case, name, tuned):
    expected = case["after"][name]
    loss = "squared" if case["task"] == "regression" else "logistic"
    learner = make(name, LINEAR, loss, **expected["hyperparameters"])
    start = {part: jnp.float32(case[part]) for part in ("weight", "bias")}
    batch = Batch(jnp.array(case["x"]), jnp.array(case["y"]))
    state, _ = train(learner, batch, case["steps"], tuned, start)
    for part in ("weight", "bias"):
        assert_allclose(state.params[part], expected[part], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "draws"), json.loads((FIXTURES / "draws.json").read_text()).items()
)
def test_draws_are_the_published_ones(name, draws):
    for index, expected in enumerate(draws):
        learner = make(name, LINEAR, "squared").draw(index)
        assert {field: getattr(learner, field) for field in expected} == pytest.approx(expected)


@pytest.mark.numbers
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        (n, loss)
        for n in METHODS
        for loss in ("squared", "logistic")
        if (n, loss) != ("isr_mean", "squared")
    ],
)
def test_the_tuned_path_equals_autodiff_on_unequal_environments(name, loss):
    _, batch = unequal_environments(loss)
    learner = make(name, LINEAR, loss, lr=0.02)
    assert jax.eval_shape(learner.prepare, batch).terms is not None
    tuned, plain = (train(learner, batch, 40, tuned) for tuned in (True, False))
    for ours, reference in zip(jax.tree.leaves(tuned), jax.tree.leaves(plain), strict=True):
        assert np.isfinite(reference).all()
        assert_allclose(ours, reference, rtol=1e-3, atol=1e-4 * (1 + abs(reference).max()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "dim", "copies"),
    [("squared", 3, 1), ("squared", 30, 1), ("logistic", 3, 1), ("logistic", 3, 6)],
)
def test_tuned_risks_equal_autodiff_to_second_order(loss, dim, copies):
    _, batch = unequal_environments("squared", dim)
    batch = jax.tree.map(lambda array: jnp.concatenate([array] * copies), batch)
    batch = batch._replace(y=jax.nn.sigmoid(batch.y))  # Soft labels.
    learner = alg.ERM(LINEAR, loss)

    @quick_jit
    def quantities(params, rows):
        risks = learner.risks(params, rows)
        hessian = jax.hessian(lambda p: learner.risks(p, rows).values.sum())(params)
        return risks.values, risks.gradients, risks.irm_derivatives, risks.output_moments, hessian

    params = LINEAR.init(KEY, batch.x[0])
    tuned, plain = quantities(params, quick_jit(learner.prepare)(batch)), quantities(params, batch)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), tuned, plain)


def test_the_polynomial_sigmoid_is_as_exact_as_float32():
    z = np.linspace(-40, 40, 100_001, dtype=np.float32)
    sigmoid = jax.jit(kernels._sigmoid)
    exact = 1 / (1 + np.exp(-z.astype(float)))
    assert_allclose(sigmoid(z), exact, rtol=3e-6)
    assert_allclose(sigmoid(z), exact, atol=2e-7, rtol=0)
    assert_allclose(sigmoid(jnp.array([-jnp.inf, jnp.inf, jnp.nan])), [0, 1, np.nan], atol=1e-18)


@quick_jit
def objective(learner, params, batch):
    return learner.objective(learner.risks(params, learner.prepare(batch)))


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1))
def test_penalties_on_outputs_equal_a_numpy_loop(seed):
    pairs, batch = unequal_environments("squared", seed=seed)
    params = {"weight": np.array([0.5, -1.0, 0.2]), "bias": 0.3}
    outputs = [x @ params["weight"] + params["bias"] for x, _ in pairs]
    errors = [f - y for f, (_, y) in zip(outputs, pairs, strict=True)]
    risk, pooled = np.mean([np.mean(error**2) for error in errors]), np.concatenate(outputs)
    irm = sum(
        np.mean(2 * e * f) ** 2 + np.mean(2 * e) ** 2 for e, f in zip(errors, outputs, strict=True)
    )
    expected = {
        "sd": np.mean(np.concatenate(errors) ** 2) + 0.1 * np.mean(pooled**2),
        "ib_erm": risk + 0.1 * pooled.var(ddof=1),
        "ib_irm": 0.1 * risk + 0.9 * irm + 0.1 * np.mean([f.var(ddof=1) for f in outputs]),
    }
    for name, value in expected.items():
        assert_allclose(objective(make(name, LINEAR, "squared"), params, batch), value, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_clrg_equals_a_numpy_game_of_three(loss):
    pairs, batch = unequal_environments(loss)
    learner = alg.CLRG(LINEAR, loss, lr=0.03, bound=0.2)
    start = learner.init(KEY, batch).params
    weights, biases = np.array(start["weight"], float), np.array(start["bias"], float)
    for step in range(50):
        x, y = pairs[player := step % 3]
        f = x @ weights.sum(0) + biases.sum()
        slope = 2 * (f - y) if loss == "squared" else 1 / (1 + np.exp(-f)) - y
        weights[player] = np.clip(weights[player] - 0.03 * slope @ x / len(x), -0.2, 0.2)
        biases[player] -= 0.03 * slope.mean()
    state, _ = train(learner, batch, 50, True)
    assert_allclose(state.params["weight"], weights, atol=1e-5)
    assert_allclose(learner.predict(state, x), x @ weights.sum(0) + biases.sum(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["erm", "whitened_erm"])
def test_erm_converges_to_weighted_least_squares(name):
    pairs, batch = unequal_environments("squared")
    design = np.concatenate([np.c_[x, np.ones(len(x))] / len(x) ** 0.5 for x, _ in pairs])
    theta = np.linalg.lstsq(design, np.concatenate([y / len(y) ** 0.5 for _, y in pairs]))[0]
    learner = make(name, LINEAR, "squared", lr=0.005)
    state, _ = train(learner, batch, 3000, True)
    assert_allclose(learner.predict(state, np.eye(3)), theta[:3] + theta[3], atol=5e-3)


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.tanh(nn.Dense(8)(x)))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_a_flax_model(name):
    _, batch = unequal_environments("logistic")
    mild = {
        "iga": {"iga_weight": 0.1},
        "irm_v1": {"irm_weight": 0.1},
        "ib_irm": {"irm_weight": 0.1},
    }
    learner = make(name, MLP(), "softmax", lr=0.03, **mild.get(name, {}))
    state, metrics = train(learner, batch, 300, True)
    assert metrics["risks"].mean() < 0.95 * np.log(2)
    assert learner.predict(state, batch.x[1]).shape == (31, 2)


def test_isr_mean_refuses_regression():
    with pytest.raises(InputError, match="class labels"):
        make("isr_mean", LINEAR, "squared").init(KEY, unequal_environments("squared")[1])


@pytest.mark.slow
def test_a_batch_prepared_for_another_loss_is_refused():
    _, batch = unequal_environments("logistic")
    learner = alg.ERM(LINEAR, "logistic")
    prepared = alg.ERM(LINEAR, "squared").prepare(batch)
    with pytest.raises(ValueError, match="squared loss"):
        learner.step(KEY, learner.init(KEY, batch), prepared)


def test_inputs_are_never_whitened_twice_or_not_at_all():
    _, batch = unequal_environments("logistic")
    learners = [make(name, LINEAR, "logistic") for name in ("erm", "whitened_erm", "isr_mean")]
    for learner, other in itertools.permutations(learners, 2):
        with pytest.raises(InputError, match="this learner's `prepare`"):
            jax.eval_shape(
                lambda a, b: a.step(KEY, a.init(KEY, batch), b.prepare(batch)), learner, other
            )
    with pytest.raises(InputError, match="the batch has raw ones"):
        learners[1].risks(LINEAR.init(KEY, batch.x[0]), batch)


@pytest.mark.slow
def test_the_tuned_squared_risk_survives_a_large_offset():
    pairs, batch = unequal_environments("squared")
    params = {"weight": np.array([1.0, 0, 0]), "bias": 1e4}
    learner = alg.ERM(LINEAR, "squared")
    risks = learner.risks(params, learner.prepare(batch._replace(y=batch.y + 1e4))).values
    assert_allclose(risks, [np.mean((x[:, 0] - y) ** 2) for x, y in pairs], rtol=1e-2)


def test_softmax_of_one_logit_is_refused():
    with pytest.raises(InputError, match="an output per class"):
        train(alg.ERM(nn.Dense(1), "softmax"), unequal_environments("logistic")[1], 1, False)


@pytest.mark.parametrize(
    ("base", "attributes", "message"),
    [
        (alg.VREx, {"vrex_weight": 0.0}, "without a type.*`vrex_weight: float = "),
        (alg.VREx, {"rescale": True}, "without a type.*`rescale: bool = "),
        (alg.Population, {"size": 2}, "without a type"),
        (alg.Annealed, {"penalty_weight": lambda self: 1.0}, "must be a @property"),
    ],
)
def test_a_subclass_whose_setting_would_not_count_is_refused(base, attributes, message):
    with pytest.raises(InputError, match=message):
        type("Mine", (base,), attributes)


def test_a_subclass_may_change_a_default_with_its_type():
    class Gentle(alg.VREx):
        vrex_weight: float = 0.5

    assert Gentle(alg.LinearModel(), "squared").penalty_weight == 0.5
