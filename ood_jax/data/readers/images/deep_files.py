"""Image files of more than 8 bits a channel, which Pillow alone would clip or truncate."""

import os
import re
import struct
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.depth import FULL, to_eight_bits

if TYPE_CHECKING:
    from PIL.Image import Image

# The starts of JPEG, GIF, BMP and WebP files, and of PNG and PNM files of at most 8 bits.
_SHALLOW = re.compile(
    rb"\xff\xd8|GIF8|BM|RIFF|\x89PNG.{20}[\x01-\x08]|P[14]|P[2356]\s+\d+\s+\d+\s+255\s", re.DOTALL
)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_BITS_TAG, _PLANES_TAG = 258, 284

File = str | os.PathLike | IO[bytes]


def may_be_deep(file: IO[bytes]) -> bool:
    """False if the header shows at most 8 bits. Opening it with Pillow takes far longer."""
    head = file.read(32)
    if head[:4] not in (b"II*\0", b"MM\0*"):
        return bool(head) and not _SHALLOW.match(head)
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
