"""Images of more than 8 bits, and the one scale that brings all of a data set's to 8.

Cameras and scanners store 10, 12 or 14 bits in 16, and the file does not say so. The value that is
white, the white level, is therefore found from the largest value of the whole data set. A scale for
each image would erase differences of brightness, which may be the signal.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ood_jax.data import stored
from ood_jax.errors import InputError, require_count

FULL = 65535
LEVELS = (255, 1023, 4095, 16383, FULL)
_FEW_GREYS = 32
_MIN_SIDE = 5


def require_white_level(white_level: int | None) -> None:
    """Refuses what is no white level, such as a number of bits."""
    if white_level is not None:
        try:
            require_count("white_level", white_level, LEVELS[0], FULL)
        except InputError as error:
            raise InputError(
                f"{error} It is the value that is white, such as 4095 for 12 bits."
            ) from None


def choose_white_level(
    peaks: Sequence[int] | np.ndarray, stated: int | None
) -> tuple[int, tuple[str, ...]]:
    """The white level and its notes, for 16-bit images that each have one of these largest values.

    >>> choose_white_level([700, 1020], None)[0], choose_white_level([], None)
    (1023, (65535, ()))
    """
    if not len(peaks):
        unused = ("No image is stored in 16 bits, so white_level changes nothing.",)
        return stated or FULL, unused if stated else ()
    top, usual = int(np.max(peaks)), int(np.median(peaks))
    white = stated or next(level for level in LEVELS if level >= top)
    note = f"The 16-bit images share one scale, from 0 for black to {white:,} for white"
    if not stated:
        note += (
            f", since their values fit in {white.bit_length()} bits. Set white_level for another."
        )
    elif top > white:
        note += f", as white_level says. They hold values up to {top:,}, which became white too."
    else:
        note += ", as white_level says."
    if (greys := round(usual * 255 / white) + 1) > _FEW_GREYS or white == LEVELS[0]:
        return white, (note,)
    dim = (
        f"A typical 16-bit image reaches only {usual:,}, so it keeps at most {greys} of 256 grey "
        f"levels, while the brightest reaches {top:,}. If higher values are stray pixels, set "
        "white_level to the largest that matters."
    )
    return white, (note, dim)


def to_eight_bits(values: np.ndarray, white_level: int) -> np.ndarray:
    """Whole numbers from 0 to 65,535 as uint8: round(255 min(value / white_level, 1))."""
    return _levels(white_level)[values]


def are_deep_images(dtype: Any, shape: Sequence[int]) -> bool:
    """Whether an array of this type and shape [N, ...] is taken for 16-bit images."""
    is_uint16 = np.dtype(dtype).newbyteorder("=") == np.uint16
    return is_uint16 and (len(shape) == 4 or (len(shape) == 3 and min(shape[1:]) >= _MIN_SIDE))


def white_level_of(x: Any, stated: int | None) -> tuple[int, tuple[str, ...]]:
    """`choose_white_level` for images [N, ...] of whole numbers from 0 to 65,535."""
    return choose_white_level(np.concatenate(stored.scan(x, _peaks)), stated)


def scale_array(x: Any, stated: int | None) -> tuple[Any, tuple[str, ...]]:
    """Images [N, ...] of whole numbers from 0 to 65,535 as uint8, and the notes on their scale."""
    white, notes = white_level_of(x, stated)
    return stored.mapped(x, to_eight_bits, white), notes


def _peaks(x: np.ndarray) -> list[int]:
    return x.max(axis=tuple(range(1, x.ndim))).tolist()


@functools.lru_cache(maxsize=8)
def _levels(white_level: int) -> np.ndarray:
    """A table, since floats for a whole data set would take eight times its memory."""
    return np.rint(np.minimum(np.arange(FULL + 1) * (255 / white_level), 255)).astype(np.uint8)
