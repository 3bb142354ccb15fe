"""Each stage's features of many images or texts, computed a batch at a time and kept on disk."""

import dataclasses
import functools
import hashlib
import itertools
import math
import os
import pathlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ood_jax import cpu
from ood_jax.data import depth
from ood_jax.data.readers.images import pixels
from ood_jax.data.readers.images.sources import GaussianBlobs, ImageArray, ImageFiles, log_notes
from ood_jax.data.stored import Stored, allocate
from ood_jax.digests import array_bytes, program_digest, trace_afresh
from ood_jax.errors import InputError, require_count
from ood_jax.files import cache_home
from ood_jax.nets import Transformer
from ood_jax.on_disk import Derived
from ood_jax.pretrained.backbone import Backbone
from ood_jax.pretrained.store import Store
from ood_jax.pretrained.tokens import TokenRows
from ood_jax.progress import progress_bar

MIN_SIZE, MAX_SIZE = 32, 1024
# A kill loses at most this much.
_PART_ROWS, _PART_SECONDS = 1024, 30
# Of a device's batch. A CPU is fastest on what stays in its caches.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 4 * 224**2, 64 * 224**2
_CPU_BLOCKS = 4  # For `Backbone.blocks`.

Images = ImageFiles | ImageArray | GaussianBlobs
Source = Images | TokenRows


@dataclasses.dataclass(frozen=True)
class Features:
    """The features of N images or texts, on disk.

    Attributes:
        rows: The number of images or texts N.
        widths: How many features each stage has.
        computed: How many rows the cache lacked.
        truncated: How many texts were cut to the tokenizer's `max_tokens`.
    """

    rows: int
    widths: tuple[int, ...]
    computed: int
    _store: Store = dataclasses.field(repr=False)
    truncated: int = 0

    def read(
        self, stages: int | Iterable[int] = -1, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Reads some of the features into memory.

        Args:
            stages: One stage or several, counting from 0. By default it is the last stage.
            rows: The positions of M rows, or a slice. By default it reads all rows.

        Returns:
            The chosen stages' features side by side, as float32 [M, D].
        """
        chosen, images = _chosen(stages, self.widths), np.arange(self.rows)[rows]
        stops = np.cumsum([self.widths[stage] for stage in chosen])
        out = allocate((len(images), int(stops[-1])), "Use fewer rows.", np.float32)
        for stage, stop in zip(chosen, stops, strict=True):
            self._store.read(stage, images, out[:, stop - self.widths[stage] : stop])
        return out


def extract_features(
    backbone: Backbone,
    images: Source | Stored | np.ndarray | Sequence[str | os.PathLike],
    *,
    image_size: int | None = None,
    white_level: int | None = None,
    cache: str | os.PathLike | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> Features:
    """`backbone.features` of every image or text that the cache lacks, on all local devices.

    Args:
        backbone: From `load_backbone`.
        images: Paths, an `ImageFiles`, or uint8 [N, H, W, C], which may be memory-mapped or
            from a lazy reader. An array of uint16 is first scaled to uint8 in memory. For a
            backbone that reads text, the texts, which are packed into rows by their length.
        image_size: The side that images get, by the backbone's `framing`. By default it is an
            `ImageFiles`' own, or else the backbone's.
        white_level: The value that is white in 16-bit images, as in `ImageFiles`.
        cache: A folder; by default, ood_jax/features under XDG_CACHE_HOME or ~/.cache. Features
            that were not used lately are deleted to keep it within `$OOD_JAX_CACHE_GB`, or 20 GB.
        batch_size: The images, or the rows of packed texts, of a device in each call. By default
            it is what suits the device.
        progress: Whether to show a bar on standard error.

    Returns:
        A handle on the cached features, whose `read` gives them in the order of `images`.
    """
    source = _source(backbone, images, image_size, white_level, progress)
    program = _program(backbone, source)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    fingerprints = (
        source.fingerprints(progress) if isinstance(source, ImageFiles) else source.fingerprints()
    )
    folder = pathlib.Path(cache).expanduser() if cache else cache_home("features")
    store = Store(folder / _model_id(backbone, program), fingerprints)
    missing = store.missing()
    if len(missing):
        store.make_folder()
        unit = "texts" if backbone.reads_text else "images"
        with progress_bar("Extracting", len(missing), unit, progress) as bar:
            batches = _batches(program, backbone, source, missing, batch_size)
            if isinstance(source, ImageFiles):
                batches = _unchanged(batches, source, fingerprints)
            _keep(store, batches, bar.update)
    store.trim_cache()
    truncated = source.truncated if isinstance(source, TokenRows) else 0
    return Features(len(source), backbone.network.widths, len(missing), store, truncated)


def text_features(backbone: Backbone, source: TokenRows) -> np.ndarray:
    """The last stage's features, [N, D], of which nothing is kept on disk."""
    out = np.zeros((len(source), backbone.network.widths[-1]), np.float32)
    program, every = _program(backbone, source), np.arange(len(source))
    for positions, stages in _batches(program, backbone, source, every, None):
        out[positions] = stages[-1]
    return out


def lazy_features(
    backbone: Backbone,
    images: Any,
    stages: int | Iterable[int],
    image_size: int | None,
    cache: str | os.PathLike | None,
) -> Derived:
    """These stages of `extract_features` as an array [N, D], which is extracted when it is needed.

    A run's id has the inputs, the weights and the network's program in place of its values.
    """
    source, widths = _source(backbone, images, image_size, None), backbone.network.widths
    chosen, program = _chosen(stages, widths), _program(backbone, source)

    def prepare() -> Callable[[Any], np.ndarray]:
        return functools.partial(extract_features(backbone, source, cache=cache).read, chosen)

    given: Any = source.ids if isinstance(source, TokenRows) else source
    settings: tuple[Any, ...] = program, chosen, len(source)
    if isinstance(given, ImageArray):
        settings += () if given.framing == pixels.SQUASHED else (given.framing,)
        given = given.images
    if isinstance(given, GaussianBlobs):  # Their seeds are their positions.
        given = given.read(np.arange(1))
    shape = len(source), sum(widths[stage] for stage in chosen)
    inputs = [given, *map(np.asarray, jax.tree.leaves(backbone.variables))]
    return Derived(shape, prepare, inputs, settings)


def images_at_once(area: int) -> int:
    """How many images of so many pixels a device is fastest on."""
    on_cpu = jax.local_devices()[0].platform == "cpu"
    count = max((_CPU_PIXELS if on_cpu else _ACCELERATOR_PIXELS) // area, 1)
    return count - count % _CPU_BLOCKS or count


def _source(
    backbone: Backbone,
    given: Any,
    image_size: int | None,
    white_level: int | None,
    progress: bool = True,
) -> Source:
    if backbone.reads_text:
        if isinstance(given, TokenRows):
            return given
        if backbone.tokenizer is None or isinstance(given, Images):
            raise InputError("A backbone for text needs its tokenizer, and a list of texts.")
        return TokenRows(*backbone.tokenizer.encode(given, progress))
    size = (
        backbone.image_size if image_size is None and not isinstance(given, Images) else image_size
    )
    images = _images(given, size, white_level)
    if isinstance(images, GaussianBlobs) or images.framing == backbone.framing:
        return images
    return dataclasses.replace(images, framing=backbone.framing)


def _images(images: object, image_size: Any, white_level: int | None) -> Images:
    depth.require_white_level(white_level)
    if isinstance(images, ImageFiles) and white_level is not None:
        images = dataclasses.replace(images, white_level=white_level)
    if isinstance(images, Images):
        return images if image_size is None else dataclasses.replace(images, image_size=image_size)
    if isinstance(images, np.ndarray | jax.Array | Stored) and images.dtype.kind not in "OU":
        array = images if isinstance(images, Stored) else np.asarray(images)
        if array.size and depth.are_deep_images(array.dtype, array.shape):
            array, notes = depth.scale_array(array, white_level)
            log_notes(notes)
        return ImageArray(array, image_size)
    files = ImageFiles.of(images, image_size, white_level=white_level)
    log_notes(files.notes)
    return files


def _chosen(stages: int | Iterable[int], widths: tuple[int, ...]) -> list[int]:
    given = stages if isinstance(stages, Iterable) else [stages]
    return [range(len(widths))[stage] for stage in given]


def _program(backbone: Backbone, source: Source) -> str:
    """A hash of the network's operations on one such image, or on a short text."""
    backbone = backbone.replace(tokenizer=None, blocks=1)
    if isinstance(source, TokenRows):
        if (longest := source.lengths.max(initial=0)) > (most := backbone.network.positions):
            raise InputError(f"This backbone takes {most:,} tokens at most, not {longest:,}.")
        ids = jax.ShapeDtypeStruct((1, 1), np.int32)
        return program_digest(trace_afresh(_features, backbone, {"ids": ids, "lengths": ids}))
    if not MIN_SIZE <= (side := source.image_size) <= MAX_SIZE:
        raise InputError(
            f"A backbone needs an image_size from {MIN_SIZE} to {MAX_SIZE:,}, not {side}."
        )
    image = jax.ShapeDtypeStruct((1, *source.shape[1:]), source.dtype)
    return program_digest(trace_afresh(_features, backbone, image))


def _model_id(backbone: Backbone, program: str) -> str:
    """A hash of what turns a row into features: any decoding, the program and the weights."""
    decoder = "" if backbone.reads_text else pixels.decoder_digest(ImageFiles.__module__)
    checksum = hashlib.sha256(f"{program} {decoder}".encode())
    for leaf in jax.tree.leaves(backbone.variables):
        checksum.update(array_bytes(leaf))
    return checksum.hexdigest()[:20]


Batch = tuple[np.ndarray, list[np.ndarray]]


def _batches(
    program: str, backbone: Backbone, source: Source, positions: np.ndarray, per_device: int | None
) -> Iterator[Batch]:
    """Positions and their features. A batch is decoded while the devices work on the last."""
    mesh, blocks = _mesh(), 1
    by_row, everywhere = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["images"], []))
    if isinstance(source, TokenRows):
        inputs = source.batches(
            cast(Transformer, backbone.network), positions, mesh.size, per_device
        )
    else:
        size = per_device or images_at_once(source.image_size**2)
        inputs = _image_batches(source, positions, size * mesh.size)
        if mesh.devices.flat[0].platform == "cpu":
            blocks = math.gcd(size, _CPU_BLOCKS)
    placed = jax.device_put(backbone.replace(tokenizer=None, blocks=blocks), everywhere)
    compute = _jitted(program, blocks)
    started = ((*where, compute(placed, jax.device_put(x, by_row))) for *where, x in inputs)
    ahead: Iterable[Any] = itertools.chain(started, [None])
    for (rows, places, stages), _ in itertools.pairwise(ahead):
        yield rows, [np.asarray(stage)[places] for stage in stages]


def _image_batches(source: Images, positions: np.ndarray, size: int) -> Iterator[tuple[Any, ...]]:
    """As `TokenRows.batches`."""
    for start in range(0, len(positions), size):
        chosen = positions[start : start + size]
        images = np.zeros((size, *source.shape[1:]), source.dtype)
        images[: len(chosen)] = source.read(chosen)
        yield chosen, np.arange(len(chosen)), images


def _unchanged(
    batches: Iterator[Batch], files: ImageFiles, fingerprints: np.ndarray
) -> Iterator[Batch]:
    """Stops at a file that changed since it was hashed, whose features would get the old hash."""
    for positions, stages in batches:
        changed = positions[files[positions].fingerprints() != fingerprints[positions]]
        if len(changed):
            raise InputError(f"{files.paths[changed[0]]} changed while it was read. Run again.")
        yield positions, stages


@functools.lru_cache(maxsize=8)
def _jitted(program: str, blocks: int) -> Callable[..., list[jax.Array]]:
    """One function for each program's hash, so that JAX reuses no trace of other code."""
    by_image = PartitionSpec("images")
    specs: Any = {
        "in_specs": (PartitionSpec(), by_image),
        "out_specs": by_image,
        "check_vma": False,
    }
    return cpu.jit(jax.shard_map(lambda *given: _features(*given), mesh=_mesh(), **specs), blocks)


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("images",))


def _features(backbone: Backbone, x: Any) -> list[jax.Array]:
    # A cache serves every device, so an accelerator must not round its products.
    with jax.default_matmul_precision("highest"):
        return backbone.features(x)


def _keep(store: Store, batches: Iterator[Batch], advance: Callable[[int], object]) -> None:
    """Writes the batches in parts, and what there is of the last when anything goes wrong."""
    held: list[Batch] = []
    rows, began = 0, time.monotonic()

    def write() -> None:
        positions, stages = zip(*held, strict=True)
        held.clear()
        store.add(np.concatenate(positions), [*map(np.concatenate, zip(*stages, strict=True))])

    try:
        for batch in batches:
            held.append(batch)
            rows += len(batch[0])
            advance(len(batch[0]))
            if rows >= _PART_ROWS or time.monotonic() - began > _PART_SECONDS:
                write()
                rows, began = 0, time.monotonic()
    finally:
        if held:
            write()
