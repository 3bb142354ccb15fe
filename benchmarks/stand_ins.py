"""Made-up data with the sizes of the benchmarks' real files. Each function returns its path."""

import pathlib

import numpy as np
import pandas as pd
from PIL import Image


def adult(folder: pathlib.Path) -> pathlib.Path:
    """48,842 rows of six numbers and six categories, in groups as unequal as Adult's."""
    rng, rows = np.random.default_rng(0), 48_842
    numbers = rng.normal(size=(rows, 6)).round(3)
    table = pd.DataFrame(numbers).add_prefix("number")
    for index, levels in enumerate((9, 16, 7, 15, 6, 42)):
        table[f"category{index}"] = [f"level{level}" for level in rng.integers(levels, size=rows)]
    race = rng.choice(5, rows, p=[0.85, 0.1, 0.03, 0.01, 0.01])
    table["race"] = np.array(["White", "Black", "Asian", "Native", "Other"])[race]
    table["sex"] = rng.choice(["Male", "Female"], rows, p=[0.67, 0.33])
    score = numbers[:, 0] + 0.3 * race * numbers[:, 1] + rng.logistic(size=rows)
    table["income"] = np.where(score > 1, "high", "low")
    table.to_csv(path := folder / "adult.csv", index=False)
    return path


def mnist(folder: pathlib.Path) -> pathlib.Path:
    """70,000 images of noise."""
    images = np.random.default_rng(0).integers(0, 256, (70_000, 28, 28), np.uint8)
    labels = np.arange(len(images)) % 10
    np.savez(
        path := folder / "mnist.npz",
        train_images=images[:60_000],
        train_labels=labels[:60_000],
        test_images=images[60_000:],
        test_labels=labels[60_000:],
    )
    return path


def photos(folder: pathlib.Path) -> pathlib.Path:
    """96 JPEG files of smooth noise."""
    (path := folder / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(96, 32, 32, 3))):
        Image.fromarray(pixels.astype(np.uint8)).resize((256, 256)).save(path / f"noise{index}.jpg")
    return path


def texts(folder: pathlib.Path) -> pathlib.Path:
    """Sentences of common words, about as long as product reviews."""
    rng, words = (
        np.random.default_rng(0),
        ["the", "book", "was", "not", "very", "good", "at", "all"],
    )
    lengths = 1 + rng.lognormal(4.6, 0.9, 1000).astype(int)
    lines = (" ".join(rng.choice(words, length)) for length in lengths)
    (path := folder / "texts.csv").write_text("\n".join(["text", *lines]))
    return path
