"""Referential games against PyTorch on the same cores: python benchmarks/games.py

The game is EGG's objects game: 480 objects of three raw integers, 9 distractors, GRUs of 128, and
up to 3 soft symbols out of 10.
"""

import time

import numpy as np
from common import BATCHED, CORES, peak_gigabytes, report_cost, report_ratio, torch_seconds, use_cpu

ROUNDS, STEPS = 3, 2000


def compare() -> None:
    from ood_jax import data
    from ood_jax.studies import games
    from ood_jax.sweep import sweep

    objects = (data.tree_world([10, 6, 8]).meanings + 1).astype(np.float32)
    channel = {"channel": "gumbel", "temperature_decay": 0.9, "end_symbol": True}
    common = {"data": data.World(objects), "encoders": "linear", "ood_fraction": 0, "eval_every": 0}

    def ours(independent: bool) -> float:
        config = games.Config(**common, **channel, steps=STEPS, independent_rounds=independent)
        results = sweep(games.STUDY.trials(config), CORES, progress=False)
        assert results.final("test/accuracy").min() > 0.5
        return results.effort.cpu_seconds / (CORES * STEPS)

    def theirs() -> float:
        return torch_seconds("torch_games", objects, STEPS // 4)

    def batched() -> float:
        return torch_seconds("torch_batched", "game", STEPS // 8, objects)

    rounds = [(ours(True), ours(False), theirs(), batched()) for _ in range(ROUNDS)]
    independent, shared, as_egg, expert = np.transpose(rounds)
    report_ratio("games: a step, with `independent_rounds`", as_egg, independent, 3)
    report_ratio("games: a step, by default", as_egg, shared, 3)
    report_ratio("games: a step, with `independent_rounds`", expert, independent, 1.5, BATCHED)


def time_topsim() -> None:
    from ood_jax import analysis

    meanings = np.indices([10, 6, 8, 9, 10]).reshape(5, -1).T
    messages = np.random.default_rng(0).integers(0, 50, (len(meanings), 3))
    began = time.perf_counter()
    analysis.topsim(meanings, messages, progress=False)
    report_cost("games: topsim of 43,200 objects, wall time", time.perf_counter() - began, "s", 60)


def time_encoders() -> None:
    import jax

    from ood_jax import data, nets

    key, encoder = jax.random.key(0), nets.GCN()
    graphs = data.graph_world(key, 128, 25).objects
    weights = encoder.init(key, graphs)
    gradient = jax.jit(jax.grad(lambda own, given: encoder.apply(own, given).sum()))
    for name, given in (("matrices", graphs), ("jraph's edge lists", graphs.to_jraph())):
        jax.block_until_ready(gradient(weights, given := jax.device_put(given)))
        began = time.process_time()
        for _ in range(20):
            jax.block_until_ready(gradient(weights, given))
        report_cost(f"games: a GCN's gradient on {name}", 50 * (time.process_time() - began), "ms")


def main() -> None:
    report_cost("games: peak memory of that topsim", peak_gigabytes(time_topsim), "GB", 2)
    use_cpu()
    time_encoders()
    compare()


if __name__ == "__main__":
    main()
