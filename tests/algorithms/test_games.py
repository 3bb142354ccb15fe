import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from scipy import special, stats

from ood_jax import nets, ops
from ood_jax.algorithms import GumbelSoftmax, Population, ReferentialGame, Reinforce, lars
from ood_jax.errors import InputError

KEY = jax.random.key(0)
OBJECTS = np.random.default_rng(0).normal(size=(9, 4)).astype("f") * 3
ROUNDS = np.asarray(ops.draw_rounds(KEY, 9, 2, 40))


def small_game(length=2, **options):
    return ReferentialGame(
        nets.Speaker(None, 3, length, 8, 4), nets.Listener(None, 8, 4), **options
    )


def sharp_agents(game):
    """Large weights, so that messages differ between objects."""
    return jax.tree.map(lambda x: 4 * x, quick_jit(ReferentialGame.init)(game, KEY, OBJECTS))


@pytest.mark.slow
@pytest.mark.parametrize(("length", "end_symbol"), [(1, False), (1, True), (3, False), (3, True)])
def test_a_rollout_scores_each_message_where_it_ends(length, end_symbol):
    game = small_game(length, end_symbol=end_symbol, length_cost=0.25)
    agents = sharp_agents(game)
    played = quick_jit(ReferentialGame.rollout)(game, KEY, agents, OBJECTS, ROUNDS)
    messages = np.asarray(played.messages)
    seen = np.asarray(quick_jit(game.see)(KEY, agents.listener, OBJECTS))
    symbols = np.eye(3, dtype="f")[np.pad(messages, ((0, 0), (0, 1)))]
    apply = quick_jit(game.listener.apply, static_argnames="method")
    states = np.asarray(apply(agents.listener, symbols, method="hear"))
    lengths = [[*m, 0].index(0) + 1 if end_symbol else length for m in messages.tolist()]
    assert played.lengths.tolist() == lengths
    assert len(set(lengths)) > 1 or not end_symbol
    heard = states[np.arange(40), np.array(lengths) - 1]
    scores = np.einsum("rh,rkh->rk", heard, seen[ROUNDS])
    costs = 0.25 * np.array(lengths) - special.log_softmax(scores, axis=1)[:, 0]
    np.testing.assert_allclose(played.costs, costs, atol=1e-4)
    np.testing.assert_allclose(played.accuracy, scores.argmax(axis=1) == 0, atol=1e-6)
    np.testing.assert_allclose(quick_jit(game.hear)(agents.listener, messages), heard, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("length", [3, 7])
def test_unused_objects_change_no_cost_or_gradient(length):
    """Among many objects the candidates are gathered, and among few all objects are scored."""
    game = small_game(length, end_symbol=True, channel=GumbelSoftmax(hard=False))
    agents, rounds = sharp_agents(game), ROUNDS[:8]

    @quick_jit
    @jax.value_and_grad
    def loss(agents, objects):
        return game.rollout(KEY, agents, objects, rounds).loss

    few, many = (jax.tree.leaves(loss(agents, np.tile(OBJECTS, (n, 1)))) for n in (1, 6))
    for expected, found in zip(few, many, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hard", "length_cost", "moves"), [(True, 0.0, False), (True, 0.1, True), (False, 0.0, True)]
)
def test_a_deaf_listeners_errors_do_not_move_the_end_of_a_hard_message(hard, length_cost, moves):
    game = small_game(3, end_symbol=True, length_cost=length_cost, channel=GumbelSoftmax(hard=hard))
    agents = sharp_agents(game)
    own = agents.listener["params"]
    deaf = {"params": own | {"embedding_kernel": 0 * own["embedding_kernel"]}}

    def loss(speaker):
        return game.rollout(
            KEY, agents._replace(speaker=speaker, listener=deaf), OBJECTS, ROUNDS
        ).loss

    slopes = jax.tree.leaves(quick_jit(jax.grad(loss))(agents.speaker))
    assert any(np.any(slope) for slope in slopes) == moves


@pytest.mark.slow
def test_evaluation_is_discrete_and_the_same_however_the_objects_are_shared():
    game = small_game(channel=GumbelSoftmax(5.0, hard=False))
    agents = sharp_agents(game)
    play = quick_jit(lambda key, *given: game.rollout(key, agents, *given, train=False))
    shared = play(KEY, OBJECTS, ROUNDS)
    apart = play(jax.random.key(1), OBJECTS[ROUNDS.ravel()], np.arange(120).reshape(40, 3))
    np.testing.assert_allclose(shared.costs, apart.costs, atol=1e-4)
    messages = game.speak(KEY, agents.speaker, OBJECTS)[ROUNDS[:, 0]]
    np.testing.assert_array_equal(shared.messages, messages)
    scores = game.hear(agents.listener, messages) @ game.see(KEY, agents.listener, OBJECTS).T
    expected = -special.log_softmax(np.take_along_axis(np.asarray(scores), ROUNDS, 1), axis=1)[:, 0]
    np.testing.assert_allclose(shared.costs, expected, atol=1e-4)


@pytest.mark.slow
def test_seeds_and_temperatures_vmap():
    def loss(temperature, key):
        game = small_game(channel=GumbelSoftmax(temperature, hard=False))
        return game.rollout(key, game.init(key, OBJECTS), OBJECTS, ROUNDS).loss

    keys, temperatures = jax.random.split(KEY, 3), jnp.array([0.3, 3.0])
    losses = quick_jit(jax.vmap(jax.vmap(loss, (None, 0)), (0, None)))(temperatures, keys)
    assert len(np.unique(losses)) == 6
    assert losses[1, 2] == pytest.approx(float(quick_jit(loss)(3.0, keys[2])), abs=1e-5)


@pytest.mark.slow
def test_the_temperature_decays_in_stairs_to_its_floor():
    channel = GumbelSoftmax(2.0, decay=0.5, every=10, floor=0.3)
    assert channel.temperature_at(np.array([0, 9, 10, 25, 30])) == pytest.approx(
        [2, 2, 1, 0.5, 0.3]
    )
    assert GumbelSoftmax(0.05).temperature_at(1000) == pytest.approx(0.05)
    with pytest.raises(InputError, match="floor must be above 0"):
        GumbelSoftmax(floor=np.float32(0))
    with pytest.raises(InputError, match="temperature must be above 0"):
        GumbelSoftmax(0.0)
    with pytest.raises(InputError, match="vocab_size must be a whole number of at least 2"):
        ReferentialGame(nets.SymbolSpeaker(None, 1), nets.SymbolListener(None, 4)).init(
            KEY, OBJECTS
        )


@pytest.mark.parametrize("baseline", ["mean", "batch", "none"])
def test_reinforce_counts_symbols_up_to_the_end(baseline):
    logits = np.random.default_rng(1).normal(size=(2, 2, 3))
    logs, costs = special.log_softmax(logits, axis=-1), np.array([1.0, 4.0])
    entropies = stats.entropy(np.exp(logs), axis=-1)
    advantages = costs - {"mean": 0.5, "batch": costs[::-1], "none": 0}[baseline]
    expected = advantages @ [logs[0, 0, 2] + logs[0, 1, 1], logs[1, 0, 0]] / 2
    expected -= 0.1 * (entropies[0].mean() + entropies[1, 0]) / 2
    given = np.eye(3)[[[2, 1], [0, 2]]], logits, np.array([[1, 1], [1, 0]], bool), costs, 0.5
    assert Reinforce(baseline, entropy_weight=0.1).speaker_loss(*given) == pytest.approx(
        expected, abs=1e-5
    )


def test_lars_by_hand():
    params = {"kernel": np.array([[3.0, 4.0]]), "bias": np.array([2.0]), "zero": np.zeros((1, 1))}
    gradients = {
        "kernel": np.array([[0.0, 2.0]]),
        "bias": np.array([-4.0]),
        "zero": np.ones((1, 1)),
    }
    optimiser = lars(2.0, weight_decay=0.1)
    first, state = optimiser.update(gradients, optimiser.init(params), params)
    second, _ = optimiser.update(gradients, state, params)
    kernel = 0.001 * 5 / (2 + 0.1 * 5) * np.array([[0.3, 2.4]])
    for name, step in {"kernel": kernel, "bias": -0.002, "zero": 1.0}.items():
        np.testing.assert_allclose(first[name], -2 * step, rtol=1e-5)
        np.testing.assert_allclose(second[name], -2 * 1.9 * step, rtol=1e-5)


class Trunk(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(x))


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["adam", "lars"])
def test_pairs_are_uniform_and_idle_agents_and_their_optimisers_stay_as_they_are(optimiser):
    game = ReferentialGame(nets.SymbolSpeaker(None, 5), nets.SymbolListener(None, 4), trunk=Trunk())
    population = Population(game, 0.1, weight_decay=0.1, size=3, optimiser=optimiser)
    step = quick_jit(Population.step)
    state, pairs, costs = quick_jit(Population.init)(population, KEY, OBJECTS), [], []

    def moved(old, new):
        changes = jax.tree.map(lambda a, b: (a != b).reshape(3, -1).any(axis=1), old, new)
        return np.flatnonzero(np.any(jax.tree.leaves(changes), axis=0)).tolist()

    for key in jax.random.split(KEY, 180):
        old, (state, metrics) = state, jax.device_get(step(population, key, state, OBJECTS, ROUNDS))
        pairs.append(metrics["pair"].tolist())
        costs.append(metrics["loss"])
        for side in (0, 1):
            assert moved(old.agents[side], state.agents[side]) == [pairs[-1][side]]
            assert moved(old.optimisers[side], state.optimisers[side]) == [pairs[-1][side]]
    for collection in ("params", "batch_stats"):
        leaves = (jax.tree.leaves(s.agents.trunk[collection])[-1] for s in (old, state))
        assert not np.array_equal(*leaves)
    assert stats.chisquare(np.bincount(np.dot(pairs, [3, 1]), minlength=9)).pvalue > 0.01
    assert state.mean_cost == pytest.approx(np.mean(costs), rel=1e-4)


@pytest.mark.slow
def test_each_side_gets_its_own_view_in_training_and_none_in_evaluation():
    class Echo(nn.Module):
        vocab_size = 2

        def __call__(self, objects, rows, send, key, train):
            return (jax.nn.one_hot(1 * (objects[rows, :1] > 0), 2),) * 2

        def hear(self, symbols):
            return symbols[..., 1:] - symbols[..., :1]

        def see(self, objects, train):
            return objects[:, :1]

    game = ReferentialGame(
        Echo(), Echo(), augment=lambda key, x: x * jax.random.rademacher(key, ())
    )
    objects, rounds = np.tile([[1.0], [-1.0]], (1000, 1)), np.arange(2000).reshape(-1, 2)
    agents = game.init(KEY, objects)
    assert game.rollout(KEY, agents, objects, rounds, train=False).accuracy.mean() == 1
    assert game.rollout(KEY, agents, objects, rounds).accuracy.mean() == pytest.approx(
        0.5, abs=0.05
    )
