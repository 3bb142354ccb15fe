"""Rows and columns that only sum up the others, which their numbers must show."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from ood_jax.errors import InputError
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data import words
from ood_jax.studies.rank.data.words import flag, is_among

_KEYS = ("algorithm", "dataset", "env", "seed", "metric", "selection")
_STATISTICS: dict[str, list[Callable[[np.ndarray], float]]] = {
    "mean": [np.mean],
    "median": [np.median],
    "least": [np.min, np.max],  # The worst error is the largest.
    "most": [np.max, np.min],
    "sum": [np.sum, np.mean],
    "deviation": [
        np.std,
        lambda v: v.std(ddof=1),
        lambda v: v.std() / len(v) ** 0.5,
        lambda v: v.std(ddof=1) / len(v) ** 0.5,
    ],
}


def without_summaries(frame: pd.DataFrame, config: Config, notes: list[str]) -> pd.DataFrame:
    """One table's results, less those named like a statistic of the others and equal to it.

    One that is not equal to it is a method or a task if it is on their scale, and is refused if
    not. So is a task named like an average, since the table may not show all that it averages.
    """
    frame = _without_seed_summaries(frame, notes)
    for role in ("algorithm", "env", "dataset"):
        listed = config.algorithms if role == "algorithm" else config.tasks
        names = [*dict.fromkeys(frame[role])]
        odd = [name for name in names if _is_odd(name, role)]
        if len(odd) == len(names):  # As with PACS avg, VLCS avg and Avg.
            odd = [name for name in odd if words.is_bare(name)]
        for name in odd if len(odd) < len(names) else ():
            is_narrowed = role != "env" or frame["dataset"].nunique() == 1
            if is_among(name, listed) or (listed and is_narrowed):
                continue
            what = "method" if role == "algorithm" else "task"
            statistic = words.summary(name)
            if statistic and any(
                _matches(frame, role, name, others, statistic)
                for others in _candidates(names, odd, name)
            ):
                notes.append(f"Left out {name}, whose numbers sum up the other {what}s.")
                frame = frame[frame[role] != name]
            else:
                _require_result(frame, role, name, [n for n in names if n not in odd])
                if statistic:
                    notes.append(f"{name} is a {what}, as its numbers do not sum up the others.")
    return frame


def _is_odd(name: str, role: str) -> bool:
    is_summary = words.summary(name) and (role != "algorithm" or words.is_bare(name))
    return bool(is_summary or (words.fact(name) and words.count(name) < 3))


def _without_seed_summaries(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A seed named mean counts only where there is no other, with std as its error bar."""
    kinds = frame["seed"].map(words.summary)
    if kinds.isna().all():
        return frame
    cell = [frame[key] for key in _KEYS if key != "seed"]
    has_seeds = kinds.isna().groupby(cell).transform("any")
    bars = frame["value"].where(kinds == "deviation").groupby(cell).transform("first")
    is_mean = (kinds == "mean") & ~has_seeds
    notes.append(f"No seeds: {', '.join(frame['seed'][kinds.notna()].unique())}.")
    frame = frame.assign(error=frame["error"].mask(is_mean & bars.notna(), bars))
    return frame[kinds.isna() | is_mean]


def _candidates(names: list[str], odd: list[str], name: str) -> Iterator[list[str]]:
    """What it may sum up: all the others, or the run of them before it or after it."""
    plain = [other for other in names if other not in odd]
    yield plain
    for statistics in ((None,), (None, "deviation")):
        yield plain + [o for o in odd if o != name and words.summary(o) in statistics]
    at = names.index(name)
    for side in (names[:at][::-1], names[at + 1 :]):
        yield side[: next((i for i, other in enumerate(side) if other in odd), len(side))]


def _matches(frame: pd.DataFrame, role: str, name: str, others: list[str], statistic: str) -> bool:
    """Whether it is the statistic but for rounding. A long table may have a misprint or two."""
    hits = []
    for _, rows in frame.dropna(subset="value").groupby([key for key in _KEYS if key != role]):
        own, rest = rows[rows[role] == name], rows[rows[role].isin(others)]
        if len(own) and len(rest) > 1:
            value, parts = own["value"].iloc[0], rest["value"].to_numpy()
            # Spreadsheets drop the zero of 77.0, so the finest digit shows the rounding.
            slack = (own["step"].iloc[0] + rest["step"].min()) / 2 + 1e-6 * abs(value)
            slack = min(slack, 0.005 * abs(parts).max() + 0.5 * (rest["step"].min() >= 1))
            slack *= len(parts) if statistic == "sum" else 1
            hits.append([abs(f(parts) - value) <= slack for f in _STATISTICS[statistic]])
    return bool(hits) and bool(np.mean(hits, axis=0).max() >= 0.75)


def _require_result(frame: pd.DataFrame, role: str, name: str, plain: list[str]) -> None:
    own, rest = frame[frame[role] == name], frame[frame[role].isin(plain)]
    size, sizes = own["value"].abs().median(), rest["value"].abs()
    is_on_scale = 0.5 * sizes.min() <= size <= 1.5 * sizes.max()
    is_sure = words.summary(name) in (None, "deviation") and words.fact(name) != "sure"
    is_sure |= role == "algorithm"
    if is_on_scale and is_sure:
        return
    what, field = ("method", "algorithms") if role == "algorithm" else ("task", "tasks")
    raise InputError(
        f"{name!r}, with {own['value'].iloc[0]:g}, is not named like a {what}, and its numbers do "
        f"not sum up the other {what}s. Set {flag('ignore', [name])} to leave it out, or "
        f"{flag(field, [*plain, name])} if it is one."
    )
