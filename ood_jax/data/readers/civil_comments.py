"""The one table of WILDS's CivilComments, from Borkan et al., "Nuanced Metrics for Measuring
Unintended Bias with Real Data for Text Classification", 2019.
"""

from __future__ import annotations

import pathlib

import numpy as np
from etils import epy

from ood_jax.data.dataset import Dataset, Official
from ood_jax.data.memberships import THRESHOLD, shares_of
from ood_jax.data.names import name_splits
from ood_jax.errors import InputError

with epy.lazy_imports():
    import pandas as pd

    from ood_jax.data import tables

NAME, FILE = "civilcomments", "all_data_with_identities.csv"
SPLITS = ("train", "val", "test")
IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")
_TEXT = "comment_text"
_CLASSES = ("non-toxic", "toxic")
# WILDS trains on the first four. The other splits stay whole, as it scores each group over a split.
_ENVS = (
    *(f"{who}/{label}" for who in ("not black", "black") for label in _CLASSES),
    "validation split",
    "test split",
)


def read_civil_comments(root: pathlib.Path) -> Dataset:
    """Every row of the folder's table, in its order."""
    if not (path := root / FILE).is_file():
        raise InputError(f"There is no file {path}, which this WILDS set needs.")
    try:
        columns = _read_columns(path)
        split = name_splits(columns["split"].to_numpy(object))
        y = shares_of("toxicity", columns["toxicity"], len(split)) >= THRESHOLD
        # As in WILDS, an empty cell is in no group.
        filled = {name: columns[name].astype(object).replace("", "0") for name in IDENTITIES}
        members = np.stack([shares_of(*item, len(y)) >= THRESHOLD for item in filled.items()], 1)
    except (InputError, OSError, ValueError) as error:
        raise InputError(f"In the table {path}: {error}") from None
    if not (sizes := np.bincount(split, minlength=3)).all():
        raise InputError(f"{path} has no {SPLITS[sizes.argmin()]} row, so it may be incomplete.")
    env = np.where(split == 0, 2 * members[:, IDENTITIES.index("black")] + y, 3 + split)
    counts = ", ".join(f"{size:,} {name}" for size, name in zip(sizes, SPLITS, strict=True))
    groups = tuple(range(len(IDENTITIES) * len(_CLASSES)))
    return Dataset(
        np.zeros((len(y), 0), np.float32),
        y.astype(np.int32),
        env,
        _ENVS,
        _CLASSES,
        split,
        notes=(f"Read WILDS {NAME}: {counts}.",),
        official=Official(NAME, "worst-group accuracy", groups),
        texts=columns[_TEXT].to_numpy(object),
        text_column=_TEXT,
        memberships=members,
        membership_names=IDENTITIES,
    )


def _read_columns(path: pathlib.Path) -> dict[str, pd.Series]:
    """As text. `read_table` would parse and hold all of the file's columns, five times as many."""
    header = [*pd.read_csv(path, nrows=0).columns]
    wanted = _TEXT, "split", "toxicity", *IDENTITIES
    found = {name: tables.find_column(name, header, "column") for name in wanted}
    types: dict = dict.fromkeys(found.values(), "category") | {found[_TEXT]: object}
    # A comment may well be "NA" or "null".
    frame = pd.read_csv(path, usecols=[*types], dtype=types, na_filter=False, index_col=False)
    return {name: frame[column] for name, column in found.items()}
