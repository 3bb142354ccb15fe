"""Wrappers against NumPy loops over the inner learner's own steps."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from peer_network import KEY, Network, batch_at, flat, layers
from scipy import special

from ood_jax import algorithms as alg
from ood_jax.algorithms.wrappers.averaging import Valley
from ood_jax.algorithms.wrappers.erm_pp import Plateau
from ood_jax.errors import InputError

slow = pytest.mark.slow
ERM = alg.ERM(Network(), "softmax", lr=0.05, weight_decay=0.1)
VALIDATION = batch_at(1)
X, Y = (np.asarray(values)[np.asarray(VALIDATION.mask)] for values in VALIDATION[:2])
BODY = 49  # The parameters before the head.


def _history(learner, steps, every):
    def advance(state, number):
        state = learner.step(KEY, state, batch_at(0))[0]
        checked = learner.checkpoint(state, batch_at(0), VALIDATION)
        is_due = (number + 1) % every == 0
        state = jax.tree.map(lambda *two: jnp.where(is_due, *two), checked, state)
        return state, (learner.reported(state).params, learner.predict(state, X))

    return jax.lax.scan(advance, learner.init(KEY, batch_at(0)), np.arange(steps))[1]


_compiled = quick_jit(_history, static_argnums=(1, 2))


def history(learner, steps=12, every=1):
    """The reported parameters [steps, 64] and the outputs after each step."""
    params, outputs = _compiled(learner, steps, every)
    return np.hstack([np.reshape(a, (steps, -1)) for a in jax.tree.leaves(params)]), outputs


def losses(outputs):
    return -special.log_softmax(outputs, axis=-1)[..., np.arange(len(Y)), Y].mean(axis=-1)


def test_sma_is_the_mean_of_the_weights_from_its_start():
    plain, _ = history(ERM)
    expected = [plain[min(step, 3) : step + 1].mean(axis=0) for step in range(12)]
    assert_allclose(history(alg.SMA(ERM, start=4))[0], expected, atol=1e-6)


@slow
def test_sma_waits_for_the_model_that_is_reported():
    jtt = alg.JTT(Network(), "softmax", lr=0.05, first_steps=5)
    found = history(alg.SMA(jtt, start=1))[0][-1]
    assert_allclose(found, history(jtt)[0][5:].mean(axis=0), atol=1e-6)


def valley_of(values, patience=3, window=6, tolerance=0.3):
    """The segments in SWAD's valley, from all of their losses at once."""
    starts = range(len(values) - patience + 1)
    first = next((k for k in starts if values[k] <= min(values[k : k + patience])), None)
    if first is None:
        return []
    threshold = (1 + tolerance) * np.mean(values[first : first + patience])
    start = last = first
    while start > max(first - window + patience, 0) and values[start - 1] <= threshold:
        start -= 1
    for k in range(first, len(values)):
        last = k if values[k] <= threshold and k - last <= window else last
    return list(range(start, last + 1))


_after = jax.jit(Valley.after, static_argnums=2)


@given(st.lists(st.sampled_from([1.0, 1.1, 1.23, 2.0, 3.0]), min_size=1, max_size=25))
@example([1.2, 1.15, 1.1, 1.05, 1.0, 1.1, 1.1])
@example([1.0] * 3 + [2.0] * 5 + [1.0] + [2.0] * 6 + [1.0])
def test_the_valley_is_that_of_the_rule(values):
    valley, joined = Valley(np.zeros(6), np.zeros(6, bool), np.inf, 0), []
    for count, loss in enumerate(values, 1):
        valley, joins = _after(valley, loss, 3, 0.3)
        joined += list(count - 6 + np.flatnonzero(joins))
        assert joined == valley_of(values[:count])


@slow
def test_swad_is_the_mean_of_every_step_in_the_valley():
    plain, outputs = history(ERM.replace(weight_decay=0.0), 60, 3)
    valley = valley_of(losses(outputs[2::3]).tolist())
    assert 1 < len(valley) < 20
    found, _ = history(alg.SWAD(ERM.replace(weight_decay=0.0)), 60, 3)
    assert_allclose(found[-1], plain.reshape(20, 3, -1)[valley].mean(axis=(0, 1)), atol=1e-5)
    assert_allclose(
        found[[1, 2, 5]], [plain[a:b].mean(axis=0) for a, b in ((0, 2), (0, 3), (3, 6))], atol=1e-6
    )


@slow
def test_a_probe_moves_the_head_alone_despite_weight_decay_and_each_run_keeps_its_own_length():
    start = flat(ERM.init(KEY, batch_at(0)).params)
    learners = [alg.LPFT(ERM, length, 0.02) for length in (0, 5)]
    unprobed, probed = (history(one)[0] for one in learners)
    assert_allclose(unprobed, history(ERM)[0], atol=1e-6)
    assert (probed[:5, :BODY] == start[:BODY]).all()
    # A fresh Adam moves every weight that has a gradient by its rate.
    assert np.abs(probed[0] - start)[BODY:].max() == pytest.approx(0.02, rel=1e-3)
    assert_allclose(np.abs(probed[5] - probed[4]), 0.05, rtol=1e-3)
    stacked = jax.tree.map(lambda *leaves: np.array(leaves), *learners)
    together, _ = quick_jit(jax.vmap(lambda one: _history(one, 12, 1)))(stacked)
    assert_allclose(
        together[0][0][:, -1].reshape(2, -1), [unprobed[-1, :20], probed[-1, :20]], atol=1e-6
    )


@slow
def test_a_method_that_starts_again_starts_from_the_probed_weights():
    found, _ = history(alg.LPFT(alg.JTT(Network(), "softmax", lr=0.0, first_steps=3), 5, 0.02))
    assert_allclose(found[-1], found[4])
    assert np.abs(found[4] - found[0]).max() > 0.05


@slow
def test_wise_ft_lies_between_the_probed_weights_and_the_last():
    probed = alg.SWAD(alg.LPFT(ERM, 5, 0.02), patience=1)
    plain, found = history(probed)[0], history(alg.WiSEFT(probed, 0.3, 5))[0]
    assert_allclose(found[-1], 0.7 * plain[4] + 0.3 * plain[-1], atol=1e-6)


def best_checkpoints(learners, start):
    """Each one's parameters and accuracy at its most accurate checkpoint after that step."""
    found = []
    for params, outputs in map(history, learners):
        accuracies = (np.argmax(outputs, axis=-1) == Y).mean(axis=1)[start:]
        found.append((params[start + accuracies.argmax()], accuracies.max()))
    return found


def accuracy_of(params):
    return np.mean(Network().apply(layers(params), X)[0].argmax(axis=1) == Y)


@slow
@pytest.mark.parametrize("greedy", [False, True])
def test_a_soup_is_the_mean_of_its_members_best_checkpoints_without_one_that_diverged(greedy):
    members = [ERM.replace(lr=rate) for rate in (0.01, 0.6, 0.2, 0.05)]
    ranked = sorted(best_checkpoints(members, 2), key=lambda one: -one[1])
    kept = [ranked[0][0]]
    for params, _ in ranked[1:]:
        if not greedy or accuracy_of(np.mean([*kept, params], 0)) >= accuracy_of(np.mean(kept, 0)):
            kept.append(params)
    others = (*members[1:], ERM.replace(lr=float("nan")))
    soup = alg.Soup(members[0], others, best_after=2, greedy=greedy, in_turn=greedy)
    assert_allclose(history(soup)[0][-1], np.mean(kept, axis=0), atol=1e-5)


@slow
def test_a_soups_members_share_the_steps_before_they_branch():
    soup = alg.Soup(ERM, (ERM.replace(lr=0.0),), branch_step=4)
    plain = history(ERM)[0]
    assert_allclose(history(soup)[0][-1], (plain[3] + plain[-1]) / 2, atol=1e-5)


@slow
def test_an_ensemble_predicts_the_mean_of_its_members_outputs():
    ensemble = alg.Ensemble(ERM, (ERM.replace(lr=0.0),))
    untrained = ERM.predict(ERM.init(ensemble.member_keys(KEY)[1], batch_at(0)), X)
    assert_allclose(history(ensemble)[1][-1], (history(ERM)[1][-1] + untrained) / 2, atol=1e-4)
    with pytest.raises(InputError, match="no static field"):
        alg.Ensemble(ERM, (ERM.replace(pooled=True),)).init(KEY, batch_at(0))


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(nn.BatchNorm()(nn.Dense(5)(100 * x)))


@slow
def test_batch_statistics_are_those_of_the_averaged_weights_and_dfr_refits_on_them():
    sma = alg.SMA(alg.DFR(Normed(), "softmax", lr=0.3, head_steps=5), start=1)

    @quick_jit
    def trained():
        step = lambda _, state: sma.step(KEY, state, batch_at(0))[0]  # noqa: E731
        state = jax.lax.fori_loop(0, 6, step, sma.init(KEY, batch_at(0)))
        state = sma.checkpoint(state, VALIDATION, None)
        return sma.reported(state), sma.predict(sma.finish(state, VALIDATION), X)

    state, outputs = trained()
    layer = state.params["params"]["Dense_1"]
    inputs, kept = 100 * X @ layer["kernel"] + layer["bias"], state.model_state["batch_stats"]
    expected = {"mean": inputs.mean(axis=0), "var": inputs.var(axis=0)}
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3), kept["BatchNorm_0"], expected)
    assert losses(outputs) < np.log(3)


def test_the_rate_is_cut_after_two_checkpoints_without_progress():
    plateau, cuts = Plateau(np.inf, 0, 0), []
    for loss in (3, 2, 2, 1, 1, 1.5, 1, 0.5, 0.6, 0.5):
        plateau = plateau.after(loss)
        cuts.append(int(plateau.cuts))
    assert cuts == [0, 0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_a_wrapper_draws_and_replaces_the_inner_learners_fields():
    wrapped = alg.WiSEFT(alg.SMA(ERM)).draw(3)
    assert wrapped.learner.learner == ERM.draw(3)
    assert wrapped.replace(loss="logistic").loss == "logistic"
