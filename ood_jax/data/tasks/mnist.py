"""Colored MNIST and Rotated MNIST, made on the host from any greyscale dataset."""

import numpy as np

from ood_jax.data.dataset import Dataset
from ood_jax.errors import InputError, choose, require_count

RECIPES = ("irm", "domainbed")
LABEL_NOISE = 0.25
COLOUR_FLIPS = (0.1, 0.2, 0.9)
ANGLES = (0, 15, 30, 45, 60, 75)


def colored_mnist(
    dataset: Dataset, seed: int, *, recipe: str = "irm", greyscale: bool = False
) -> Dataset:
    """Colored MNIST, from Arjovsky et al. (2019), "Invariant Risk Minimization".

    The label is 1 for the digits below 5, and is flipped with probability 0.25. The colour is that
    noisy label, flipped with the probability that names the environment: "0.1", "0.2" or "0.9".
    The digit is drawn in the channel with the colour's number, and the other channel is zero.

    Args:
        dataset: Greyscale images, uint8 [N, H, W, 1], of digits or of any ten classes.
        seed: Decides the shuffle and both flips.
        recipe: "irm" uses only the training rows. Their first five sixths are shuffled and dealt to
            0.2 and 0.1, and the last sixth is 0.9. It keeps every second pixel: [N, H/2, W/2, 2].
            "domainbed" (Gulrajani and Lopez-Paz, 2021) shuffles all rows and deals them to the
            three environments, at full size: [N, H, W, 2].
        greyscale: Sums the two channels into one. Rows and labels stay those of the same seed.

    Returns:
        Rows in the order of their environments, with no split.
    """
    recipe = choose(recipe, RECIPES, "recipe")
    require_count("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    images = _grey_images(dataset, "Colored MNIST")
    is_low, notes = _low_classes(dataset)
    if recipe == "irm":
        split = np.zeros(len(images)) if dataset.split is None else dataset.split
        training = np.flatnonzero(split == 0)
        _require_rows(len(training), 3, "Colored MNIST", "training images")
        cut = len(training) * 5 // 6
        shuffled = rng.permutation(training[:cut])
        shares = [shuffled[1::2], shuffled[::2], training[cut:]]
        images = images[:, ::2, ::2]
    else:
        _require_rows(len(images), 3, "Colored MNIST", "images")
        shares = _deal(len(images), len(COLOUR_FLIPS), rng)
    rows, env = _stack(shares)
    y = is_low[dataset.y[rows]] ^ (rng.random(len(rows)) < LABEL_NOISE)
    colour = y ^ (rng.random(len(rows)) < np.array(COLOUR_FLIPS)[env])
    x = images[rows, :, :, None]
    if not greyscale:
        x = x * np.stack([~colour, colour], axis=-1)[:, None, None, :]
    names = tuple(map(str, COLOUR_FLIPS))
    notes = (*_inherited_notes(dataset), *notes)
    return Dataset(x, y.astype(np.int32), env, names, ("5-9", "0-4"), notes=notes)


def rotated_mnist(dataset: Dataset, seed: int) -> Dataset:
    """Rotated MNIST (Ghifary et al., 2015), as in DomainBed (Gulrajani and Lopez-Paz, 2021).

    All rows, of every split, are shuffled and dealt to the environments "0", "15", ..., "75". Each
    is turned anticlockwise by that many degrees, with bilinear interpolation and black corners.

    Args:
        dataset: Greyscale images, uint8 [N, H, W, 1].
        seed: Decides the shuffle.

    Returns:
        Images of the same shape in the order of their environments, with no split.
    """
    from PIL import Image  # DomainBed's rotation is Pillow's, so this gives the same pixels.

    require_count("seed", seed, minimum=0)
    images = _grey_images(dataset, "Rotated MNIST")
    _require_rows(len(images), len(ANGLES), "Rotated MNIST", "images")
    rows, env = _stack(_deal(len(images), len(ANGLES), np.random.default_rng(seed)))
    x = images[rows]
    for image, position in zip(x, env, strict=True):
        image[:] = Image.fromarray(image).rotate(ANGLES[position], Image.Resampling.BILINEAR)
    names, notes = tuple(map(str, ANGLES)), _inherited_notes(dataset)
    return Dataset(x[..., None], dataset.y[rows], env, names, dataset.class_names, notes=notes)


def _grey_images(dataset: Dataset, task: str) -> np.ndarray:
    """uint8 [N, H, W]. An image folder gives grey as three equal channels."""
    x = dataset.x
    if x.dtype != np.uint8 or x.ndim != 4:
        raise InputError(f"{task} needs uint8 images, not {x.dtype} inputs of shape {x.shape}.")
    if any((x[..., channel] != x[..., 0]).any() for channel in range(1, x.shape[-1])):
        raise InputError(f"{task} needs greyscale images, and these have {x.shape[-1]} colours.")
    return x[..., 0]


def _low_classes(dataset: Dataset) -> tuple[np.ndarray, tuple[str, ...]]:
    """Whether each class counts as a digit below 5, bool [classes], and a note if that is moot."""
    names = dataset.class_names
    if names is None:
        raise InputError("Colored MNIST needs digits as classes, not regression targets.")
    if set(names) <= set("0123456789"):  # By name, since a missing digit shifts the positions.
        is_low = np.array([int(name) < 5 for name in names])
        if is_low.all() or not is_low.any():
            raise InputError(
                f"Colored MNIST needs digits below 5 and from 5 up, not only {', '.join(names)}."
            )
        return is_low, ()
    if len(names) != 10:
        raise InputError(
            f"Colored MNIST needs the digits 0 to 9, or ten classes. The data has {len(names):,} "
            f"classes, from {names[0]!r} to {names[-1]!r}."
        )
    return np.arange(10) < 5, (f"{', '.join(names[:5])} stand for the digits 0 to 4.",)


def _inherited_notes(dataset: Dataset) -> tuple[str, ...]:
    if len(dataset.env_names) == 1:
        return dataset.notes
    return (*dataset.notes, f"Pooled the data's own {len(dataset.env_names):,} environments.")


def _require_rows(rows: int, minimum: int, task: str, what: str) -> None:
    if rows < minimum:
        raise InputError(f"{task} needs at least {minimum} {what}, and the data has {rows}.")


def _deal(rows: int, hands: int, rng: np.random.Generator) -> list[np.ndarray]:
    shuffled = rng.permutation(rows)
    return [shuffled[hand::hands] for hand in range(hands)]


def _stack(shares: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of all shares, and each row's share."""
    env = np.repeat(np.arange(len(shares), dtype=np.int32), [len(share) for share in shares])
    return np.concatenate(shares), env
