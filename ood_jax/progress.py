"""Progress bars on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(activity: str, total: int, unit: str, shown: bool) -> Any:
    """A bar that appears once the work has lasted a moment, and is sparing in a log file."""
    return tqdm(
        desc=activity,
        total=total,
        unit=unit,
        disable=not (shown and total),
        delay=0.5,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        miniters=0,
        smoothing=0,  # Programs differ in cost, so the mean rate predicts best.
        bar_format="{l_bar}{bar}| {n:,.0f}/{total:,} {unit} [{elapsed}<{remaining}]",
    )
