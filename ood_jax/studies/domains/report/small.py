"""The groups that are too small to measure, and what the report says of them."""

import numpy as np
import pandas as pd

from ood_jax.analysis import Table
from ood_jax.data.floor import count_rows
from ood_jax.errors import some
from ood_jax.studies.domains.trials import About

_NAMES_SHOWN = 10


def small_notes(about: About) -> list[str]:
    """On small groups. The data's own notes tell of small environments."""
    if not (small := about.small_names):
        return []
    names = [f"{env}: {group} ({count_rows(rows)})" for (env, group), rows in small.items()]
    note = (
        f"Too small to measure, with under {about.min_rows:,} rows (min_rows): the "
        f"group{'s' * (len(names) > 1)} {some(names, _NAMES_SHOWN)}. Such rows train, and count in "
        "their environment's score, but in no worst, balanced or train-weighted figure."
    )
    if whole := [
        about.environments[e] for e in np.flatnonzero(about.is_small.all(axis=1)).tolist()
    ]:
        fate = "is in none of those figures" if about.overlap else "counts as one group"
        note += f" An environment with no larger group {fate}: {some(whole)}."
    return [note]


def small_tables(about: About) -> list[Table]:
    """Every environment and group that is under the floor, if any is."""
    rows = [
        *((env, "", size, "left out") for env, size in about.small_environments.items()),
        *((*key, size, "in its environment only") for key, size in about.small_names.items()),
    ]
    cells = pd.DataFrame(rows, columns=["environment", "group", "rows", "counted"])
    caption = f"These have under {about.min_rows:,} rows in the data, which min_rows sets."
    return [Table("Too small to measure", caption, cells.astype(str))] if rows else []
