import jax
import numpy as np
import pytest
from compiling import quick_jit
from hypothesis import given
from hypothesis import strategies as st

from ood_jax import nets, ops
from ood_jax.algorithms import GLS, FineTuning, NearestMean, Samples, StreamingLDA
from ood_jax.algorithms.continual.controls import PlainMean, StandardisedMean
from ood_jax.errors import InputError

pytestmark = pytest.mark.numbers

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
Y = RNG.choice([0, 2, 3], 60)
X = (RNG.integers(0, 120, (60, 3, 2, 1)) + RNG.integers(0, 130, (4, 3, 2, 1))[Y]).astype(np.uint8)
SETTING = {"q": 0.336, "b": 0.331, "epsilon": 0.01}
NEURON = ops.gls_neuron(**SETTING)
ORDER_FREE = {
    "gls": GLS(5, NEURON),
    "block": GLS(5, NEURON, block=2),
    "pixels": NearestMean(5),
    "threshold": NearestMean(5, threshold=0.5),
    "background": PlainMean(5, -1.0, threshold=0.3),
    "standardised": StandardisedMean(5),
    "slda": StreamingLDA(5),
    "random": StreamingLDA(5, random_features=20),
}
NETWORK = FineTuning(5, nets.MLP(5, (8,)), buffer=10)
update = quick_jit(lambda learner, state, samples: learner.update(KEY, state, samples))
score = quick_jit(lambda learner, state: learner.scorer(state)(X))


def learnt(learner, *batches):
    state = learner.init(KEY, X)
    for rows in batches:
        state = update(learner, state, Samples(X[rows], Y[rows]))
    return state


@pytest.mark.parametrize("name", ORDER_FREE)
@given(order=st.permutations(range(60)))
def test_one_sample_at_a_time_equals_one_batch_in_any_order(name, order):
    learner = ORDER_FREE[name]
    whole, singly = learnt(learner, slice(None)), learnt(learner, *np.array(order)[:, None])
    tolerance = 1e-6 if isinstance(learner, NearestMean) else 1e-3
    np.testing.assert_allclose(score(learner, singly), score(learner, whole), tolerance, tolerance)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("gls", ops.gls_table(**SETTING)),
        ("pixels", np.arange(256) / 255),
        ("threshold", np.arange(256) > 127),
        ("background", np.arange(256) < 77),
    ],
)
def test_scores_are_cosines_with_the_class_means(name, table):
    features = 1.0 * table[X].reshape(60, -1)
    means = np.array([features[c == Y].mean(axis=0) for c in (0, 2, 3)])
    lengths = np.outer(*(np.linalg.norm(part, axis=1) for part in (features, means)))
    found = score(ORDER_FREE[name], learnt(ORDER_FREE[name], slice(25), slice(25, 60)))
    np.testing.assert_allclose(
        found[:, [0, 2, 3]], features @ means.T / lengths.clip(1e-9), atol=1e-6
    )


@pytest.mark.parametrize("shrinkage", [0.1, None])
def test_lda_has_the_textbooks_scores(shrinkage):
    x, learner = X.reshape(60, -1) / 255, StreamingLDA(5, shrinkage)
    means = np.array([x[c == Y].mean(axis=0) if c in Y else 0 * x[0] for c in range(4)])
    s = (x - means[Y]).T @ (x - means[Y]) / 60
    squares, trace = np.trace(s @ s), np.trace(s)
    estimate = (2 / 3 * squares + trace**2) / ((61 - 1 / 3) * (squares - trace**2 / 6))
    share = shrinkage or min(estimate, 1)
    inverse = np.linalg.inv((1 - share) * s + share * trace / 6 * np.eye(6))
    expected = np.array([(x - m / 2) @ inverse @ m for m in means[[0, 2, 3]]]).T
    found = score(learner, learnt(learner, slice(25), slice(25, 60)))[:, [0, 2, 3]]
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=1e-3)


@pytest.mark.parametrize("learner", [*ORDER_FREE.values(), NETWORK], ids=[*ORDER_FREE, "network"])
def test_unseen_classes_and_masked_rows_are_never_predicted(learner):
    state = learner.init(KEY, X)
    predict = quick_jit(lambda state: learner.predict(state, X))
    assert set(predict(state).tolist()) == {-1}
    state = update(learner, state, Samples(X, Y, mask=np.arange(60) == np.argmax(Y == 2)))
    assert set(predict(state).tolist()) == {2}
    assert set(predict(update(learner, state, Samples(X, Y))).tolist()) <= {0, 2, 3}


def test_standardised_scores_are_distances_in_deviations_and_skip_a_constant_input():
    x = np.c_[X.reshape(60, -1) * np.logspace(-3, 2, 6) + 50, np.full(60, 0.3)]
    learner = ORDER_FREE["standardised"]
    state = learner.init(KEY, x)
    for rows in (slice(25), slice(25, 60)):
        state = update(learner, state, Samples(x[rows], Y[rows]))
    z = x[:, :6] / x[:, :6].std(axis=0)
    expected = np.array([-((z - z[c == Y].mean(axis=0)) ** 2).sum(axis=1) / 2 for c in (0, 2, 3)]).T
    found = learner.scorer(state)(x)[:, [0, 2, 3]]
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=1e-2)


@pytest.mark.parametrize("name", ["gls", "standardised", "slda", "network"])
def test_labels_outside_the_classes_are_refused_or_if_traced_give_nan(name):
    learner = ORDER_FREE.get(name, NETWORK)
    state = learner.init(KEY, X)
    for y in (Y - 1, Y + 2, Y / 2, (Y + 2).tolist(), Y.astype(str), np.eye(5)[Y]):
        # Under jit too, the labels of a closure are concrete.
        with pytest.raises(InputError, match=r"from 0 to 4|one label for each"):
            quick_jit(lambda y=y: learner.update(KEY, state, Samples(X, y)))()
    for y in (Y - 1, Y + 2):
        leaves = jax.tree.leaves(update(learner, state, Samples(X, y)))
        assert any(np.isnan(leaf).any() for leaf in leaves)


def test_a_mean_still_moves_after_twenty_million_samples():
    learner, one = NearestMean(1), Samples(np.float32([[0.1]]), np.array([0]))
    state = learner.init(KEY, one.x)
    state = state._replace(totals=state.totals + 2e7, counts=state.counts + 20_000_000)
    state = jax.lax.fori_loop(0, 200_000, lambda _, old: learner.update(KEY, old, one), state)
    assert learner.means(state).item() == pytest.approx((2e7 + 2e4) / 20_200_000, rel=1e-6)


def test_in_the_batch_incremental_form_a_class_scores_its_best_epoch():
    learner, x = NearestMean(2, epochs=2), np.float32([[1, 0], [1, 1], [0, 1]])
    state = learner.update(KEY, learner.init(KEY, x), Samples(x[:2], np.array([0, 1])))
    assert learner.predict(state, x).tolist() == [0, 1, 1]
    state = learner.update(KEY, state, Samples(x[2:], np.array([0]), epoch=1))
    assert learner.predict(state, x).tolist() == [0, 1, 0]


def test_the_buffer_is_a_uniform_sample_of_the_first_epoch():
    learner = FineTuning(30, nets.MLP(30, ()), buffer=6)

    def kept(key):
        state = learner.init(key, np.zeros((1, 1)))
        for turn, y in enumerate([*np.arange(30).reshape(3, 10), np.zeros(10, int)]):
            samples = Samples(y[:, None] / 30, y, epoch=turn // 3)
            state = learner.update(jax.random.fold_in(key, turn), state, samples)
        return state.kept_x[:, 0], state.kept_y

    x, y = jax.jit(jax.vmap(kept))(jax.random.split(KEY, 4000))
    np.testing.assert_allclose(30 * x, y, atol=1e-4)
    assert (np.diff(np.sort(y)) > 0).all()
    np.testing.assert_allclose(np.bincount(y.ravel()) / 4000, 0.2, atol=0.025)


@pytest.mark.parametrize("learner", [ORDER_FREE["gls"], ORDER_FREE["random"], NETWORK])
def test_a_saved_state_continues_as_if_it_had_not_stopped(learner, tmp_path):
    learner.save(tmp_path / "my state", learnt(learner, slice(25)))
    state = update(learner, learner.load(tmp_path / "my state", X), Samples(X[25:], Y[25:]))
    jax.tree.map(np.testing.assert_array_equal, state, learnt(learner, slice(25), slice(25, 60)))
    for other in (GLS(5, ops.gls_neuron(**SETTING, kind="tent")), GLS(5, NEURON, ("time",))):
        with pytest.raises(InputError, match="another learner"):
            other.load(tmp_path / "my state", X)
    (tmp_path / "my state").write_text("damaged")
    with pytest.raises(InputError, match="Cannot read"):
        learner.load(tmp_path / "my state", X)
