"""The table of scores by seed."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def seed_table(
    seeds: list[int], cells: Iterable[tuple[str, str, str, str, str, np.ndarray]]
) -> pd.DataFrame:
    """seeds.csv, which `rank` reads. A cell is keys and values[seeds]; the main metric leads."""
    rows = [
        (*keys, seed, value)
        for *keys, values in cells
        for seed, value in zip(seeds, np.asarray(values).tolist(), strict=True)
    ]
    columns = ["dataset", "task", "algorithm", "selection", "metric", "seed", "value"]
    return pd.DataFrame(rows, columns=columns)
