"""The records of a prepared folder by their positions, in array_record or tfrecord format."""

import pathlib
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from ood_jax.data.facts import remembered, stamp
from ood_jax.errors import InputError

_FRAME = 16  # A tfrecord is its length, that length's checksum, its bytes, and their checksum.


class Examples:
    """The rows of these splits, end to end. Any thread may read them."""

    def __init__(self, builder: Any, split_sizes: dict[str, int]) -> None:
        self._sources, self._lock = [], threading.Lock()
        for split, expected in split_sizes.items():
            self._sources += (own := _sources(builder, split))
            if sum(map(len, own)) != expected:
                raise ValueError(f"{split} does not have the {expected:,} rows that it should")
        self._stops = np.cumsum([len(source) for source in self._sources])

    def __len__(self) -> int:
        return int(self._stops[-1])

    def __getitem__(self, positions: np.ndarray) -> list[Any]:
        """Each of these rows, as a map from feature names to stored values."""
        found: dict[int, Any] = {}
        owners = np.searchsorted(self._stops, positions, side="right")
        with self._lock:
            for owner in np.unique(owners):
                source, places = self._sources[owner], np.flatnonzero(owners == owner)
                rows = positions[places] - (self._stops[owner] - len(source))
                found.update(zip(places.tolist(), source.__getitems__(rows.tolist()), strict=True))
        parse = tf_example_pb2.Example.FromString
        return [parse(found[place]).features.feature for place in range(len(positions))]


def _sources(builder: Any, split: str) -> list[Any]:
    stored_as = builder.info.as_proto.file_format or "tfrecord"
    if stored_as == "array_record":
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        return [builder.as_data_source(split, deserialize_method=raw)]
    if stored_as == "tfrecord":
        return [_TFRecords(pathlib.Path(path)) for path in builder.info.splits[split].filepaths]
    raise InputError(
        f"{builder.data_dir} is in {stored_as} format. Prepare it in another folder with: "
        f"tfds build {builder.name} --file_format=array_record --data_dir=FOLDER"
    )


class _TFRecords:
    """One file. The format has no index, so a pass over the records' lengths makes one."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        self._bounds = np.array(remembered(stamp([path], _TFRecords), self._find_bounds))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitems__(self, rows: Sequence[int]) -> list[bytes]:
        records = []
        with self._path.open("rb") as file:
            for row in rows:
                start, stop = self._bounds[row : row + 2].tolist()
                file.seek(start + 12)
                records.append(self._verified(file.read(stop - start - 12)))
        return records

    def _find_bounds(self) -> list[int]:
        bounds = [0]
        with self._path.open("rb", buffering=0) as file:
            while header := file.read(12):
                (length,) = struct.unpack("<Q", self._verified(header))
                bounds.append(file.seek(bounds[-1] + _FRAME + length))
        return bounds

    def _verified(self, block: bytes) -> bytes:
        import google_crc32c

        crc = google_crc32c.value(block[:-4])
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        if block[-4:] != struct.pack("<I", masked):
            raise ValueError(f"a wrong checksum in {self._path.name}")
        return block[:-4]
