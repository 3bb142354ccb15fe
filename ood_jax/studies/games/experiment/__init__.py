"""One population in one world. This file trains it, and `evaluation` has its agents converse."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from ood_jax import ops
from ood_jax.algorithms import Agents, Population, PopulationState
from ood_jax.data import World, WorldSplit
from ood_jax.data.samplers import Epochs
from ood_jax.pytree import added_field
from ood_jax.studies.games.experiment.evaluation import Conversation
from ood_jax.sweep import Experiment, Unrecorded, repeat
from ood_jax.sweep.experiment import Metrics, Step

Data = tuple[World, WorldSplit]
FOLLOWED = ("test", "ood")


class GameState(NamedTuple):
    """The agents, and the last interval's mean loss and accuracy."""

    population: PopulationState
    training: Array


class GameExperiment(Experiment):
    """Trains on rounds among a split's training objects. Its data is `(World, WorldSplit)`.

    A step takes the next `batch_size` objects of a shuffled epoch as its targets, and the objects
    after each as its distractors. So every round is uniform, and a step encodes few objects. The
    metrics of the splits `test` and `ood` are:

    - `SPLIT/accuracy[speakers, listeners]`, at every evaluation, and for any other split at the
      last. It is the mean over all possible rounds, with discrete messages.
    - At the last step, `SPLIT/messages[speakers, N, L]`, the `objects`, `meanings` and `labels`
      that they are about, and the accuracy with `shuffled` messages.
    - `substitution/...`, as in Figures 5.7 and 5.11, and `train_loss` and `train_accuracy`, which
      have the channel's noise.

    The variables of all `agents` are an unrecorded value.

    Images, as uint8 [N, H, W, C], are scaled to [0, 1]. A position past them is a Gaussian blob.

    Attributes:
        population: Who plays, and how they learn.
        distractors: K. Static.
        batch_size: Rounds per step. Static.
        independent_rounds: Whether each round is drawn apart from the others, as it is anyway in a
            world no larger than a batch. Static.
        settling_batches: Batches that each agent sees, with its weights fixed, before an
            evaluation. Batch statistics that lag behind the weights can cost most of the accuracy.
            Static.
    """

    population: Population
    distractors: int = struct.field(pytree_node=False, default=4)
    batch_size: int = struct.field(pytree_node=False, default=128)
    independent_rounds: bool = struct.field(pytree_node=False, default=False)
    settling_batches: int = added_field(0)

    def init(self, key: Array, data: Data) -> GameState:
        world, split = data
        return GameState(self.population.init(key, _objects(world, split.train[:1])), jnp.zeros(2))

    def advance(
        self, key: Array, state: GameState, data: Data, start: Step, stop: Step
    ) -> GameState:
        world, train = data[0], jnp.asarray(data[1].train)
        order_key, step_key = jax.random.split(key)
        pool = max(self.batch_size, self.distractors + 1)
        is_drawn = self.independent_rounds or len(train) <= pool
        epochs = Epochs(order_key, train, pool)

        def one(step: Array, carry: tuple[GameState, Array]) -> tuple[GameState, Array]:
            (old, totals), order = carry
            rounds_key, key = jax.random.split(jax.random.fold_in(step_key, step))
            if is_drawn:
                rows, candidates = self._drawn(rounds_key, train)
            else:
                order = epochs.order(step, start, order)
                rows = epochs.batch(step, order)
                candidates = self._in_turn(pool)
            new, metrics = self.population.step(key, old, _objects(world, rows), candidates)
            return GameState(new, totals + jnp.stack([metrics["loss"], metrics["accuracy"]])), order

        fresh = state._replace(training=jnp.zeros_like(state.training))
        state, _ = lax.fori_loop(start, stop, one, (fresh, train))
        if self.settling_batches:
            agents = self._settled(jax.random.fold_in(key, 2), state.population.agents, data, pool)
            state = state._replace(population=state.population._replace(agents=agents))
        return state._replace(training=state.training / (stop - start))

    def evaluate(self, key: Array, state: GameState, data: Data) -> dict[str, Any]:
        followed = [name for name in FOLLOWED if name in data[1].evaluated]
        accuracies = self._converse(key, state, data, followed).accuracies(followed)
        metrics = {f"{name}/accuracy": matrix for name, matrix in accuracies.items()}
        metrics |= {"train_loss": state.training[0], "train_accuracy": state.training[1]}
        return {**metrics, "agents": Unrecorded(state.population.agents)}

    def conclude(self, key: Array, state: GameState, data: Data) -> Metrics:
        (world, split), (key, shuffle_key) = data, jax.random.split(key)
        talk = self._converse(key, state, data, sorted(split.evaluated))
        others = talk.accuracies([name for name in split.evaluated if name not in FOLLOWED])
        metrics = {f"{name}/accuracy": matrix for name, matrix in others.items()}
        for name in (name for name in FOLLOWED if name in split.evaluated):
            rows = split.evaluated[name]
            found = {"messages": talk.messages[name], "objects": rows}
            found["shuffled"] = talk.shuffled(shuffle_key, name)
            for kind in ("meanings", "labels"):
                if getattr(world, kind) is not None:
                    found[kind] = jnp.asarray(getattr(world, kind))[rows]
            metrics |= {f"{name}/{kind}": value for kind, value in found.items()}
        return metrics | {f"substitution/{k}": v for k, v in talk.substitution("test").items()}

    def _in_turn(self, pool: int) -> Array:
        """Rounds among so many objects, in which those after a target are its distractors."""
        places = np.arange(self.batch_size)[:, None] + np.arange(self.distractors + 1)
        return jnp.asarray(places % pool)

    def _settled(self, key: Array, agents: Agents, data: Data, pool: int) -> Agents:
        """The agents with the batch statistics of their present weights. A trunk keeps its own."""
        (world, split), game = data, self.population.game

        def look(key: Array, pair: tuple[Any, Any]) -> tuple[Any, Any]:
            objects = _objects(world, jax.random.choice(key, jnp.asarray(split.train), (pool,)))
            played = game.rollout(key, Agents(*pair, agents.trunk), objects, self._in_turn(pool))
            return played.agents[:2]

        settled = lax.map(lambda two: repeat(look, key, two, 0, self.settling_batches), agents[:2])
        return Agents(settled[0], settled[1], agents.trunk)

    def _drawn(self, key: Array, train: Array) -> tuple[Array, Array]:
        """The objects to encode, all or those drawn, whichever are fewer; and rounds among them."""
        rounds = ops.draw_rounds(key, len(train), self.distractors, self.batch_size)
        if len(train) <= rounds.size:
            return train, rounds
        return train[rounds.ravel()], jnp.arange(rounds.size).reshape(rounds.shape)

    def _converse(self, key: Array, state: GameState, data: Data, names: list[str]) -> Conversation:
        (world, split), (key, blob_key) = data, jax.random.split(key)
        fetch = functools.partial(_objects, world, blob_key=blob_key if "blobs" in names else None)
        splits = {name: split.evaluated[name] for name in names}
        game, agents = self.population.game, state.population.agents
        return Conversation(key, game, agents, fetch, splits, self.distractors)


def _objects(world: World, rows: Array, blob_key: Array | None = None) -> Any:
    def take(x: Any) -> Array:
        chosen = jnp.asarray(x).at[rows].get(mode="clip")
        if x.dtype != np.uint8 or x.ndim != 4:
            return chosen
        images = chosen / np.float32(255)
        if blob_key is None:
            return images
        blobs = jax.random.normal(jax.random.fold_in(blob_key, rows[0]), images.shape, images.dtype)
        return jnp.where((rows < len(x))[:, None, None, None], images, blobs)

    return jax.tree.map(take, world.objects)
