"""Feature extraction's speed, memory and accuracy: python benchmarks/features.py PHOTOS

PHOTOS is a folder of JPEG files. Those whose names start with their ImageNet class, such as
001_fish.jpg, are scored. It downloads the weights. PyTorch runs at its best batch size. Both sides
decode the files, and ours also writes its cache.
"""

import pathlib
import re
import sys
import tempfile
import time

import numpy as np
from common import CORES, peak_gigabytes, report_cost, report_ratio, torch_seconds, use_cpu

ROUNDS, IMAGES, SIZE, TORCH_BATCHES = 3, 96, 224, (2, 16)


def extract(backbone, images, size: int = SIZE) -> np.ndarray:
    from ood_jax.pretrained import extract_features

    with tempfile.TemporaryDirectory() as cache:
        return extract_features(backbone, images, image_size=size, cache=cache).read()


def compare(name: str, paths: list[str]) -> None:
    from ood_jax.pretrained import load_resnet

    backbone = load_resnet(name)
    shape = backbone.network.depths, backbone.network.widths, backbone.network.bottleneck
    extract(backbone, paths[:1])

    def theirs(batch: int) -> float:
        return torch_seconds("torch_resnet", shape, paths[::CORES], SIZE, batch)

    ours, other = [], []
    for _ in range(ROUNDS):
        began = time.process_time()
        extract(backbone, paths)
        ours.append((time.process_time() - began) / len(paths))
        other.append(min(map(theirs, TORCH_BATCHES)))
    report_ratio(f"features: an image through `{name}`", other, ours, 1)


def extract_tiny(count: int) -> None:
    """Extracts from so many tiny images, and does not read the result."""
    from ood_jax.pretrained import extract_features, load_resnet

    images = np.random.default_rng(0).integers(0, 256, (count, 4, 4, 3), np.uint8)
    with tempfile.TemporaryDirectory() as cache:
        extract_features(load_resnet(), images, image_size=32, cache=cache)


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
    for count in (2000, 20_000):
        peak = peak_gigabytes(extract_tiny, count)
        report_cost(f"features: peak memory for {count:,} images", peak, "GB")
    use_cpu()
    paths = sorted(map(str, pathlib.Path(folder).glob("*.jpg")))
    for name in ("resnet50", "resnet18"):
        compare(name, paths[:IMAGES])
    if labelled := [path for path in paths if pathlib.Path(path).name[0].isdecimal()]:
        score(labelled)


if __name__ == "__main__":
    main(*sys.argv[1:])
