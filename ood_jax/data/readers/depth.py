"""Images of more than 8 bits, and the one scale that brings all of a data set's to 8.

Cameras and scanners store 10, 12 or 14 bits in 16, and the file does not say so. The value that is
white, the white level, is therefore found from the largest value of the whole data set. A scale for
each image would erase differences of brightness, which may be the signal.
"""

import functools
import os
import re
import struct
import sys
from collections.abc import Callable, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ood_jax.errors import InputError, require_count

if TYPE_CHECKING:
    from PIL.Image import Image

FULL = 65535
LEVELS = (255, 1023, 4095, 16383, FULL)
_FEW_GREYS = 32
_MIN_SIDE = 5
# The starts of JPEG, GIF, BMP and WebP files, and of PNG and PNM files of at most 8 bits.
_SHALLOW = re.compile(
    rb"\xff\xd8|GIF8|BM|RIFF|\x89PNG.{20}[\x01-\x08]|P[14]|P[2356]\s+\d+\s+\d+\s+255\s", re.DOTALL
)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_BITS_TAG, _PLANES_TAG = 258, 284

File = str | os.PathLike | IO[bytes]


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


def scale_array(x: np.ndarray, stated: int | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Images [N, ...] of whole numbers from 0 to 65,535 as uint8, and the notes on their scale."""
    white, notes = choose_white_level(x.max(axis=tuple(range(1, x.ndim))), stated)
    return to_eight_bits(x, white), notes


def may_be_deep(file: IO[bytes]) -> bool:
    """False if the header shows at most 8 bits. Opening it with Pillow takes far longer."""
    head = file.read(32)
    if head[:4] not in (b"II*\0", b"MM\0*"):
        return not _SHALLOW.match(head)
    order = "<" if head.startswith(b"II") else ">"
    try:
        file.seek(struct.unpack_from(f"{order}I", head, 4)[0])
        (count,) = struct.unpack(f"{order}H", file.read(2))
        for tag, kind, bands, bits in struct.iter_unpack(f"{order}HHI4s", file.read(12 * count)):
            if tag == _BITS_TAG and kind == 3:  # Two bytes a band, which lie elsewhere past two.
                if bands > 2:
                    file.seek(struct.unpack(f"{order}I", bits)[0])
                    bits = file.read(2)
                return struct.unpack_from(f"{order}H", bits)[0] > 8
    except struct.error:
        pass
    return True


def peak(file: File) -> int | None:
    """A 16-bit image's largest value, alpha aside. None for an image whose range is known."""
    from PIL import Image

    with Image.open(file) as image:
        if not is_deep(image):
            return None
        if image.format == "TIFF" and image.tag_v2[_BITS_TAG][0] == 12:  # type: ignore[attr-defined]
            return 4095
        if _is_grey(image):
            return int(np.asarray(image).max())
        if (values := _colour_values(file, lambda opened: None)) is not None:
            return int(values[..., :3].max())
        return int(np.asarray(image)[..., :3].max()) << 8 | 255


def is_deep(image: "Image") -> bool:
    """Whether an image that is open, and not yet loaded, has 16 bits of which it may use fewer."""
    if image.format == "PPM":  # Any other maximum in its header is its white, and Pillow scales it.
        arguments = image.tile[0][3]  # type: ignore[attr-defined]
        return arguments == "I;16B" or (isinstance(arguments, tuple) and FULL in arguments)
    if image.format == "TIFF" and len(image.getbands()) > 1:
        return image.tag_v2[_BITS_TAG][0] == 16  # type: ignore[attr-defined]
    if image.format == "PNG":
        return ";16" in image.tile[0][3]  # type: ignore[attr-defined]
    return image.mode.startswith("I;16")


def eight_bit(
    image: "Image", file: File, white_level: int, prepare: Callable[["Image"], None]
) -> "Image":
    """The image that was just opened from `file`, after `prepare`, with 8 bits a channel.

    Pillow's own conversion would clip deep grey to white, and keeps only the high byte of colour.
    """
    from PIL import Image

    white = white_level if (deep := is_deep(image)) else FULL
    if deep and not _is_grey(image):
        # Pillow would decode noise.
        if _is_planar(image) and image.info.get("compression") == "raw":
            raise ValueError("its 16-bit channels are in separate planes; save it as a PNG")
        if white != FULL:
            return _eight_bit_colour(_colour_values(file, prepare), image.info, white)
    prepare(image)
    if not _is_grey(image):
        return image
    values = np.asarray(image)
    # These two formats have at most 16 bits, whatever mode Pillow opens them in.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        scaled = to_eight_bits(values, white)
    elif image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        scaled = np.rint(values * 255.0).astype(np.uint8)
    else:
        raise ValueError("its pixels have no known range; save it with 8 or 16 bits")
    if "transparency" in image.info:
        scaled[values == image.info["transparency"]] = 255
    return Image.fromarray(scaled)


@functools.lru_cache(maxsize=8)
def _levels(white_level: int) -> np.ndarray:
    """A table, since floats for a whole data set would take eight times its memory."""
    return np.rint(np.minimum(np.arange(FULL + 1) * (255 / white_level), 255)).astype(np.uint8)


def _is_grey(image: "Image") -> bool:
    """Whether it is one channel of more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def _is_planar(image: Any) -> bool:
    return image.format == "TIFF" and image.tag_v2.get(_PLANES_TAG) == 2


def _eight_bit_colour(values: np.ndarray | None, info: dict, white: int) -> "Image":
    from PIL import Image

    if values is None:
        raise ValueError(
            "only 8 of its 16 bits can be read, which would lose its contrast; save it as a PNG"
        )
    scaled = to_eight_bits(values, white)
    if values.shape[-1] == 4 and values[..., 3].max() > white:  # Opacity has all 16 bits.
        scaled[..., 3] = values[..., 3] >> 8
    if "transparency" in info:
        scaled[(values == info["transparency"]).all(axis=-1)] = 255
    return Image.fromarray(scaled)


def _colour_values(file: File, prepare: Callable[["Image"], None]) -> np.ndarray | None:
    """uint16 [H, W, 3 or 4], or None for a layout whose low bytes are out of reach.

    Pillow gives the high bytes. Told that the file has the other byte order, it gives the low ones.
    """
    from PIL import Image

    def decoded(image: Any, raw_mode: str) -> np.ndarray:
        tiles = []
        for tile in image.tile:
            codec, box, offset, arguments = tile
            if codec == "ppm":
                codec, arguments = "raw", raw_mode
            arguments = raw_mode if isinstance(arguments, str) else (raw_mode, *arguments[1:])
            tiles.append(getattr(tile, "_make", tuple)((codec, box, offset, arguments)))
        image.tile = tiles
        prepare(image)
        return np.asarray(image)

    image: Any
    with Image.open(file) as image:
        codec, _, _, arguments = image.tile[0]
        mode = arguments if isinstance(arguments, str) else arguments[0]
        mode = "RGB;16B" if codec == "ppm" else mode
        if mode == "LA;16B":  # Its four bytes fit in the four channels that Pillow gives it.
            return np.ascontiguousarray(decoded(image, "RGBA")).view(">u2")[..., [0, 0, 0, 1]]
        if _is_planar(image) or not re.fullmatch("RGB[AX]?;16[BLN]", mode):
            return None
        high = decoded(image, mode)
    with Image.open(file) as image:
        return high.astype(np.uint16) << 8 | decoded(image, mode[:-1] + _OTHER_BYTE[mode[-1]])
