"""From encoded images to one uint8 array."""

import base64
import contextlib
import functools
import importlib.metadata
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ood_jax.data import depth, stored
from ood_jax.data.readers.images import deep_files
from ood_jax.digests import source_digest
from ood_jax.host_memory import usable_cores

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_THREADS = 8  # Pillow parses headers in Python, so more threads only wait for each other.
ROWS_PER_TASK = 8
SLOW_ROW_SECONDS = 1e-3  # Quicker rows are mostly Python, which threads slow down.
MAX_CHANNELS = 4
_MOST_ELONGATED = 32


class Framing(NamedTuple):
    """How an image becomes a square. By default it is squashed by bilinear resizing.

    Attributes:
        resample: The filter, by its number in Pillow: 2 is bilinear, and 3 bicubic.
        zoom: It is resized to this many times the square's side, and the centre is kept.
        keeps_shape: Whether that is the length of its shorter side, and not of both.
    """

    resample: int = 2
    zoom: float = 1.0
    keeps_shape: bool = False

    def square(self, image: "Image", size: int, crop: tuple[float, float] = (1.0, 1.0)) -> "Image":
        """With this side, from the central share `crop` of the height and of the width."""
        high, wide = image.height * crop[0], image.width * crop[1]
        sides = [short := round(size * self.zoom)] * 2
        if self.keeps_shape:
            # The ends of a strip are cut off anyway, and enlarged they could fill the memory.
            high, wide = (min(side, _MOST_ELONGATED * min(high, wide)) for side in (high, wide))
            crop = high / image.height, wide / image.width
            sides = [max(int(short * side / min(high, wide)), short) for side in (wide, high)]
        top, left = image.height * (1 - crop[0]) / 2, image.width * (1 - crop[1]) / 2
        box = left, top, image.width - left, image.height - top
        image = image.resize((sides[0], sides[1]), self.resample, box)
        left, top = ((side - size) // 2 for side in sides)
        return image.crop((left, top, left + size, top + size))


SQUASHED = Framing()


def decode(
    file: os.PathLike | IO[bytes],
    size: int | None,
    *,
    grey: bool = False,
    upright: bool = True,
    crop: tuple[float, float] = (1.0, 1.0),
    white_level: int = depth.FULL,
    framing: Framing = SQUASHED,
) -> np.ndarray:
    """One image as uint8 [size, size, 3], or with one channel if `grey`.

    It becomes a square by `framing`, with antialiasing, or keeps its height and width if `size` is
    None. `upright` applies its EXIF rotation. `crop` is the share of the height and of the width
    that is resized, about the centre. `white_level` is white in a 16-bit image.
    """
    from PIL import Image, ImageOps

    def prepare(opened: "Image.Image") -> None:
        if size is not None:
            # A large JPEG decodes faster at a fraction of its size. The margin keeps it sharp.
            opened.draft(None, (2 * size, 2 * size))
        opened.load()
        if upright:
            ImageOps.exif_transpose(opened, in_place=True)

    with Image.open(file) as opened:
        image = deep_files.eight_bit(opened, file, white_level, prepare)
        image = _opaque(image).convert("L" if grey else "RGB")
    if size is not None:
        image = framing.square(image, size, crop)
    return np.asarray(image).reshape(image.height, image.width, -1)


@functools.cache
def decoder_digest(caller: str) -> str:
    """Changes with Pillow, with the code that decodes images, and with the module that calls it."""
    code = source_digest(caller, __name__, deep_files.__name__, depth.__name__)
    return f"{code} {importlib.metadata.version('pillow')}"


def peaks(files: Sequence[deep_files.File], advance: Callable[[int], object]) -> list[int]:
    """The largest value of each 16-bit image. A broken file is left for `decode` to report."""

    def read(file: deep_files.File) -> np.ndarray:
        return np.array(-1 if (peak := deep_files.peak(file)) is None else peak)

    found = np.full(len(files), -1)
    fill(found, files, read, advance)
    return found[found >= 0].tolist()


def to_base64(image: np.ndarray, kind: str, **options: int) -> str:
    """uint8 [H, W] or [H, W, 3] as a png or jpeg in text, which a workdir's JSON can hold."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image).save(file, kind, **options)
    return base64.b64encode(file.getvalue()).decode()


def from_base64(text: str) -> np.ndarray:
    """The image that `to_base64` wrote."""
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))


def fill(
    out: np.ndarray,
    sources: Sequence,
    read: Callable[..., np.ndarray | np.generic],
    advance: Callable[[int], object],
) -> dict[int, str]:
    """Sets `out[i] = read(sources[i])`, in Grain's threads if slow. Returns why any rows failed."""

    def work(start: int) -> dict[int, str]:
        failed = {}
        for row in range(start, min(start + ROWS_PER_TASK, len(sources))):
            try:
                pixels = read(sources[row])
            except Exception as error:  # Each of Pillow's decoders has its own kinds.
                failed[row] = _reason(error)
                continue
            if pixels.shape == out.shape[1:]:
                out[row] = pixels
            else:
                failed[row] = f"its shape is {pixels.shape}, not {out.shape[1:]}"
        return failed

    failures: dict[int, str] = {}
    starts = range(0, len(sources), ROWS_PER_TASK)
    for start, failed in zip(starts, _map_in_threads_once_slow(work, starts), strict=True):
        failures |= failed
        advance(min(ROWS_PER_TASK, len(sources) - start))
    return failures


def channels_last(x: Any, notes: list[str]) -> Any:
    """[N, H, W, C] from that or [N, C, H, W]. Adds a note unless it plainly was so already."""
    _, first, middle, last = x.shape
    if (first <= MAX_CHANNELS) != (last <= MAX_CHANNELS):
        channels_first = first <= MAX_CHANNELS
    else:  # Tiny or multispectral images: two equal sides are the height and width.
        channels_first = middle == last != first
        if not channels_first and first != middle:
            notes.append(f"Took the images' shape {x.shape[1:]} as height, width and channels.")
    if not channels_first:
        return x
    notes.append(f"Took the images' shape {x.shape[1:]} as channels, height and width.")
    return stored.mapped(x, _transposed)


def _transposed(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def _map_in_threads_once_slow(
    work: Callable[[int], dict[int, str]], starts: range
) -> Iterator[dict[int, str]]:
    slow_in_a_row = done = 0
    while done < len(starts) and slow_in_a_row < 3:  # One or two may be imports, or a busy core.
        began = time.perf_counter()
        yield work(starts[done])
        is_slow = time.perf_counter() - began > SLOW_ROW_SECONDS * ROWS_PER_TASK
        slow_in_a_row, done = slow_in_a_row + 1 if is_slow else 0, done + 1
    if rest := starts[done:]:
        import grain

        threads = min(usable_cores(), MAX_THREADS)
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=4 * threads)
        tasks = grain.MapDataset.range(rest.start, rest.stop, rest.step).map(work)
        with contextlib.closing(iter(tasks.to_iter_dataset(options))) as results:
            yield from results


def _opaque(image: "Image") -> "Image":
    from PIL import Image

    has_alpha = image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
    if not (has_alpha or (image.palette and image.palette.mode == "RGBA")):
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _reason(error: Exception) -> str:
    from PIL import UnidentifiedImageError

    if isinstance(error, UnidentifiedImageError):
        return "not an image"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
