import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from ood_jax import ops
from ood_jax.errors import InputError

KEY = jax.random.key(0)
SHARES = np.array([0.5, 0.3, 0.15, 0.05])


@pytest.mark.parametrize("temperature", [0.1, 5.0])
def test_hard_samples_are_one_hot_with_the_softmaxs_frequencies(temperature):
    logits = np.tile(np.log(SHARES) + 3, (40_000, 1))
    samples = np.asarray(ops.gumbel_softmax(KEY, logits, temperature, hard=True))
    assert set(np.unique(samples)) == {0, 1}
    assert (samples.sum(axis=1) == 1).all()
    assert stats.chisquare(samples.sum(axis=0), 40_000 * SHARES).pvalue > 0.01


def test_two_soft_symbols_follow_the_logistic_law():
    soft = np.asarray(ops.gumbel_softmax(KEY, np.tile([1.0, 0.0], (5000, 1)), 2.0), float)
    assert stats.kstest(np.log(soft[:, 0] / soft[:, 1]), stats.logistic(0.5, 0.5).cdf).pvalue > 0.01


@pytest.mark.slow
def test_the_straight_through_gradient_is_the_soft_one_at_any_traced_temperature():
    logits, temperatures = jnp.log(SHARES), jnp.array([0.5, 2.0])

    def slopes(hard):
        slope = jax.jacobian(lambda x, t: ops.gumbel_softmax(KEY, x, t, hard))
        return jax.jit(jax.vmap(slope, (None, 0)))(logits, temperatures)

    for temperature, hard, soft in zip(temperatures, slopes(True), slopes(False), strict=True):
        y = np.asarray(ops.gumbel_softmax(KEY, logits, temperature))
        np.testing.assert_allclose(soft, (np.diag(y) - np.outer(y, y)) / temperature, atol=1e-6)
        np.testing.assert_allclose(hard, soft, atol=1e-7)


@pytest.mark.parametrize("temperature", [0, 0.0, -1.0, np.nan])
def test_a_temperature_that_is_not_positive_is_refused(temperature):
    with pytest.raises(InputError, match="temperature must be above 0"):
        ops.gumbel_softmax(KEY, np.zeros(3), temperature)


@pytest.mark.parametrize("length", [1, 2, 4])
def test_lengths_cuts_and_stop_weights_agree_with_a_loop_on_every_message(length):
    messages = np.array([*itertools.product(range(3), repeat=length)])
    lengths = np.array([[*message, 0].index(0) + 1 for message in messages.tolist()])
    assert ops.message_lengths(messages, end_symbol=True).tolist() == lengths.tolist()
    assert set(ops.message_lengths(messages).tolist()) == {length}
    cut = np.asarray(ops.cut_at_end(messages))
    np.testing.assert_array_equal(cut, messages * (np.arange(length) < lengths[:, None]))
    assert len(np.unique(cut, axis=0)) == sum(2**said for said in range(length + 1))
    weights = ops.stop_weights(jnp.asarray(messages == 0, float))
    np.testing.assert_array_equal(weights, np.eye(length + 1)[lengths - 1])


@pytest.mark.parametrize("baseline", [0.0, 2.0])
def test_reinforce_estimates_the_gradient_of_the_expected_cost(baseline):
    costs, logits = np.array([1.0, 4.0, 0.0, 2.0]), jnp.log(SHARES)
    drawn = jax.random.categorical(KEY, logits, shape=(200_000,))
    estimate = jax.grad(
        lambda x: ops.reinforce_loss(costs[drawn], jax.nn.log_softmax(x)[drawn], baseline)
    )(logits)
    np.testing.assert_allclose(estimate, SHARES * (costs - SHARES @ costs), atol=0.01)


@pytest.mark.slow
def test_every_ordered_round_is_equally_likely():
    rounds, counts = np.unique(ops.draw_rounds(KEY, 5, 2, 30_000), axis=0, return_counts=True)
    assert [*map(tuple, rounds)] == [*itertools.permutations(range(5), 3)]
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("objects", "distractors"), [(2, 1), (50, 49), (10**9, 30)])
def test_rounds_have_no_object_twice(objects, distractors):
    rounds = np.sort(ops.draw_rounds(KEY, objects, distractors, 100))
    assert 0 <= rounds.min() <= rounds.max() < objects
    assert (np.diff(rounds) > 0).all()
    with pytest.raises(InputError, match="different objects, and there are"):
        ops.draw_rounds(KEY, distractors, distractors, 1)


@pytest.mark.slow
@given(st.lists(st.integers(0, 3), min_size=6, max_size=6), st.integers(1, 5))
def test_expected_accuracy_is_the_mean_over_every_round(scores, distractors):
    def share(target, others):
        shown = [scores[i] for i in (target, *others)]
        return (shown[0] == max(shown)) / shown.count(max(shown))

    expected = [
        np.mean([share(t, o) for o in itertools.combinations({*range(6)} - {t}, distractors)])
        for t in range(6)
    ]
    found = ops.expected_accuracy(jnp.array([scores] * 6, float), jnp.arange(6), distractors)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_a_nan_score_gives_no_accuracy():
    scores = jnp.array([[1.0, jnp.nan, 0.0], [0.0, 1.0, 0.0]])
    np.testing.assert_array_equal(ops.expected_accuracy(scores, jnp.arange(2), 1), [np.nan, 1])


@pytest.mark.slow
def test_the_blur_is_scipys_away_from_the_edges_and_keeps_a_flat_image():
    image = np.random.default_rng(0).random((24, 26, 3), np.float32)
    expected = ndimage.gaussian_filter(image, (1.5, 1.5, 0), truncate=6)
    found = ops.gaussian_blur(image, 1.5)
    np.testing.assert_allclose(found[9:-9, 9:-9], expected[9:-9, 9:-9], atol=1e-5)
    np.testing.assert_allclose(ops.gaussian_blur(np.ones((5, 4, 1)), 2.0), 1, atol=1e-6)


@pytest.mark.slow
def test_a_fifth_of_the_contrastive_views_are_grey():
    image = np.random.default_rng(0).random((8, 8, 3), np.float32) * np.float32([1, 0.5, 0.2])
    views = jax.jit(jax.vmap(ops.contrastive_view, (0, None)))(jax.random.split(KEY, 2000), image)
    assert -1e-5 <= views.min() <= views.max() <= 1 + 1e-5
    assert (np.ptp(views, axis=-1).max(axis=(1, 2)) < 1e-6).mean() == pytest.approx(0.2, abs=0.03)
