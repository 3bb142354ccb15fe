"""Decodes a prepared folder, in array_record or tfrecord format."""

import functools
import io
import itertools
import json
import pathlib
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2

from ood_jax.data import depth
from ood_jax.data.names import SPLIT_WORDS
from ood_jax.data.readers.images import deep_files, pixels
from ood_jax.data.readers.tfds.cache import Contents
from ood_jax.data.readers.tfds.folders import NOTES_KEY
from ood_jax.errors import InputError
from ood_jax.progress import progress_bar

BATCH = 512
MAX_TEXT_BYTES = 200  # Longer text is no label, and would pad every row of its column.


def decode_folder(folder: pathlib.Path, size: int, white_level: int | None = None) -> Contents:
    """The inputs and every single-valued feature, in the order in which they are stored."""
    try:
        return _decode(folder, size, white_level)
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # TFDS, protobuf and array_record each have their own kinds.
        raise InputError(
            f"{folder} is damaged or incomplete ({error}). Delete it and prepare it again."
        ) from error


def _decode(folder: pathlib.Path, size: int, white_level: int | None) -> Contents:
    builder = tfds.builder_from_directory(folder)
    info = builder.info
    features = dict(_leaves(info.features))
    supervised = info.supervised_keys or ()
    key, label = [name if isinstance(name, str) else None for name in (*supervised, None, None)][:2]
    key = _input_key(features, key, folder)
    split_sizes, notes = _choose_splits(info)
    rows = sum(split_sizes.values())

    x, resized = _allocate(features[key], rows, size, _examples(builder, split_sizes), key)

    def fill(activity: str, white: int) -> tuple[dict[str, list], list[int]]:
        """Decodes the inputs into x. Gives the columns, and each 16-bit image's largest value."""
        read = functools.partial(_input, feature=features[key], resized=resized, white=white)
        values: dict[str, list] = {name: [] for name in features if _is_column(features[name])}
        examples, peaks = _examples(builder, split_sizes), []
        with progress_bar(f"{activity} {info.name}", rows, "rows", shown=True) as bar:
            # One turn more than the rows need, so that a surplus row is noticed.
            for start in range(0, rows + 1, BATCH):
                batch = list(itertools.islice(examples, BATCH))
                inputs = [_values(example[key]) for example in batch]
                for row, reason in pixels.fill(x[start:], inputs, read, bar.update).items():
                    raise ValueError(f"{key} in row {start + row}: {reason}")
                if isinstance(features[key], tfds.features.Image):
                    files = (io.BytesIO(stored[0]) for stored in inputs)
                    peaks += pixels.peaks([*filter(deep_files.may_be_deep, files)], lambda _: None)
                for name, column in values.items():
                    column.extend(_scalar(example[name], features[name]) for example in batch)
        return values, peaks

    values, peaks = fill("Reading", white_level or depth.FULL)
    white, scale_notes = depth.choose_white_level(peaks, white_level)
    if not white_level and white != depth.FULL:  # 8-bit sets are spared a pass to find it.
        fill("Scaling", white)
    if x.dtype == np.uint16:
        x, scale_notes = depth.scale_array(x, white_level)
    notes += scale_notes

    columns = {name: np.array(column) for name, column in values.items() if None not in column}
    class_names = {
        name: list(features[name].names)
        for name in columns
        if isinstance(features[name], tfds.features.ClassLabel) and features[name].num_classes
    }
    if _is_numeric(features[key]) and x.dtype == np.uint8 and x.ndim == 4:
        x = pixels.channels_last(x, notes)
    if resized:
        notes.append(f"The images differ in size, and were resized to {size} by {size}.")
    if not info.as_proto.disable_shuffling:
        notes.append("Rows are in the order into which TFDS shuffled them, not the original one.")
    if (metadata := folder / "metadata.json").is_file():
        notes += json.loads(metadata.read_text()).get(NOTES_KEY, [])
    return Contents(x, columns, class_names, split_sizes, label, resized, tuple(notes))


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


def _allocate(
    feature: Any, rows: int, size: int, examples: Iterator[Any], key: str
) -> tuple[np.ndarray, int | None]:
    """Room for the inputs, and the side to resize them to if they are of mixed sizes."""
    advice = "Prepare a smaller part, or smaller inputs."
    if not isinstance(feature, tfds.features.Image):
        shape, dtype = (rows, *feature.shape), feature.np_dtype
        are_pixels = dtype == np.uint8 or depth.are_deep_images(dtype, shape)
        return pixels.allocate(shape, advice, dtype if are_pixels else np.float32), None
    height, width, channels = feature.shape
    channels = 1 if channels == 1 else 3
    if height is None or width is None:
        sizes = (Image.open(io.BytesIO(_values(row[key])[0])).size for row in examples)
        width, height = first = next(sizes)
        if any(other != first for other in sizes):
            return pixels.allocate((rows, size, size, channels), "Lower image_size."), size
    return pixels.allocate((rows, height, width, channels), advice), None


def _values(stored: Any) -> Any:
    kind = stored.WhichOneof("kind")
    return getattr(stored, kind).value if kind else ()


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


def _scalar(stored: Any, feature: Any) -> int | float | str | None:
    """None if the row has no usable value, which leaves the feature out."""
    values = _values(stored)
    if len(values) != 1:
        return None
    if not isinstance(value := values[0], bytes):
        return value
    if _is_numeric(feature):
        return np.asarray(feature.decode_example_np(value)).item()
    return value.decode(errors="backslashreplace") if len(value) <= MAX_TEXT_BYTES else None


def _examples(builder: Any, split_sizes: dict[str, int]) -> Iterator[Any]:
    """Each row, as a map from feature names to stored values."""
    for split, expected in split_sizes.items():
        rows = 0
        for record in itertools.islice(_records(builder, split), expected + 1):
            if (rows := rows + 1) <= expected:
                yield tf_example_pb2.Example.FromString(record).features.feature
        if rows != expected:
            raise ValueError(f"{split} does not have the {expected:,} rows that it should")


def _records(builder: Any, split: str) -> Iterator[bytes]:
    stored_as = builder.info.as_proto.file_format or "tfrecord"
    if stored_as == "array_record":
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        for start in range(0, len(source), BATCH):
            yield from source.__getitems__(range(start, min(start + BATCH, len(source))))
    elif stored_as == "tfrecord":
        for path in builder.info.splits[split].filepaths:
            yield from _tfrecords(pathlib.Path(path))
    else:
        raise InputError(
            f"{builder.data_dir} is in {stored_as} format. Prepare it in another folder with: "
            f"tfds build {builder.name} --file_format=array_record --data_dir=FOLDER"
        )


def _tfrecords(path: pathlib.Path) -> Iterator[bytes]:
    """A record is its length, that length's checksum, its bytes, and their checksum."""
    with path.open("rb") as file:
        while header := file.read(12):
            (length,) = struct.unpack("<Q", _verified(header, path))
            yield _verified(file.read(length + 4), path)


def _verified(block: bytes, path: pathlib.Path) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(block[:-4])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    if block[-4:] != struct.pack("<I", masked):
        raise ValueError(f"a wrong checksum in {path.name}")
    return block[:-4]
