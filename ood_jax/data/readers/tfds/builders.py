"""TFDS builders that need no TensorFlow, and keep the order of the original files."""

# TFDS has no type annotations, so mypy does not know of skip_registration.
# mypy: disable-error-code="call-arg"

import abc
import contextlib
import io
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from ood_jax.data.readers.tfds import downloads, originals
from ood_jax.data.readers.tfds.folders import NOTES_KEY, OWN_PREFIX, is_prepared_folder
from ood_jax.errors import InputError

Example = dict[str, Any]
Files = dict[str, pathlib.Path]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.0.0")
    DESCRIPTION: ClassVar[str]

    @abc.abstractmethod
    def _features(self) -> dict[str, Any]:
        """TFDS's feature for each key of an example."""

    @abc.abstractmethod
    def _splits(self, files: Files) -> dict[str, Iterable[Example]]:
        """Parses the files at once, since TFDS rewords an error that comes while it iterates."""

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.DESCRIPTION,
            features=tfds.features.FeaturesDict(self._features()),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
            metadata=tfds.core.MetadataDict(),
        )

    def _split_generators(self, dl_manager: object) -> dict[str, Iterator[tuple[int, Example]]]:
        dataset = self.name.removeprefix(OWN_PREFIX)
        files, notes = downloads.obtain(dataset, pathlib.Path(self.data_dir_root))
        self.info.metadata[NOTES_KEY] = notes
        return {name: self._generate_examples(rows) for name, rows in self._splits(files).items()}

    def _generate_examples(self, rows: Iterable[Example]) -> Iterator[tuple[int, Example]]:
        yield from enumerate(rows)  # Unshuffled examples are written in the order of their keys.


class Mnist(_Builder, skip_registration=True):
    name = OWN_PREFIX + "mnist"
    DESCRIPTION = "Handwritten digits, by LeCun, Cortes and Burges."
    CLASSES: ClassVar[tuple[str, ...]] = tuple("0123456789")

    def _features(self) -> dict[str, Any]:
        return {
            "image": tfds.features.Image(shape=(28, 28, 1)),
            "label": tfds.features.ClassLabel(names=self.CLASSES),
        }

    def _splits(self, files: Files) -> dict[str, Iterable[Example]]:
        splits: dict[str, Iterable[Example]] = {}
        for split, stem in (("train", "train"), ("test", "t10k")):
            pair = files[f"{stem}-images-idx3-ubyte.gz"], files[f"{stem}-labels-idx1-ubyte.gz"]
            splits[split] = _encoded(*originals.read_idx_pair(*pair))
        return splits


class FashionMnist(Mnist, skip_registration=True):
    name = OWN_PREFIX + "fashion_mnist"
    DESCRIPTION = "Pictures of clothes, by Xiao, Rasul and Vollgraf (2017)."
    CLASSES = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )


class Cifar10(_Builder, skip_registration=True):
    name = OWN_PREFIX + "cifar10"
    DESCRIPTION = "Small photographs in ten classes, by Krizhevsky (2009)."

    def _features(self) -> dict[str, Any]:
        return {
            "image": tfds.features.Image(shape=(32, 32, 3)),
            "label": tfds.features.ClassLabel(),
        }

    def _splits(self, files: Files) -> dict[str, Iterable[Example]]:
        splits, names = originals.read_cifar10(files["cifar-10-binary.tar.gz"])
        self.info.features["label"].names = names
        return {split: _encoded(*arrays) for split, arrays in splits.items()}


class Omniglot(_Builder, skip_registration=True):
    name = OWN_PREFIX + "omniglot"
    DESCRIPTION = "Handwritten characters, by Lake, Salakhutdinov and Tenenbaum (2015)."

    def _features(self) -> dict[str, Any]:
        side = originals.OMNIGLOT_SIDE
        return {
            "image": tfds.features.Image(shape=(side, side, 1)),
            "label": tfds.features.ClassLabel(),
            "alphabet": tfds.features.ClassLabel(),
            "alphabet_char_id": np.int64,
            "drawer": np.int64,
        }

    def _splits(self, files: Files) -> dict[str, Iterable[Example]]:
        splits = {
            "train": originals.read_omniglot(files["images_background.zip"]),
            "test": originals.read_omniglot(files["images_evaluation.zip"]),
        }
        every = sorted([*splits["train"], *splits["test"]], key=lambda drawing: drawing.number)
        self.info.features["label"].names = list(dict.fromkeys(map(_character_name, every)))
        self.info.features["alphabet"].names = sorted({drawing.alphabet for drawing in every})
        return {split: map(_drawn, drawings) for split, drawings in splits.items()}


BUILDERS = {
    builder.name.removeprefix(OWN_PREFIX): builder
    for builder in (Mnist, FashionMnist, Cifar10, Omniglot)
}


def prepare(dataset: str, root: pathlib.Path) -> pathlib.Path:
    """Writes one of `BUILDERS` under `root` as array_record, and returns its folder."""
    # Otherwise a builder may ask Google's bucket about itself, with no timeout.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = BUILDERS[dataset](data_dir=root, file_format="array_record")
    folder = pathlib.Path(builder.data_dir)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS's bars go to standard error.
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except OSError as error:
        if not is_prepared_folder(folder):  # Another process may have finished first.
            raise InputError(
                f"Cannot prepare {dataset} in {root}: {error}. Set TFDS_DATA_DIR to a folder that "
                "you can write to."
            ) from None
    if not is_prepared_folder(folder):  # TFDS takes any existing folder for a finished one.
        raise InputError(f"{folder} is incomplete. Delete it, and it will be prepared again.")
    return folder


def _encoded(images: np.ndarray, labels: np.ndarray) -> Iterator[Example]:
    """TFDS would call TensorFlow to encode an array."""
    for image, label in zip(images, labels, strict=True):
        png = io.BytesIO()
        Image.fromarray(image).save(png, "PNG", compress_level=1)
        yield {"image": png.getvalue(), "label": int(label)}


def _character_name(drawing: originals.Drawing) -> str:
    return f"{drawing.alphabet}_{drawing.character}"


def _drawn(drawing: originals.Drawing) -> Example:
    return {
        "image": drawing.png,
        "label": _character_name(drawing),
        "alphabet": drawing.alphabet,
        "alphabet_char_id": drawing.character,
        "drawer": drawing.drawer,
    }
