"""Decodes a prepared folder: its columns at once, and its inputs when they are read."""

import contextlib
import functools
import io
import json
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from ood_jax.data import depth, stored
from ood_jax.data.facts import key_of, stamp
from ood_jax.data.names import SPLIT_WORDS
from ood_jax.data.readers.images import deep_files, pixels
from ood_jax.data.readers.tfds.cache import Contents, Encoding
from ood_jax.data.readers.tfds.folders import NOTES_KEY, files_of
from ood_jax.data.readers.tfds.shards import Examples
from ood_jax.errors import InputError, some
from ood_jax.progress import progress_bar

BATCH = 512
MAX_TEXT_BYTES = 200  # Longer text is no label, and would pad every row of its column.


def decode_folder(
    folder: pathlib.Path, size: int, white_level: int | None = None, lazy: bool = False
) -> Contents:
    """The inputs and every single-valued feature, in the order in which they are stored.

    With `lazy`, large inputs are left out, and `Contents.encoding` says how to read them.
    """
    with _blaming(folder):
        contents = _survey(folder, size, white_level)
    encoding: Any = contents.encoding
    if lazy and stored.is_large(math.prod(encoding.shape) * np.dtype(encoding.dtype).itemsize):
        return contents
    contents = with_inputs(contents, folder, white_level)
    return contents._replace(x=np.asarray(contents.x), encoding=None)


def with_inputs(contents: Contents, folder: pathlib.Path, white_level: int | None) -> Contents:
    """Contents that have an `encoding`, with their inputs on disk."""
    with _blaming(folder):
        x: Any = _Inputs(folder, contents)
    notes, is_tensor = [*contents.notes], _is_numeric(x.feature)
    if x.dtype == np.uint16:
        x, scale_notes = depth.scale_array(x, white_level)
        notes[:0] = scale_notes
    if is_tensor and x.dtype == np.uint8 and x.ndim == 4:
        x = pixels.channels_last(x, notes)
    return contents._replace(x=x, notes=tuple(notes))


class _Inputs(stored.Blockwise):
    def __init__(self, folder: pathlib.Path, contents: Contents) -> None:
        self._folder, self._files = folder, files_of(folder)
        self._stamp = stamp(self._files)
        encoding: Any = contents.encoding
        self._encoding = encoding
        self._resized = contents.resized
        super().__init__(self._encoding.shape, self._encoding.dtype)
        builder = tfds.builder_from_directory(folder)
        self.feature = dict(_leaves(builder.info.features))[self._encoding.key]
        self._examples = Examples(builder, contents.split_sizes)

    def key(self) -> str:
        self._require_unchanged()
        settings = json.dumps([self._encoding, self._resized])
        return key_of(self._stamp, settings, Examples, pixels.decoder_digest(__name__))

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        key, white = self._encoding.key, self._encoding.white_level
        read = functools.partial(_input, feature=self.feature, resized=self._resized, white=white)
        x, failures = np.empty((len(positions), *self.shape[1:]), self.dtype), []
        with _blaming(self._folder):
            for start in range(0, len(positions), BATCH):
                rows = positions[start : start + BATCH]
                inputs = [_values(example[key]) for example in self._examples[rows]]
                failed = pixels.fill(x[start:], inputs, read, lambda _: None)
                failures += [f"{key} in row {rows[at]}: {why}" for at, why in failed.items()]
            if failures:
                raise ValueError(some(failures))
        self._require_unchanged()
        return x

    def _require_unchanged(self) -> None:
        if stamp(self._files) != self._stamp:
            raise InputError(f"{self._folder} {stored.CHANGED}")


@contextlib.contextmanager
def _blaming(folder: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # TFDS, protobuf and array_record each have their own kinds.
        raise InputError(
            f"{folder} is damaged or incomplete ({error}). Delete it and prepare it again."
        ) from error


def _survey(folder: pathlib.Path, size: int, white_level: int | None) -> Contents:
    """All but the inputs, from one pass that decodes only 16-bit images."""
    builder = tfds.builder_from_directory(folder)
    info = builder.info
    features = dict(_leaves(info.features))
    supervised = info.supervised_keys or ()
    key, label = [name if isinstance(name, str) else None for name in (*supervised, None, None)][:2]
    key = _input_key(features, key, folder)
    split_sizes, notes = _choose_splits(info)
    examples, feature = Examples(builder, split_sizes), features[key]

    values: dict[str, list] = {name: [] for name in features if _is_column(features[name])}
    peaks: list[int] = []
    sizes: set[tuple[int, int]] = set()
    with progress_bar(f"Listing {info.name}", len(examples), "rows", shown=True) as bar:
        for start in range(0, len(examples), BATCH):
            batch = examples[np.arange(start, min(start + BATCH, len(examples)))]
            if isinstance(feature, tfds.features.Image):
                files = [io.BytesIO(_values(example[key])[0]) for example in batch]
                if None in feature.shape[:2] and len(sizes) < 2:
                    sizes |= {Image.open(io.BytesIO(file.getvalue())).size for file in files}
                peaks += pixels.peaks([*filter(deep_files.may_be_deep, files)], lambda _: None)
            for name, column in values.items():
                column.extend(_scalar(example[name], features[name]) for example in batch)
            bar.update(len(batch))
    resized = size if len(sizes) > 1 else None
    shape, dtype = _layout(feature, len(examples), {(size, size)} if resized else sizes)
    white, scale_notes = depth.choose_white_level(peaks, white_level)
    notes += scale_notes if dtype != "uint16" else ()

    columns = {name: np.array(column) for name, column in values.items() if None not in column}
    class_names = {
        name: list(features[name].names)
        for name in columns
        if isinstance(features[name], tfds.features.ClassLabel) and features[name].num_classes
    }
    if resized:
        notes.append(f"The images differ in size, and were resized to {size} by {size}.")
    if not info.as_proto.disable_shuffling:
        notes.append("Rows are in the order into which TFDS shuffled them, not the original one.")
    if (metadata := folder / "metadata.json").is_file():
        notes += json.loads(metadata.read_text()).get(NOTES_KEY, [])
    fields = columns, class_names, split_sizes, label, resized, tuple(notes)
    return Contents(np.zeros(0), *fields, Encoding(key, shape, dtype, white))


def _leaves(feature: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(feature, tfds.features.FeaturesDict):
        for key in sorted(feature.keys()):
            yield from _leaves(feature[key], f"{name}/{key}" if name else key)
    else:
        yield name, feature


def _is_column(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Tensor) and feature.shape == ()


def _is_numeric(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Tensor) and np.dtype(feature.np_dtype).kind in "biuf"


def _input_key(features: dict[str, Any], supervised: str | None, folder: pathlib.Path) -> str:
    images, arrays = [], []
    for name, feature in features.items():
        if isinstance(feature, tfds.features.Image):
            if len(feature.shape) == 3 and feature.np_dtype != np.float32:
                images.append(name)
        elif _is_numeric(feature) and feature.shape and None not in feature.shape:
            arrays.append(name)
    if supervised is None:
        usable = ["image"] if "image" in images + arrays else images or arrays
    else:
        usable = [name for name in images + arrays if name == supervised]
    if len(usable) != 1:
        raise InputError(
            f"The input of {folder} is not one image or one array of fixed shape. Save the "
            f"features that you need as a table or an .npz file. It has: {', '.join(features)}."
        )
    return usable[0]


def _choose_splits(info: Any) -> tuple[dict[str, int], list[str]]:
    """Other splits than the usual three often repeat their rows, or have no labels."""
    names = sorted(name for name, split in info.splits.items() if split.num_examples)
    if not names:
        raise ValueError("it has no rows")
    usual = [name for name in names if name.casefold() in SPLIT_WORDS]
    notes = []
    if any(SPLIT_WORDS[name.casefold()] == 0 for name in usual):
        if others := [name for name in names if name not in usual]:
            notes.append(f"Left out the splits {', '.join(others)}.")
        names = sorted(usual, key=lambda name: SPLIT_WORDS[name.casefold()])
    return {name: info.splits[name].num_examples for name in names}, notes


def _layout(feature: Any, rows: int, sizes: set[tuple[int, int]]) -> tuple[tuple[int, ...], str]:
    """The inputs' shape and type. `sizes` has the width and height, if the feature does not."""
    if not isinstance(feature, tfds.features.Image):
        shape, dtype = (rows, *feature.shape), np.dtype(feature.np_dtype)
        are_pixels = dtype == np.uint8 or depth.are_deep_images(dtype, shape)
        return shape, dtype.name if are_pixels else "float32"
    height, width = min(sizes)[::-1] if sizes else feature.shape[:2]
    return (rows, height, width, 1 if feature.shape[2] == 1 else 3), "uint8"


def _values(entry: Any) -> Any:
    kind = entry.WhichOneof("kind")
    return getattr(entry, kind).value if kind else ()


def _input(values: Any, feature: Any, resized: int | None, white: int) -> np.ndarray:
    if isinstance(feature, tfds.features.Image):
        # TFDS ignores EXIF rotation, and published numbers come from what it gives.
        grey = feature.shape[-1] == 1
        return pixels.decode(
            io.BytesIO(values[0]), resized, grey=grey, upright=False, white_level=white
        )
    if isinstance(values[0], bytes):
        return feature.decode_example_np(values[0])
    return np.array(values).reshape(feature.shape)


def _scalar(entry: Any, feature: Any) -> int | float | str | None:
    """None if the row has no usable value, which leaves the feature out."""
    values = _values(entry)
    if len(values) != 1:
        return None
    if not isinstance(value := values[0], bytes):
        return value
    if _is_numeric(feature):
        return np.asarray(feature.decode_example_np(value)).item()
    return value.decode(errors="backslashreplace") if len(value) <= MAX_TEXT_BYTES else None
