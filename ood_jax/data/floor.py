"""The floor under an environment's size. The rows of a smaller one are left out altogether.

Pooling them would make one more environment, with a full share of every batch.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ood_jax.data.dataset import Dataset
from ood_jax.errors import InputError, some

MIN_ROWS = 20
_NAMES_SHOWN = 10


class Floored(NamedTuple):
    """The rows that remain; the rows of each environment that does not; and a note on those."""

    dataset: Dataset
    small: dict[str, int]
    note: str = ""

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds the note to a refusal, whose cause may be the rows that were left out."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{error} {self.note}".strip()) from None


def floor_of(dataset: Dataset, min_rows: int) -> int:
    """The floor that holds for the data. A benchmark has none, as it sets what is measured."""
    return 0 if dataset.official else min_rows


def without_small(
    dataset: Dataset, min_rows: int, what: str = "environment", scored: int | None = None
) -> Floored:
    """The data as if the environments of under `min_rows` rows had never been in it.

    So a class, group or category that only they have is gone too. `positions` still count them.

    Args:
        dataset: The data.
        min_rows: The floor. 0 and 1 leave out nothing.
        what: The study's word for an environment.
        scored: The part of `dataset.split` that the study scores, which must not vanish.

    >>> dataset = Dataset.from_arrays(np.eye(5), list("pqpqr"), list("aabbc"))
    >>> without_small(dataset, 2)[:2]
    (Dataset(4 rows of (5,), 2 environments, 2 classes), {'c': 1})
    """
    sizes = np.bincount(dataset.env, minlength=len(dataset.env_names))
    is_small = (sizes > 0) & (sizes < floor_of(dataset, min_rows))
    if not is_small.any():
        return Floored(dataset, {})
    small = {dataset.env_names[env]: int(sizes[env]) for env in np.flatnonzero(is_small)}
    rows = np.flatnonzero(~is_small[dataset.env])
    if not len(rows):
        raise InputError(
            f"Every {what} has under {min_rows:,} rows, and the largest has {sizes.max():,}. "
            f"Merge them into larger {what}s, or lower min_rows."
        )
    names = some((f"{name} ({count_rows(size)})" for name, size in small.items()), _NAMES_SHOWN)
    note = (
        f"Too small to measure, with under {min_rows:,} rows (min_rows): the "
        f"{what}{'s' * (len(small) > 1)} {names}. This leaves {sizes[is_small].sum():,} of "
        f"{sizes.sum():,} rows out of training and of every figure."
    )
    kept = _renumbered(dataset.take(rows), dataset)
    if kept.positions is None:
        kept = dataclasses.replace(kept, positions=rows)
    if kept.class_names != dataset.class_names:
        lost = [name for name in dataset.class_names or () if name not in (kept.class_names or ())]
        note += f" No other row has the label {some(lost)}."
    if kept.class_names is not None and len(kept.class_names) < 2:
        raise InputError(f"One class is left, so there is nothing to learn. {note}")
    if scored is not None and np.any(dataset.split == scored) and not np.any(kept.split == scored):
        raise InputError(f"None of the rows that are marked to be held out is left. {note}")
    return Floored(dataclasses.replace(_narrowed(kept), notes=(*kept.notes, note)), small, note)


def refuse_small(names: Iterable[str], small: dict[str, int], min_rows: int) -> None:
    """For the `test_envs` of a config."""
    for name in names:
        if name in small:
            raise InputError(
                f"The test environment {name!r} has {count_rows(small[name])}, and min_rows is "
                f"{min_rows:,}. Choose another, or lower min_rows."
            )


def count_rows(count: int) -> str:
    """Such as "1 row"."""
    return f"{count:,} row{'s' * (count != 1)}"


def _renumbered(kept: Dataset, whole: Dataset) -> Dataset:
    """Without the names that have lost all their rows."""
    changes: dict = {}
    for field, listed in {"y": "class_names", "env": "env_names", "group": "group_names"}.items():
        if (names := getattr(kept, listed)) and (codes := getattr(kept, field)) is not None:
            before, after = (
                np.bincount(each, minlength=len(names)) for each in (getattr(whole, field), codes)
            )
            stays = (after > 0) | (before == 0)
            changes[field] = (np.cumsum(stays) - 1)[codes]
            changes[listed] = tuple(names[code] for code in np.flatnonzero(stays))
    return dataclasses.replace(kept, **changes)


def _narrowed(dataset: Dataset) -> Dataset:
    """Without the features that no row has, which would change a model's size and so its start."""
    if (encoder := dataset.encoder) is None or encoder.categories != dataset.categories:
        return dataset
    features, columns, at = [], [], 0
    for feature in encoder.features:
        column = dataset.x[:, at]
        at += 1 + feature.indicator
        if feature.values:
            codes = np.unique(column[column >= 0]).astype(int)
            if any(values := tuple(feature.values[code] for code in codes)):
                features.append(dataclasses.replace(feature, values=values))
                columns.append(np.where(column >= 0, np.searchsorted(codes, column), -1))
        elif not (is_missing := np.isnan(column)).all():
            indicator = feature.indicator and bool(is_missing.any())
            features.append(dataclasses.replace(feature, indicator=indicator))
            columns += [column, is_missing][: 1 + indicator]
    if not features or tuple(features) == encoder.features:
        return dataset
    encoder = dataclasses.replace(encoder, features=tuple(features))
    x = np.stack(columns, axis=1, dtype=np.float32)
    return dataclasses.replace(dataset, x=x, encoder=encoder, categories=encoder.categories)
