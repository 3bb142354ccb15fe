"""Referential games against PyTorch on the same cores: python benchmarks/games.py

Needs the `benchmark` extra. The game is EGG's objects game: 480 objects of three raw integers, 9
distractors, GRUs of 128, and up to 3 soft symbols out of 10. The method is that of
benchmarks/domains.py.
"""

import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))
ROUNDS, STEPS = 3, 2000


def torch_seconds(*arguments) -> float:
    import torch_games

    return torch_games.cpu_seconds_per_step(*arguments)


def compare(pool: concurrent.futures.Executor) -> None:
    from ood_jax import data
    from ood_jax.studies import games
    from ood_jax.sweep import sweep

    objects = (data.tree_world([10, 6, 8]).meanings + 1).astype(np.float32)
    channel = {"channel": "gumbel", "temperature_decay": 0.9, "end_symbol": True}
    common = {"data": data.World(objects), "encoders": "linear", "held_out": 0, "eval_every": 0}

    def ours(independent: bool) -> float:
        config = games.Config(**common, **channel, steps=STEPS, independent_rounds=independent)
        results = sweep(games.STUDY.trials(config), CORES, progress=False)
        assert results.final("test/accuracy").min() > 0.5
        return results.effort.cpu_seconds / (CORES * STEPS)

    def theirs(once: bool) -> float:
        workers = [pool.submit(torch_seconds, objects, once, STEPS // 4) for _ in range(CORES)]
        return statistics.mean(worker.result() for worker in workers)

    rounds = [(ours(True), ours(False), theirs(False), theirs(True)) for _ in range(ROUNDS)]
    independent, shared, as_egg, once = 1e3 * np.transpose(rounds)
    print(f"PyTorch: {np.median(as_egg):.2f} ms a step; {np.median(once):.2f} ms encoding once")
    for name, mine in (("independent rounds", independent), ("shared objects", shared)):
        ratios = as_egg / mine
        print(
            f"ood_jax, {name}: {np.median(mine):.2f} ms; {np.median(ratios):.2f} times as fast "
            f"(rounds {ratios.min():.2f} to {ratios.max():.2f}; target 3), or "
            f"{np.median(once / mine):.2f}",
            flush=True,
        )


def time_topsim() -> None:
    from ood_jax import analysis

    meanings = np.indices([10, 6, 8, 9, 10]).reshape(5, -1).T
    messages = np.random.default_rng(0).integers(0, 50, (len(meanings), 3))
    began = time.perf_counter()
    analysis.topsim(meanings, messages, progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"topsim over all pairs of {len(meanings):,} objects: {time.perf_counter() - began:.1f} s "
        f"(target 60), in a process of {peak:.0f} MB"
    )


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
        print(
            f"GCN's gradient on 128 graphs, as {name}: {50 * (time.process_time() - began):.1f} ms"
        )


def main() -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CORES)
    time_topsim()
    time_encoders()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(CORES, mp_context=context) as pool:
        compare(pool)


if __name__ == "__main__":
    main()
