"""A few steps of each learner against PyTorch's, recorded in fixtures/domainbed.json."""

import dataclasses
import functools
import itertools
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from peer_network import KEY, RECORD, STEP_KEYS, batch_at, dfr_rows, flat, layers, learner_of
from scipy import optimize, special

from ood_jax import algorithms as alg
from ood_jax.data import Batch

pytestmark = pytest.mark.numbers

CASES = RECORD["domainbed"] + RECORD["loops"]
TOLERANCE = 1e-5


def first_case(method):
    return next(case for case in [*CASES, RECORD["eqrm"]] if case["method"] == method)


def history(learner):
    """The state and the metrics after each step from the recorded start, stacked."""
    state = learner.init(KEY, batch_at(0)).replace(params=layers(RECORD["start"]))
    if isinstance(learner, alg.JTT):
        state = state.replace(extra=(layers(RECORD["second_start"]), None))
    if isinstance(learner, alg.DANN):
        state = state.replace(extra=(layers(RECORD["critic"], (4, 4, 4, 3)), state.extra[1]))

    def advance(state, turn):
        state, metrics = learner.step(turn[0], state, batch_at(turn[1]))
        return state, (state, metrics)

    return jax.lax.scan(advance, state, (STEP_KEYS, np.arange(len(STEP_KEYS))))[1]


@functools.cache
def compiled(method):
    return quick_jit(lambda learner: history(learner))


def run(learner):
    return compiled(type(learner))(learner)


def at(index, tree):
    return flat(jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["method"])
def test_ends_where_the_recorded_run_does(case):
    states, _ = run(learner_of(case))
    assert_allclose(at(-1, states.params), case["params"], rtol=0, atol=TOLERANCE)
    if "critic" in case:
        assert_allclose(at(-1, states.extra[0]), case["critic"], rtol=0, atol=TOLERANCE)


def test_the_recorded_runs_end_far_apart():
    ends = np.array([case["params"] for case in CASES])
    gaps = np.abs(ends[:, None] - ends).max(axis=-1)
    assert gaps[np.triu_indices(len(ends), 1)].min() > 1000 * TOLERANCE


def test_jit_can_tell_the_methods_apart():
    # Given equal structures, one jitted function now and then runs a method with another's code.
    structures = {case["method"]: jax.tree.structure(learner_of(case)) for case in CASES}
    pairs = itertools.combinations(structures, 2)
    assert [(a, b) for a, b in pairs if structures[a] == structures[b]] == []


def test_eqrm_burns_in_and_restarts_like_domainbed():
    case = RECORD["eqrm"]
    states, metrics = run(learner_of(case))
    step = case["settings"]["burn_in"]
    before, after = at(step - 1, states.params), at(step, states.params)
    assert_allclose(before, case["burnt_in"], rtol=0, atol=TOLERANCE)
    assert_allclose(metrics["objective"][step], case["quantile"], rtol=0, atol=TOLERANCE)
    # The gradients differ from here on, but a fresh Adam moves by lr_after whatever they are.
    theirs = np.subtract(case["restarted"], case["burnt_in"])
    assert_allclose(np.abs(after - before), np.abs(theirs), rtol=1e-3)


def test_jtt_draws_its_second_model_afresh():
    state = quick_jit(lambda jtt: jtt.init(KEY, batch_at(0)))(learner_of(first_case("JTT")))
    assert np.all(flat(state.params) != flat(state.extra))


@pytest.mark.parametrize("method", ["IBIRM", "Fishr", "EQRM", "JTT"])
def test_vmapped_runs_each_keep_their_own_schedule(method):
    learner = learner_of(first_case(method))
    # At the start, early, late and never. IBIRM's two steps come in either order, and together.
    schedules = [(0, 2), (2, 2), (5, 3), (99, 99)]
    learners = [learner.replace(**dict(zip(learner.schedule, s, strict=False))) for s in schedules]
    stacked = jax.tree.map(lambda *leaves: np.array(leaves), *learners)
    together, _ = quick_jit(jax.vmap(history))(stacked)
    ends = [at(-1, run(each)[0].params) for each in learners]
    for index, end in enumerate(ends):
        assert_allclose(at((index, -1), together.params), end, rtol=0, atol=TOLERANCE)
    assert np.abs(np.diff(ends, axis=0)).max(axis=1).min() > 100 * TOLERANCE


@dataclasses.dataclass(frozen=True)
class GivenFeatures:
    def init(self, key, x):
        return jnp.zeros((x.shape[-1], 3))

    def apply(self, params, x):
        return x @ params, x


def l1_probabilities(features, labels, shares, l1):
    """Softmax regression by L-BFGS-B, on the weights' positive and negative parts."""
    centred = features - shares @ features
    inputs, targets = centred / np.sqrt(shares @ centred**2), np.eye(3)[labels]

    def log_probabilities(values):
        positive, negative = values[3:].reshape(2, -1, 3)
        return special.log_softmax(inputs @ (positive - negative) + values[:3], axis=1)

    def objective(values):
        logs = log_probabilities(values)
        residuals = shares[:, None] * (np.exp(logs) - targets)
        slopes = (inputs.T @ residuals).ravel()
        value = l1 * values[3:].sum() - shares @ (logs * targets).sum(axis=1)
        return value, np.concatenate([residuals.sum(axis=0), l1 + slopes, l1 - slopes])

    bounds = [(None, None)] * 3 + [(0, None)] * (6 * inputs.shape[1])
    best = optimize.minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-12)
    return np.exp(log_probabilities(best.x))


def test_dfr_finds_the_head_of_another_l1_solver():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(2, 60, 4))
    x = np.maximum(causes @ rng.normal(size=(4, 16)) + 0.5, 0)
    y = (causes[..., :3] + [1, 0, 0] + rng.normal(size=(2, 60, 3))).argmax(axis=-1)
    mask = np.arange(60) < np.array([[55], [30]])
    batch = Batch(np.where(mask[..., None], x, np.nan), np.where(mask, y, 99), mask)
    groups = (y + 3 * np.arange(2)[:, None])[mask]
    expected = l1_probabilities(x[mask], y[mask], 1 / np.bincount(groups)[groups] / 6, 0.01)

    @quick_jit
    def probabilities(dfr, batch):
        return jax.nn.softmax(dfr.predict(dfr.finish(dfr.init(KEY, batch), batch), x[mask]))

    dfr = alg.DFR(GivenFeatures(), "softmax", l1=0.01, head_steps=2000)
    assert_allclose(probabilities(dfr, batch), expected, rtol=0, atol=1e-3)


def test_dfr_finds_the_head_to_which_subpopbenchs_converges():
    recorded = json.loads((pathlib.Path(__file__).parents[1] / "fixtures/peers.json").read_text())
    batch, dfr = Batch(*dfr_rows()), alg.DFR(GivenFeatures(), "softmax", l1=recorded["dfr"]["l1"])
    state = quick_jit(lambda batch: dfr.finish(dfr.init(KEY, batch), batch))(batch)
    found = jax.nn.softmax(dfr.predict(state, batch.x[0, :6]))
    assert_allclose(found, recorded["dfr"]["probabilities"], rtol=0, atol=1e-3)
