"""What is trained: a few steps of each study on made-up data, with the tolerances that suit it."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from ood_jax.check import products
from ood_jax.check.compare import Distances
from ood_jax.check.values import STATE, Values
from ood_jax.data import Dataset, ImageFiles, tinted_digits
from ood_jax.studies import STUDIES
from ood_jax.sweep import Trial

# docs/check.md explains these, and tests/rounding.py measures the differences on either side.
FLOAT32 = Distances(median=1e-4, worst=0.1, scores=0.02)
ONE_PRODUCT = Distances(median=3e-5, worst=3e-5, scores=0.0)
# Sound runs in bfloat16 have differed by 0.35, and unrelated arrays differ by about 1.
BFLOAT16 = Distances(median=0.2, worst=0.7, scores=0.2)

# Two intervals, so that the state passes from one call of a chunk to the next.
_SHORT = {"steps": 4, "eval_every": 2}
Trials = Callable[[pathlib.Path], list[Trial]]


class Case(NamedTuple):
    """Trials whose runs are compared with a reference, which by default is the same on the CPU.

    Attributes:
        name: Its row in the report.
        trials: Makes them, given a folder for temporary files.
        scores: The metrics that count rows, and so move in jumps.
        arrays: How the names of the continuous values start.
        allowed: The tolerances.
        exact: Gives the values that every run must have, if they are known.
        like: A case whose runs on the same devices are the reference instead.
        devices_per_run: As for `sweep`, which streams any data that is on disk.
    """

    name: str
    trials: Trials
    scores: tuple[str, ...] = ()
    arrays: tuple[str, ...] = (STATE,)
    allowed: Distances = FLOAT32
    exact: Callable[[], Values] | None = None
    like: "Case | None" = None
    devices_per_run: int = 1


def trials_of(study: str, **settings: Any) -> list[Trial]:
    """Those that the study plans for a config with these fields."""
    return STUDIES[study].trials(STUDIES[study].config_type(**settings))


def few_digits(stride: int = 1) -> Dataset:
    """100 made-up images in five environments, with every `stride`-th pixel of 28 by 28."""
    few = tinted_digits().take(np.flatnonzero(np.arange(500) % 100 < 20))
    return dataclasses.replace(few, x=few.x[:, ::stride, ::stride])


def _study(study: str, **settings: Any) -> Trials:
    return lambda folder: trials_of(study, **settings)


def _stream(**settings: Any) -> Trials:
    return _study("continual", made_up_digits=True, samples_per_task=64, tasks=2, **settings)


def _game(folder: pathlib.Path) -> list[Trial]:
    sizes = {"hidden": 16, "embedding": 8, "batch_size": 32, "eval_objects": 100}
    return trials_of("games", encoders="gcn", **sizes, **_SHORT)


def _cnn(folder: pathlib.Path, **settings: Any) -> list[Trial]:
    usual = {"data": few_digits(2), "test_envs": "blue", "algorithms": "erm", "draws": 2}
    usual |= {"hidden": (8, 16), "batch_size": 8, "min_rows": 0, **_SHORT}
    return trials_of("domains", **usual | settings)


def _cnn_on_files(folder: pathlib.Path) -> list[Trial]:
    images = few_digits(2).x
    paths = [folder / f"{row}.png" for row in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    files, trials = ImageFiles.of(paths, images.shape[1]), _cnn(folder)
    data = jax.tree.map(lambda x: files if np.shape(x) == images.shape else x, trials[0].data)
    return [dataclasses.replace(trial, data=data) for trial in trials]


def _probes(folder: pathlib.Path) -> list[Trial]:
    settings = {"made_up_digits": True, "backbone": "random", "image_size": 32, **_SHORT}
    # Weights that start at 0 would show the last digits of Adam's correction, 1 - 0.999^t.
    settings |= {"optimiser": "sgd", "learning_rate": 0.05}
    return trials_of("difficulty", test_envs="blue", feature_cache=str(folder), **settings)


CNN = Case("domains, CNN", _cnn, ("total",))
CASES = (
    Case("products", lambda _: [products.trial()], allowed=ONE_PRODUCT, exact=products.exact),
    Case(
        "linear",
        _study(
            "linear", problems="example2s", algorithms="irm_v1", n_samples=500, draws=2, **_SHORT
        ),
        ("validation_error", "test_error"),
    ),
    Case(
        "domains, MLP",
        _study("domains", algorithms="coral", test_envs="reversed", dropout=0.1, draws=2, **_SHORT),
        ("total",),
    ),
    CNN,
    Case(
        "bfloat16",
        functools.partial(_cnn, precision="bfloat16"),
        CNN.scores,
        allowed=BFLOAT16,
        like=CNN,
    ),
    Case("streaming", _cnn_on_files, CNN.scores, like=CNN),
    Case("devices_per_run=2", _cnn, CNN.scores, like=CNN, devices_per_run=2),
    Case("dro", _study("dro", audit="none", **_SHORT), ("test_correct",), ("train_risk",)),
    Case(
        "vision",
        _study(
            "vision",
            **{"models": "cnn_nfm", "variants": "example", "widths": (4,), "hidden": 16},
            **{"images": 32, "validation_images": 8, "test_images": 40, "image_size": 50},
            **{"heads": 2, "head_size": 2, "batch_size": 8, "settling_batches": 0, **_SHORT},
        ),
        ("correct/all",),
    ),
    Case("games", _game, ("test/accuracy",)),
    # Its orbit is run on the host, so the device sees no chaos. The other array is rounding errors.
    Case("continual, GLS", _stream(learners="gls"), ("correct",), (STATE + "totals",)),
    Case("continual, LDA", _stream(learners="random_features", random_features=64), ("correct",)),
    Case("difficulty", _probes, ("correct",)),
)
