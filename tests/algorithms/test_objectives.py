"""Methods whose peers' code cannot be compared, against NumPy loops over their equations."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from peer_network import KEY, MASK, Network, batch_at
from scipy import optimize, special, stats

from ood_jax import algorithms as alg
from ood_jax import nets, ops
from ood_jax.algorithms.core import rows
from ood_jax.data import Batch, with_census

slow = pytest.mark.slow
BATCH = with_census(batch_at(0), 3)
X, Y = (np.asarray(values)[MASK] for values in BATCH[:2])
ENV, ROWS, REAL = np.repeat(np.arange(3), 5), np.arange(15), np.flatnonzero(MASK)
PLACE = MASK.cumsum() - 1


def passed(params, x=X):
    """The logits and the features."""
    (w1, b1), (w2, b2), (w3, b3) = jax.tree.map(lambda a: np.asarray(a, float), params)
    features = np.maximum(np.tanh(x @ w1 + b1) @ w2 + b2, 0)
    return features @ w3 + b3, features


def losses(logits, y=Y):
    return -special.log_softmax(logits, axis=1)[np.arange(len(y)), y]


def stepped(kind, batch=BATCH, model=None, **fields):
    """The first state, the next, and the objective between them."""

    @quick_jit
    def both(learner):
        state = learner.init(KEY, batch)
        after, metrics = learner.step(KEY, state, batch)
        return state, after, metrics["objective"]

    return jax.device_get(both(kind(model or Network(), "softmax", **fields)))


def contrast(z, temperature, is_positive, is_negative):
    unit = z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-6)
    terms = np.full(len(z), np.nan)
    for i, scores in enumerate(unit @ unit.T / temperature):
        if is_positive[i].any():
            total = special.logsumexp(scores[is_positive[i] | is_negative[i]])
            terms[i] = np.mean(total - scores[is_positive[i]])
    return terms


def balanced(values, groups):
    return np.mean([values[groups == group].mean() for group in set(groups)])


def group_dro(values, groups, eta):
    means = np.array([values[groups == group].mean() for group in set(groups)])
    return special.softmax(eta * means) @ means


def test_group_dro_over_classes_and_environments():
    state, _, found = stepped(alg.SubgroupDRO, eta=2.0)
    assert found == pytest.approx(
        group_dro(losses(passed(state.params)[0]), 3 * ENV + Y, 2), rel=1e-5
    )


@slow
def test_eiil_splits_the_rows_where_its_penalty_is_largest():
    state, _, found = stepped(alg.EIIL, first_steps=0, eta=2.0)
    logits = passed(state.params)[0]
    slopes = (losses(1.000001 * logits) - losses(logits)) / 1e-6
    splits = np.array([*itertools.product([0, 1], repeat=15)])
    best = splits[np.argmax((splits @ slopes) ** 2 + ((1 - splits) @ slopes) ** 2)]
    second = losses(passed(state.extra[0])[0])
    assert found == pytest.approx(group_dro(second, 2 * Y + best, 2), rel=1e-5)


@slow
def test_cnc():
    cnc = alg.CnC(Network(), "softmax", lr=0.1, first_steps=8)
    step, state = quick_jit(cnc.step), cnc.init(KEY, BATCH)
    for _ in range(8):
        state = step(KEY, state, BATCH)[0]
    found = step(KEY, state, BATCH)[1]["objective"]
    guess, (logits, z) = passed(state.params)[0].argmax(axis=1), passed(state.extra[0])
    by_class, by_guess = Y[:, None] == Y, guess[:, None] == guess
    terms = contrast(z, 0.1, by_class & ~by_guess, by_guess & ~by_class)
    is_anchor, cells = ~np.isnan(terms) & (by_guess & ~by_class).any(axis=1), 3 * Y + guess
    expected = 0.75 * balanced(terms[is_anchor], cells[is_anchor]) + 0.25 * balanced(
        losses(logits), cells
    )
    assert found == pytest.approx(expected, rel=1e-4)


@slow
def test_xrms_twins_learn_their_own_rows_and_relabel_the_others_for_good():
    twins = alg.Twins(Network(), "softmax", lr=0.3, pairs=1)
    step, state = quick_jit(twins.step), quick_jit(twins.init)(KEY, BATCH)
    owners, labels = np.asarray(state.owners[:15]).astype(int), Y
    for key in jax.random.split(KEY, 6):
        models = [jax.tree.map(lambda a, at=at: a[0, at], state.models.params) for at in (0, 1)]
        chances = special.softmax([passed(one)[0] for one in models], axis=-1)
        errors = (chances[owners, ROWS] - np.eye(3)[labels]) / np.bincount(labels)[labels, None]
        before, state = state.models.opt_state[1][0].mu[2][1], step(key, state, BATCH)
        # Adam's first moment shows the gradient of each head's bias.
        slopes = (state.models.opt_state[1][0].mu[2][1] - 0.9 * before)[0] / 0.1
        assert_allclose(slopes, [errors[owners == at].sum(axis=0) for at in (0, 1)], atol=1e-4)
        other = chances[1 - owners, ROWS]
        coins = np.array([jax.random.uniform(jax.random.fold_in(key, row)) for row in ROWS])
        labels = np.where(coins < (3 * other.max(axis=1) - 1) / 2, other.argmax(axis=1), labels)
        assert state.labels[0, :15].tolist() == labels.tolist()
    assert (labels != Y).any()
    models = [jax.tree.map(lambda a, at=at: a[0, at], state.models.params) for at in (0, 1)]
    misses = np.any([passed(one)[0].argmax(axis=1) != Y for one in models], axis=0)
    assert quick_jit(twins.misses)(state, BATCH)[MASK].tolist() == misses.tolist()


@slow
def test_xrm_takes_the_pair_that_changes_most_labels_unless_it_empties_a_class():
    twins = alg.Twins(Network(), "softmax")
    state = quick_jit(twins.init)(KEY, BATCH)
    *body, (kernel, _) = state.models.params
    # Both twins of pair p always answer p.
    params = [*body, (kernel, np.stack([np.eye(3)] * 2, axis=1))]
    current = np.array([[9, 9, 9], [20, 7, 0], [12, 9, 6.0]])
    tally = state.tally._make((np.full((3, 3), 9.0), current, np.array([1, 11, 3.0])))
    state = state._replace(models=state.models.replace(params=params), tally=tally)
    assert quick_jit(twins.misses)(state, BATCH)[MASK].tolist() == (Y != 2).tolist()


def refitted_head(learner, state, weights, update):
    features = np.c_[passed(state.params)[1], np.ones(15)]
    first = head = np.vstack(state.params[2]).astype(float)
    for _ in range(learner.head_steps):
        errors = special.softmax(features @ head, axis=1) - np.eye(3)[Y]
        head = head - learner.head_lr * update(
            features.T @ (weights[:, None] * errors), head - first
        )
    found = quick_jit(learner.finish)(state, BATCH).params
    assert_allclose(np.vstack(found[2]), head, atol=1e-5)
    jax.tree.map(assert_allclose, found[:2], state.params[:2])


@slow
def test_afr():
    afr = alg.AFR(Network(), "softmax", head_lr=0.1, head_steps=30, pull=0.2)
    state = afr.init(KEY, BATCH)
    weights = np.exp(-4 * np.exp(-losses(passed(state.params)[0]))) / np.bincount(Y)[Y]

    def clipped(slope, offset):
        return (slope + 0.4 * offset) / max(np.linalg.norm(slope + 0.4 * offset), 1)

    refitted_head(afr, state, weights / weights.sum(), clipped)


@slow
def test_self():
    learner = alg.SELF(Network(), "softmax", lr=0.2, head_steps=30, chosen_rows=6, early_step=1)
    step, states = quick_jit(learner.step), [learner.init(KEY, BATCH)]
    for _ in range(3):
        states.append(step(KEY, states[-1], BATCH)[0])
    early, last = (special.softmax(passed(states[at].params)[0], axis=1) for at in (1, 3))
    is_chosen = stats.rankdata(-stats.entropy(last, early, axis=1)) <= 6
    weights, velocity = is_chosen / np.bincount(Y, is_chosen).clip(1)[Y], [0]

    def with_momentum(slope, _):
        velocity.append(0.9 * velocity[-1] + slope)
        return velocity[-1]

    refitted_head(learner, states[-1], weights / weights.sum(), with_momentum)


@slow
@pytest.mark.parametrize("same_class", [0.0, 1.0])
def test_lisa(same_class):
    state, _, found = stepped(alg.LISA, same_class=same_class)
    _, partner_key, share_key, _ = jax.random.split(KEY, 4)
    coins = np.asarray(rows.random_by_row(jax.random.uniform, partner_key, BATCH))[REAL]
    shares = rows.random_by_row(lambda key, n: jax.random.beta(key, 2.0, 2.0, n), share_key, BATCH)
    shares, others = np.asarray(shares)[REAL], []
    for row, coin in enumerate(coins):
        fits = (
            (Y[row] == Y) & (ENV[row] != ENV) if same_class else (Y[row] != Y) & (ENV[row] == ENV)
        )
        others.append(np.flatnonzero(fits)[int(coin * fits.sum())])
    logits = passed(state.params, shares[:, None] * X + (1 - shares[:, None]) * X[others])[0]
    expected = np.mean(shares * losses(logits) + (1 - shares) * losses(logits, Y[others]))
    assert found == pytest.approx(expected, rel=1e-5)


@slow
def test_the_target_joins_coral_and_pseudo_labels_and_enters_no_risk():
    target = np.random.default_rng(0).normal(size=(9, 4))
    state, _, found = stepped(alg.TargetCORAL, BATCH._replace(unlabelled=target))
    (logits, z), (guesses, adapted) = passed(state.params), passed(state.params, target)
    gaps = [
        np.mean((a.mean(axis=0) - b.mean(axis=0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in itertools.combinations([*z.reshape(3, 5, 4), adapted], 2)
    ]
    assert found == pytest.approx(losses(logits).mean() + np.mean(gaps), rel=1e-5)
    own = losses(guesses, guesses.argmax(axis=1))
    threshold = np.exp(-np.sort(own)[3:5]).mean()
    fields = {"threshold": threshold, "ramp_steps": 3, "pseudo_weight": 8.0}
    _, _, found = stepped(alg.PseudoLabel, BATCH._replace(unlabelled=target), **fields)
    assert found == pytest.approx(losses(logits).mean() + 2 * np.sort(own)[:4].sum() / 9, rel=1e-5)


@slow
def test_miro():
    miro = alg.MIRO(Network(), "softmax", lr=0.1, miro_weight=2.0)
    step, first = quick_jit(miro.step), miro.init(KEY, BATCH)
    state = step(KEY, first, BATCH)[0]
    (logits, z), raw = passed(state.params), np.asarray(state.extra.params[0])
    assert_allclose(raw, np.log(np.expm1(0.1 - 1e-5)) - 10 * 0.1, rtol=1e-4)
    variance = np.logaddexp(0, raw) + 1e-5
    penalty = np.mean((z - passed(first.params)[1]) ** 2 / variance + np.log(variance))
    found = step(KEY, state, BATCH)[1]["objective"]
    assert found == pytest.approx(losses(logits).mean() + penalty, rel=1e-4)


@slow
def test_adrmx():
    state, _, found = stepped(alg.ADRMX)
    parts, (logits, z) = state.extra.params, passed(state.params)
    d, critic = passed(parts["network"])[1], z - passed(parts["network"])[1]
    for index, (kernel, bias) in enumerate(parts["critic"]):
        critic = (np.maximum(critic, 0) if index else critic) @ kernel + bias
    is_alike, is_other = Y[:, None] == Y, ~np.eye(15, dtype=bool)
    coins = rows.random_by_row(jax.random.uniform, jax.random.fold_in(KEY, 2**16), BATCH)[REAL]
    pools = map(np.flatnonzero, is_alike & is_other)
    others = [pool[int(coin * len(pool))] for pool, coin in zip(pools, coins, strict=True)]
    terms = [
        losses(logits),
        losses(parts["classes"](z - d)),
        losses(parts["environments"](d), ENV),
        losses(critic, ENV),
        losses(alg.Head(*state.params[2])(z - d + d[others])),
        *(contrast(one, 0.07, is_alike & is_other, ~is_alike) for one in (z, z - d)),
    ]
    assert found == pytest.approx(np.sum(terms, axis=0).mean(), rel=1e-4)


@slow
def test_trms_further_term_is_a_series_for_the_inverse_hessian():
    state, after, weighted = stepped(alg.TRM, anneal_step=0, trm_weight=1.0)
    plain, z, terms = (
        stepped(alg.TRM, anneal_step=0, trm_weight=0.0)[2],
        passed(state.params)[1],
        [],
    )
    for env, (kernel, bias) in enumerate(zip(*after.extra[0], strict=True)):
        chances, is_own = special.softmax(z @ kernel + bias, axis=1), env == ENV
        slopes = np.einsum("nd,nk->ndk", z, chances - np.eye(3)[Y]).reshape(15, -1)
        each = zip(z[is_own], chances[is_own], strict=True)
        hessian = np.mean(
            [np.kron(np.outer(x, x), np.diag(p) - np.outer(p, p)) for x, p in each], 0
        )
        scale = 1 / max(np.sum(z[is_own] ** 2) / 10, 1)
        inverse = scale * sum(
            np.linalg.matrix_power(np.eye(12) - scale * hessian, n) for n in range(11)
        )
        terms.append(slopes[~is_own].mean(axis=0) @ inverse @ slopes[is_own].mean(axis=0))
    assert plain - weighted == pytest.approx(np.mean(terms), rel=1e-2)


@slow
def test_arm_reads_each_row_beside_the_mean_context_of_its_set():
    model = nets.MLP(3, ())
    state, _, found = stepped(alg.ARM, model=model)
    first, second = state.extra.params["params"].values()
    if first["kernel"].shape[0] != 4:
        first, second = second, first
    context = np.maximum(X @ first["kernel"] + first["bias"], 0) @ second["kernel"]
    logits = model.apply(state.params, np.c_[X, context.reshape(3, 5, 4).mean(axis=1)[ENV]])
    assert found == pytest.approx(losses(logits).mean(), rel=1e-5)
    assert_allclose(alg.ARM(model, "softmax").predict_sets(state, X, 7 * ENV), logits, atol=1e-5)


@slow
def test_tabm_trains_on_the_mean_of_its_members_losses():
    model = nets.TabM(3, (5, 4), members=2)
    state, after, _ = stepped(alg.ERM, model=model, lr=0.3)
    weights, members = after.params["params"], []
    for j in range(2):
        x = X
        for layer in "01":
            x = (x * weights[f"r{layer}"][j]) @ weights[f"kernel{layer}"] * weights[f"s{layer}"][j]
            x = np.maximum(x + weights[f"bias{layer}"][j], 0)
        members.append(x @ weights["heads"][j] + weights["head_biases"][j])
    erm = alg.ERM(model, "softmax")
    assert erm.risks(after.params, BATCH).values.mean() == pytest.approx(
        np.mean([*map(losses, members)]), rel=1e-5
    )
    assert_allclose(
        np.exp(erm.predict(after, X)), special.softmax(members, axis=2).mean(0), atol=1e-6
    )
    assert set(state.params["params"]["r0"].ravel()) == {-1, 1}


@dataclasses.dataclass(frozen=True)
class TwoLogits:
    """The logistic model as a softmax one."""

    def init(self, key, x):
        return nets.MLP(1, (3,)).init(key, x)

    def apply(self, params, x):
        return rows.as_logits(nets.MLP(1, (3,)).apply(params, x))


@slow
@pytest.mark.parametrize("kind", [alg.BSoftmax, alg.EIIL, alg.PseudoLabel])
def test_one_logit_gives_what_two_do(kind):
    batch = batch_at(0)._replace(y=(batch_at(0).y == 1).astype(int), unlabelled=X)
    fields = dict.fromkeys(kind.schedule, 0) | (
        {"threshold": 0.55} if kind is alg.PseudoLabel else {}
    )
    learner = kind(nets.MLP(1, (3,)), "logistic", **fields)
    found = quick_jit(lambda: learner.step(KEY, learner.init(KEY, batch), batch)[1])()
    assert found["objective"] == pytest.approx(
        stepped(kind, batch, TwoLogits(), **fields)[2], rel=1e-5
    )


def test_focal_loss_has_a_finite_gradient_on_rows_that_it_is_sure_of():
    batch = Batch(np.array([[[1e3], [-1e3]]]), np.array([[1, 0]]))
    focal = alg.Focal(alg.LinearModel(), "logistic", focal_gamma=0.5)
    state = focal.init(KEY, batch).replace(params={"weight": np.ones(1), "bias": np.zeros(())})
    assert np.isfinite(quick_jit(focal.step)(KEY, state, batch)[0].params["weight"]).all()


def confounded(rows, seed=0):
    """x0 causes y, which causes x1; x2 is noise. The environments move x0 and x1."""
    rng, shifts = np.random.default_rng(seed), np.array([[-1, 0.5], [1, 0.5], [0, -1]])[..., None]
    cause = shifts[:, 0] + rng.normal(size=(3, rows))
    y = cause + rng.normal(size=(3, rows))
    x = np.stack(
        [cause, y + shifts[:, 1] + rng.normal(size=(3, rows)), rng.normal(size=(3, rows))], 2
    )
    return x, y, np.arange(rows) < np.array([[rows], [rows // 2], [rows // 3]])


@slow
def test_anchor_regression_ends_at_least_squares_on_the_transformed_rows():
    x, y, mask = confounded(60)
    columns, env = np.c_[x[mask], np.ones(mask.sum()), y[mask]], np.nonzero(mask)[0]
    means = np.array([columns[env == one].mean(axis=0) for one in range(3)])[env]
    moved = columns + (np.sqrt(10) - 1) * means
    anchor = alg.AnchorRegression(alg.LinearModel(), "squared")

    @quick_jit
    @jax.value_and_grad
    def objective(theta, batch):
        return anchor.objective(anchor.risks({"weight": theta[:3], "bias": theta[3]}, batch))

    whole = Batch(x, y, mask)
    best = optimize.minimize(
        lambda at: jax.device_get(objective(at, whole)), np.zeros(4), jac=True
    ).x
    assert_allclose(best, np.linalg.lstsq(moved[:, :4], moved[:, 4])[0], atol=2e-3)
    # On samples of 4 rows the objective has the same mean, where the plain m^2 would add 2.5.
    counts = mask.sum(axis=1)
    picks = (
        np.arange(3)[:, None],
        np.random.default_rng(0).integers(0, counts[:, None], (20000, 3, 4)),
    )
    samples = jax.vmap(lambda x, y: objective(best, Batch(x, y, sizes=counts))[0])(
        x[picks], y[picks]
    )
    assert abs(samples.mean() - objective(best, whole)[0]) < 0.05


@pytest.mark.parametrize("count", [90, pytest.param(30_000, marks=slow)])
def test_icp_has_the_p_values_of_scipys_tests(count):
    x, y, mask = confounded(count)
    found, env = quick_jit(ops.invariant_causes)(x, y, mask), np.nonzero(mask)[0]
    for subset, p_value in zip(np.asarray(found.subsets), found.p_values, strict=True):
        inputs = np.c_[x[mask][:, subset], np.ones(len(env))]
        residuals, least = y[mask] - inputs @ np.linalg.lstsq(inputs, y[mask])[0], 1
        for own, rest in ((residuals[env == one], residuals[env != one]) for one in range(3)):
            below = stats.f.cdf(own.var(ddof=1) / rest.var(ddof=1), len(own) - 1, len(rest) - 1)
            by_t = stats.ttest_ind(own, rest, equal_var=False).pvalue
            least = min(least, by_t, 2 * below, 2 * (1 - below))
        assert p_value == pytest.approx(min(6 * least, 1), rel=0.01, abs=1e-5)
    assert (found.causes.tolist(), found.is_decided) == ([True, False, False], True)


@slow
def test_icp_says_when_it_accepts_nothing_and_screens_many_inputs():
    x, y, _ = confounded(300)
    x = np.concatenate([np.random.default_rng(1).normal(size=(3, 300, 20)), x], axis=2)
    icp = quick_jit(lambda y: ops.invariant_causes(x, y, most_inputs=4))
    assert np.flatnonzero(icp(y).causes).tolist() == [20]
    refuted = icp(y * np.array([[1], [1], [4]]))
    assert (refuted.causes.any(), refuted.is_decided) == (False, False)
