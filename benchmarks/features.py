"""Feature extraction's speed, memory and accuracy: python benchmarks/features.py PHOTOS

PHOTOS is a folder of JPEG files whose names start with their ImageNet class, such as 001_fish.jpg.
Needs the `benchmark` extra, and downloads the weights. PyTorch runs in a process per core, at its
best batch size. Both sides decode the files, and ours also writes its cache.
"""

import concurrent.futures
import multiprocessing
import os
import pathlib
import re
import resource
import statistics
import sys
import tempfile
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))
ROUNDS, IMAGES, SIZE, TORCH_BATCHES = 3, 96, 224, (2, 16)


def torch_seconds(*arguments) -> float:
    import torch_resnet

    return torch_resnet.cpu_seconds_per_image(*arguments)


def extract(backbone, images, size: int = SIZE) -> np.ndarray:
    from ood_jax.pretrained import extract_features

    with tempfile.TemporaryDirectory() as cache:
        return extract_features(backbone, images, size=size, cache=cache).read()


def compare(name: str, paths: list[str], pool: concurrent.futures.Executor) -> None:
    from ood_jax.pretrained import load_resnet

    backbone = load_resnet(name)
    shape = backbone.network.depths, backbone.network.widths, backbone.network.bottleneck
    extract(backbone, paths[:1])

    def theirs(batch: int) -> float:
        shares = (paths[core::CORES] for core in range(CORES))
        workers = [pool.submit(torch_seconds, shape, share, SIZE, batch) for share in shares]
        return statistics.mean(worker.result() for worker in workers)

    rounds = []
    for _ in range(ROUNDS):
        began = time.process_time(), time.perf_counter()
        extract(backbone, paths)
        ours = np.subtract((time.process_time(), time.perf_counter()), began) / len(paths)
        rounds.append((*ours, min(map(theirs, TORCH_BATCHES))))
    cpu, wall, other = np.transpose(rounds)
    print(
        f"{name}: PyTorch {1e3 * np.median(other):.0f} ms of CPU an image, ood_jax "
        f"{1e3 * np.median(cpu):.0f}; {np.median(cpu / other):.2f} times its time (rounds "
        f"{min(cpu / other):.2f} to {max(cpu / other):.2f}; target 1.5); "
        f"{1 / np.median(wall):.1f} images a second on {CORES} cores",
        flush=True,
    )


def peak_megabytes(count: int) -> float:
    """Of a process that extracts from so many tiny images, and does not read the result."""
    from ood_jax.pretrained import extract_features, load_resnet

    images = np.random.default_rng(0).integers(0, 256, (count, 4, 4, 3), np.uint8)
    with tempfile.TemporaryDirectory() as cache:
        extract_features(load_resnet(), images, size=32, cache=cache)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def score(paths: list[str]) -> None:
    from ood_jax.pretrained import load_resnet

    backbone = load_resnet()
    head = backbone.variables["params"]["head"]
    answers = (extract(backbone, paths) @ head["kernel"] + head["bias"]).argmax(axis=1)
    is_right = answers == [int(re.match(r"\d+", pathlib.Path(path).name)[0]) for path in paths]
    print(
        f"ResNet-50's top-1: {is_right.mean():.1%} of {len(paths):,} photos, and "
        f"{is_right[::5].mean():.1%} of every fifth"
    )


def main(folder: str) -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CORES)
    paths = sorted(map(str, pathlib.Path(folder).glob("*.jpg")))
    context = multiprocessing.get_context("spawn")
    # First, as a child's peak starts from its parent's.
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for count in (2000, 20_000):
            print(
                f"Peak for {count:,} images: {pool.submit(peak_megabytes, count).result():.0f} MB"
            )
    with concurrent.futures.ProcessPoolExecutor(CORES, context) as pool:
        for name in ("resnet50", "resnet18"):
            compare(name, paths[:IMAGES], pool)
    score(paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
