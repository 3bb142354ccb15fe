"""From a TFDS name or folder to a `Dataset`."""

import dataclasses
import os
import pathlib
from typing import Any

import numpy as np

from ood_jax.data.dataset import Dataset
from ood_jax.data.depth import require_white_level
from ood_jax.data.names import SPLITS
from ood_jax.data.readers.tfds import cache, folders
from ood_jax.errors import InputError, choose, require_count

OWN_DATASETS = ("mnist", "fashion_mnist", "cifar10", "omniglot")


def read_tfds(
    name: str | os.PathLike,
    *,
    data_dir: str | os.PathLike | None = None,
    label: str | None = None,
    env: str | None = None,
    image_size: int = 64,
    white_level: int | None = None,
) -> Dataset:
    """Reads a TensorFlow Datasets set without TensorFlow. Images are uint8 [N, H, W, C].

    mnist, fashion_mnist, cifar10 and omniglot are prepared on first use, in the order of their
    original files. Those come from `DATA_DIR/downloads/manual/NAME/` if they are there, else from
    `$OOD_JAX_MIRROR/NAME/` if that is set, else from their publishers. Any other set must be
    prepared already, as array_record or tfrecord. The decoded arrays are cached beside it.

    Args:
        name: NAME, NAME/CONFIG or either with :VERSION, or the path of a prepared folder.
        data_dir: Where names are looked up. By default `$TFDS_DATA_DIR` or ~/tensorflow_datasets.
        label: The feature to predict, if not the set's own target. A nested one is "outer/inner".
        env: The feature that gives the environments, or "split" for TFDS's splits.
        image_size: The side to which images are resized if, and only if, they differ in size.
        white_level: The value that is white in 16-bit images, as in `ImageFiles`.
    """
    require_count("image_size", image_size)
    require_white_level(white_level)
    folder, notes = _locate(name, data_dir)
    contents = cache.load(folder, image_size, white_level)
    if contents is None:
        from ood_jax.data.readers.tfds import records

        contents = records.decode_folder(folder, image_size, white_level)
        cache.save(folder, contents, white_level)
    try:
        return _dataset(contents, label, env, [*notes, *contents.notes])
    except InputError as error:
        raise InputError(f"In {folder}: {error}") from None


def _locate(
    name: str | os.PathLike, data_dir: str | os.PathLike | None
) -> tuple[pathlib.Path, tuple[str, ...]]:
    # An explicit data_dir outranks a folder of that name in the working directory.
    is_path = not isinstance(name, str) or name.startswith((".", "~")) or os.path.isabs(name)
    if (is_path or data_dir is None) and folders.is_prepared_folder(name):
        return folders.pick(pathlib.Path(name).expanduser())
    if is_path:
        raise InputError(
            f"{os.fspath(name)} is not a folder that TFDS has prepared, with a dataset_info.json "
            "and a features.json."
        )
    root = folders.data_root(data_dir)
    prepared = folders.prepared_under(root)
    wanted, _, version = str(name).partition(":")
    choices = [key for key in (*OWN_DATASETS, *prepared) if not key.startswith(folders.OWN_PREFIX)]
    try:
        wanted = wanted if wanted in prepared else choose(wanted, dict.fromkeys(choices), "dataset")
    except InputError as error:
        raise InputError(
            f"{error} Any other TFDS dataset must first be prepared in {root}, which needs "
            "TensorFlow: tfds build NAME"
        ) from None
    if version and folders.is_prepared_folder(root / wanted):  # A version means the stock one.
        return folders.pick(root / wanted, version)
    if wanted in prepared:
        return folders.pick(prepared[wanted], version)
    if version:
        raise InputError(f"{name} is not prepared in {root}. Leave out the version to prepare it.")
    from ood_jax.data.readers.tfds import builders

    return builders.prepare(wanted, root), ()


def _dataset(
    contents: cache.Contents, label: str | None, env: str | None, notes: list[str]
) -> Dataset:
    x = contents.x
    label = choose(label or contents.label or "label", contents.columns, "label feature")
    split = np.repeat(list(contents.split_sizes), list(contents.split_sizes.values()))
    columns, names = {"split": split} | contents.columns, contents.class_names
    env = choose(env, columns, "env feature") if env else None

    # TFDS marks a withheld class with -1.
    kept = np.ones(len(x), bool)
    for key in dict.fromkeys((label, env)):
        if key in names and (withheld := columns[key] < 0).any():
            where = ", ".join(np.unique(split[withheld]))
            notes.append(f"Left out {withheld.sum():,} rows of {where} that have no {key}.")
            kept &= ~withheld
    if not kept.any():
        raise InputError(f"No row has a value for {' and '.join(filter(None, (label, env)))}.")
    if not kept.all():
        x, split = x[kept], split[kept]
        columns = {key: column[kept] for key, column in columns.items()}

    present = [str(name) for name in np.unique(split)]
    usual = all(name.casefold() in SPLITS and not name.isdigit() for name in present)
    envs = columns[env] if env else None
    if len(present) > 1 and not usual:
        envs = columns[env] if env else split
        fate = "were pooled" if env and env != "split" else "are the environments"
        notes.append(f"The splits {', '.join(present)} {fate}.")
    has_split = usual and len(present) > 1 and env != "split"
    dataset = Dataset.from_arrays(
        x,
        _as_given(columns[label]),
        None if envs is None else _as_given(envs),
        split=split if has_split else None,
        task="classification" if label in names else "auto",
    )
    notes += dataset.notes

    if label in names:  # TFDS's numbering is kept, also if a class has no rows.
        y = columns[label].astype(np.int32)
        dataset = dataclasses.replace(dataset, y=y, class_names=tuple(names[label]))
    if env in names:
        env_names = tuple(names[env][int(number)] for number in dataset.env_names)
        dataset = dataclasses.replace(dataset, env_names=env_names)
    if dataset.split is not None and dataset.class_names is not None:
        unseen = np.setdiff1d(dataset.y, dataset.y[dataset.split == 0])
        if len(unseen):
            notes.append(f"{len(unseen):,} classes have no rows in the training split.")
    return dataclasses.replace(dataset, notes=tuple(notes))


def _as_given(column: np.ndarray) -> Any:
    """A prepared set cannot be edited, so all its text is taken for names, and none as missing."""
    import pandas as pd

    return pd.Categorical(column) if column.dtype.kind == "U" else column
