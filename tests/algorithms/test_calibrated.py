"""Calibrated DRO against SciPy in float64."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from ood_jax import algorithms as alg
from ood_jax.algorithms.calibrated.cross_fitting import cross_fitted_calibration, deal_folds
from ood_jax.data import Batch, GroupedRows, stack_environments
from ood_jax.data.batch import block_layout
from ood_jax.errors import InputError

pytestmark = pytest.mark.trains

KEY = jax.random.key(0)
GROUP = np.repeat(np.arange(4), [40, 15, 8, 1])
L2 = 0.01


def made_up(seed, loss):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(GROUP), 3)) + rng.normal(size=(4, 3))[GROUP] / 2
    rules = rng.normal(size=3) + rng.normal(size=(4, 3))
    y = np.sum(x * rules[GROUP], axis=1) + rng.normal(size=len(x)) * (0.2 + GROUP % 3)
    return x, y / y.std() if loss == "squared" else 1.0 * (y > 0)


def flat(params):
    return np.r_[params["weight"], params["bias"]].astype(float)


def numpy_risks(theta, x, y, loss):
    outputs = x @ theta[:3] + theta[3]
    margins = (2 * y - 1) * outputs
    losses = {
        "squared": (outputs - y) ** 2,
        "logistic": np.logaddexp(0, -margins),
        "hinge": np.maximum(1 - margins, 0),
    }
    return np.bincount(GROUP, losses[loss]) / np.bincount(GROUP) + L2 * theta @ theta


def optimum(x, y, loss, calibration, groups=slice(None)):
    """min t with every calibrated risk below t. The hinge has a slack variable for each row."""

    def room(v):
        if loss != "hinge":
            return v[4] - (numpy_risks(v[:4], x, y, loss) - calibration)[groups]
        risks = np.bincount(GROUP, v[5:]) / np.bincount(GROUP) + L2 * v[:4] @ v[:4]
        margins = (2 * y - 1) * (x @ v[:3] + v[3])
        return np.r_[v[4] - (risks - calibration)[groups], v[5:], v[5:] + margins - 1]

    start = np.r_[np.zeros(4), 9, np.ones(len(y) * (loss == "hinge"))]
    result = optimize.minimize(
        lambda v: v[4],
        start,
        jac=lambda v: np.eye(len(v))[4],
        method="SLSQP",
        constraints={"type": "ineq", "fun": room},
        options={"maxiter": 500, "ftol": 1e-9},
    )
    assert result.success
    return result.fun


@functools.partial(jax.jit, static_argnums=(0, 1))
def solve(loss, update, x, y, is_calibrated):
    rows, problem = GroupedRows.of(x, y, GROUP), alg.GroupProblem(loss=loss, l2=L2)
    start = problem.init(KEY, rows)
    alone = problem.fit_alone(start, rows).risks
    dro = alg.CalibratedDRO(problem, update, max_rounds=20_000)
    return alone, dro.fit(start, rows, is_calibrated * alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "update"),
    [
        *itertools.product(["logistic", "squared"], ["worst_group", "exponentiated"]),
        ("hinge", "auto"),
    ],
)
@example(seed=1807, is_calibrated=True)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32 - 1), is_calibrated=st.booleans())
def test_the_worst_risk_is_within_a_thousandth_of_the_optimum(loss, update, seed, is_calibrated):
    x, y = made_up(seed, loss)
    alone, solution = solve(loss, update, x, y, is_calibrated)
    best = np.array([optimum(x, y, loss, 0, [group]) for group in range(4)])
    assert_allclose(alone, best, atol=3e-4 if loss == "hinge" else 1e-5)
    risks = numpy_risks(flat(solution.params), x, y, loss)
    assert_allclose(solution.risks, risks, atol=1e-5)
    calibration = is_calibrated * np.array(alone, float)
    above = max(risks - calibration) - optimum(x, y, loss, calibration)
    assert above <= solution.gap + 1e-5 < 1e-3
    assert alg.CalibratedDRO.STOPS[solution.stop] in ("gap", "spread")


@pytest.mark.slow
def test_algorithm_1_says_so_where_it_cannot_settle_on_the_hinge():
    x, y = made_up(1807, "hinge")
    _, solution = solve("hinge", "worst_group", x, y, False)
    above = numpy_risks(flat(solution.params), x, y, "hinge").max() - optimum(x, y, "hinge", 0)
    assert above <= solution.gap + 1e-5
    assert (alg.CalibratedDRO.STOPS[solution.stop] == "rounds") == (solution.gap > 5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_both_theorems_hold_and_erm_has_no_certificate(loss):
    x, y = made_up(1, loss)
    rows, problem = GroupedRows.of(x, y, GROUP), alg.GroupProblem(loss=loss, l2=L2)
    theorem_1 = jax.jit(alg.stationary_mixture)
    theorem_2 = jax.jit(alg.mixture_calibration)
    alone, _ = solve(loss, "exponentiated", x, y, True)
    start = problem.init(KEY, rows)
    dro = alg.CalibratedDRO(problem, "exponentiated", epsilon=0.0, max_gap=1e-5)
    solution = jax.jit(dro.fit)(start, rows, alone)
    certificate = theorem_1(problem, solution.params, rows, alone)
    assert certificate.norm < 1e-3
    assert_allclose(certificate.weights, solution.weights, atol=5e-3)

    erm, _ = theorem_2(problem, start, rows, np.bincount(GROUP) / len(GROUP))
    unfair = theorem_1(problem, erm, rows, alone)
    gradient = optimize.approx_fprime(flat(erm), numpy_risks, 1e-7, x, y, loss)[unfair.tied]
    assert unfair.norm > 0.1
    assert_allclose(unfair.norm, np.linalg.norm(gradient), rtol=1e-3)

    weights = np.array([0.1, 0.4, 0.3, 0.2])
    params, calibration = theorem_2(problem, start, rows, weights)
    assert_allclose(calibration, numpy_risks(flat(params), x, y, loss), atol=1e-5)
    assert abs(optimum(x, y, loss, np.array(calibration, float))) < 1e-5
    assert theorem_1(problem, params, rows, calibration).norm < 1e-3


@pytest.mark.numbers
def test_the_rounds_follow_the_thesis_and_each_stop_is_named():
    # The groups want the biases 0, 2 and 1. The third is easy, so the risks can never be level.
    rows = stack_environments(
        [(np.zeros((n, 1)), np.full(n, y)) for n, y in [(3, 0.0), (1, 2.0), (2, 1.0)]]
    )
    problem, calibration = alg.GroupProblem(loss="squared", l2=0.0), np.array([0, 0.71, 0])
    start, fit = problem.init(KEY, rows), jax.jit(alg.CalibratedDRO.fit)
    dro = alg.CalibratedDRO(problem, max_rounds=40)
    capped, weights = fit(dro, start, rows, calibration), np.ones(3) / 3
    for done in range(40):
        assert_allclose(capped.history[done], weights, atol=1e-5)
        excess = (weights @ [0, 2, 1] - np.array([0, 2, 1])) ** 2 - calibration
        assert_allclose(capped.history_worst[done], excess.max(), atol=1e-4)
        assert np.diff(np.sort(excess))[-1] > 1e-3  # Rounding would decide a tie.
        weights *= (done + 3) / (done + 4)
        weights[excess.argmax()] += 1 - weights.sum()
    assert_allclose(max(capped.risks - calibration), capped.history_worst[:40].min(), rtol=1e-6)
    assert (dro.STOPS[capped.stop], capped.rounds) == ("rounds", 40)
    assert dro.STOPS[fit(dro.replace(max_gap=0.1), start, rows, calibration).stop] == "gap"
    assert dro.STOPS[fit(dro.replace(epsilon=0.9), start, rows, calibration).stop] == "spread"


def scipy_fit(x, y, loss):
    """The parameters, bias last, that minimise the penalised risk; zero without rows."""

    def risk(theta):
        outputs = x @ theta
        slopes = 2 * (outputs - y) if loss == "squared" else special.expit(outputs) - y
        rows = max(len(y), 1)
        value = row_losses(theta, x, y, loss).sum() / rows + L2 * theta @ theta
        return value, slopes @ x / rows + 2 * L2 * theta

    if loss != "hinge":
        return optimize.minimize(risk, np.zeros(x.shape[1]), jac=True, tol=1e-10).x
    # The SVM's dual, whose variables lie in a box.
    signed = x * (2 * y - 1)[:, None]
    scaled = signed / (2 * L2 * max(len(y), 1))

    def dual(shares):
        margins = signed @ (shares @ scaled)
        return shares @ margins / 2 - shares.sum(), margins - 1

    box = {"bounds": optimize.Bounds(0, 1), "method": "L-BFGS-B", "tol": 1e-9}
    shares = optimize.minimize(dual, 0 * y, jac=True, **box).x if len(y) else y
    return shares @ scaled


def row_losses(theta, x, y, loss):
    margins = (2 * y - 1) * (x @ theta)
    if loss == "squared":
        return (x @ theta - y) ** 2
    return np.logaddexp(0, -margins) if loss == "logistic" else np.maximum(1 - margins, 0)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "squared", "hinge"])
def test_cross_fitted_coefficients_equal_a_loop_over_folds_in_scipy(loss):
    # A majority, a group with its rule, one with its own, two of one class, and a single row.
    rng, sizes = np.random.default_rng(0), [150, 24, 40, 22, 6, 1]
    group = np.repeat(np.arange(6), sizes)
    x = rng.normal(size=(len(group), 3))
    y = np.where(group == 2, -x[:, 1], x[:, 0]) + rng.normal(size=len(x)) / 2
    y = np.where(group >= 3, 1.0, y if loss == "squared" else y > 0)
    rows, problem = GroupedRows.of(x, y, group), alg.GroupProblem(loss=loss, l2=L2, slack=1e-8)
    found = jax.jit(cross_fitted_calibration)(KEY, problem, problem.init(KEY, rows), rows)

    fold = np.array(jax.jit(deal_folds)(KEY, rows))[np.array(rows.mask)]
    assert np.ptp(np.bincount(5 * group + fold, minlength=30).reshape(6, 5), axis=1).max() == 1
    x, gains = np.c_[x, np.ones(len(x))], np.zeros(len(x))

    def fitted(chosen):
        theta = scipy_fit(x[chosen], y[chosen], loss)
        return row_losses(theta, x, y, loss), L2 * theta @ theta

    for left_out in range(5):
        shared, _ = fitted(fold != left_out)
        for k in range(6):
            own, _ = fitted((fold != left_out) & (group == k))
            gains = np.where((fold == left_out) & (group == k), shared - own, gains)
    shared, penalty = fitted(group >= 0)
    erm, tolerance = np.bincount(group, shared) / sizes + penalty, 5e-3 if loss == "hinge" else 3e-4
    expected = erm.copy()
    for k in range(4):
        own, penalty = fitted(group == k)
        alone, error = own[group == k].mean() + penalty, stats.sem(gains[group == k])
        assert found.error[k] == pytest.approx(error, abs=tolerance)
        expected[k] -= np.clip(gains[group == k].mean() - error, 0, erm[k] - alone)
    assert_allclose(found.gain, np.bincount(group, gains) / sizes, atol=tolerance)
    assert_allclose(found.calibration, expected, atol=tolerance)
    assert (erm - expected)[[2, 3]].min() > 0.3
    assert found.gain[4] > found.error[4]


class Network(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(6)(x))
        return nn.Dense(3)(nn.Dropout(0.5, deterministic=not train)(jnp.tanh(x)))


@pytest.mark.slow
def test_a_network_vmaps_over_seeds_and_reaches_a_stationary_mixture():
    x, y = made_up(2, "squared")
    y = np.digitize(y, [-0.4, 0.4])
    rows = stack_environments([(x[group == GROUP], y[group == GROUP]) for group in range(3)])
    rows = rows._replace(x=jnp.where(rows.mask[..., None], rows.x, jnp.nan))
    problem = alg.GroupProblem(Network(), l2=0.01)

    def run(key):
        start = problem.init(key, rows)
        solution = alg.CalibratedDRO(problem, "exponentiated").fit(start, rows)
        erm = problem.fit_mixture(start, rows, rows.counts / rows.counts.sum())
        return solution, erm, alg.stationary_mixture(problem, solution.params, rows)

    solution, erm, certificate = jax.jit(jax.vmap(run))(jax.random.split(KEY, 3))
    assert (solution.risks.max(axis=1) < erm.risks.max(axis=1) - 0.02).all()
    assert (solution.gap <= 5e-4).all()
    assert (certificate.norm < 0.02).all()


@settings(max_examples=10)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=30))
def test_blocks_keep_every_row_once_and_pad_by_a_quarter_at_most(counts):
    group = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    places, mask, owners = block_layout(np.array(counts))
    assert (places[mask] == np.arange(len(group))).all()
    assert (np.sort(group)[places] == owners[:, None])[mask].all()
    assert mask.size <= 1.25 * len(group)


def test_what_cannot_work_is_refused():
    rows = GroupedRows.of(*made_up(0, "hinge"), GROUP)
    hinge = alg.GroupProblem(loss="Hinge")
    with pytest.raises(InputError, match="smooth loss"):
        alg.stationary_mixture(hinge, hinge.init(KEY, rows), rows)
    with pytest.raises(InputError, match="4 groups cannot"):
        alg.CalibratedDRO(hinge).fit(hinge.init(KEY, rows), rows, np.zeros(3))
    with pytest.raises(InputError, match=r"cannot have \(3,\) weights"):
        alg.CalibratedDRO(hinge).fit(hinge.init(KEY, rows), rows, weights=np.ones(3))
    with pytest.raises(InputError, match="Group 1 has no rows"):
        GroupedRows.of(np.ones((3, 1)), np.ones(3), [0, 2, 2])


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_labels_outside_the_classes_are_refused_or_give_nan(loss):
    rows = Batch(np.ones((2, 2, 1), np.float32), np.array([[1, 2], [2, 1]]))
    problem = alg.GroupProblem(loss=loss)
    params = problem.init(jax.random.key(0), rows)
    for call in (problem.risks, problem.fit_alone, alg.CalibratedDRO(problem).fit):
        with pytest.raises(InputError, match="labels must be whole numbers from 0 to 1"):
            call(params, rows)
    assert np.isnan(jax.jit(problem.risks)(params, rows)).all()


@pytest.mark.slow
def test_borrowing_equals_ridge_regressions_and_a_loop_over_folds():
    # A majority, a group with its rule, one with a like rule, one with its own, and a few rows.
    rng, sizes, shares = np.random.default_rng(1), np.array([300, 24, 30, 80, 6]), (0, 0.4, 0.8, 1)
    group = np.repeat(np.arange(5), sizes)
    x = rng.normal(size=(len(group), 8))
    y = x[:, 0] + np.array([0, 0, 1, 5, 5])[group] * x[:, 1] + rng.normal(size=len(x))
    rows, problem = GroupedRows.of(x, y, group), alg.GroupProblem(loss="squared", l2=L2, slack=1e-9)
    fit = jax.jit(alg.fit_borrowing, static_argnums=4)
    found = fit(KEY, problem, problem.init(KEY, rows), rows, shares[::-1])
    fold = np.array(jax.jit(deal_folds)(KEY, rows))[np.array(rows.mask)]
    x = np.c_[x, np.ones(len(x))]

    def ridge(seen, own, share):
        weights = (1 - share) * (seen & own) / np.sum(seen & own) + share * seen / seen.sum()
        theta = np.linalg.solve(x.T * weights @ x + L2 * np.eye(9), x.T * weights @ y)
        losses = (x @ theta - y) ** 2
        return losses, losses[own].mean() + L2 * theta @ theta

    for k in range(5):
        own = group == k
        by_fold = np.array([[ridge(fold != f, own, a)[0] for f in range(5)] for a in shares])
        unseen = by_fold[:, fold, np.arange(len(x))][:, own]
        best = unseen.mean(axis=1).argmin() if sizes[k] >= 20 else -1
        gains = unseen[-1] - unseen[best]
        risk, erm = (ridge(group >= 0, own, share)[1] for share in (shares[best], 1))
        credit = np.clip(gains.mean() - stats.sem(gains), 0, erm - risk)
        actual = found.share[k], found.own.risks[k], found.gain[k], found.calibration[k]
        assert_allclose(actual, [shares[best], risk, gains.mean(), erm - credit], 1e-3, 1e-3)
    assert found.share[3] == 0 < found.share[2] < found.share[4] == 1


@pytest.mark.parametrize("shares", [(), (-0.1,), (0.5, np.nan)])
def test_shares_that_are_no_weights_are_refused(shares):
    rows = GroupedRows.of(*made_up(0, "squared"), GROUP)
    with pytest.raises(InputError, match="share to borrow"):
        alg.fit_borrowing(KEY, alg.GroupProblem(loss="squared"), None, rows, shares)
