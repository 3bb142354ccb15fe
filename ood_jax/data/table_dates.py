"""From dates, in their usual spellings, to seconds since 1970."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import re
from typing import TYPE_CHECKING

import numpy as np

from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d",
    rf"\d\d?[-. ]+{_MONTH}[-, ]+\d\d(?:\d\d)?",
    rf"{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}",
]
DATE = rf"(?:[a-z]{{3,9}}, )?(?:{'|'.join(_DAYS)})(?:,?[T ]\d\d?:\d\d.*)?"

_CERTAIN = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"]
_CERTAIN += ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%B-%Y"]
_CERTAIN += ["%b %d %Y", "%B %d %Y", "%a %d %b %Y", "%A %B %d %Y"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y"]
_CLOCKS = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_TIMES = ["", *(clock + zone for clock in _CLOCKS for zone in ("", "%z", " %z"))]


def seconds(times: pd.Series) -> np.ndarray:
    """Datetimes as seconds since 1970 (UTC unless they say), or durations, as float64 [N]."""
    import pandas as pd

    if times.dtype.kind == "m":
        return times.to_numpy() / np.timedelta64(1, "s")
    moments = pd.to_datetime(times, utc=True).dt.tz_convert(None).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def parse_dates(name: str, texts: np.ndarray) -> np.ndarray:
    """Seconds since 1970, float64 [K], from the K texts of a column; NaN for ""."""
    # The shape is checked first, since pandas would take the number 2024 for a date.
    fits = re.compile(DATE, re.IGNORECASE).fullmatch
    if (stray := next((text for text in texts if text and not fits(text)), None)) is not None:
        raise _not_a_date(name, stray)
    result = _parse(texts, "ISO8601")
    rest = np.isnan(result) & (texts != "")
    texts = texts[rest]
    plain = np.array([re.sub(r",| (UTC|GMT)$", "", text) for text in texts], object)
    readings = [_parse_any(plain, _CERTAIN + order) for order in (_DAY_FIRST, _MONTH_FIRST)]
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        raise _not_a_date(name, texts[max(np.isnan(reading).argmax() for reading in readings)])
    if (differ := whole[0] != whole[-1]).any():
        raise InputError(
            f"In column {name!r}, the date {texts[differ.argmax()]!r} could have the day or the "
            "month first. Write dates as 2024-01-31, or ignore the column."
        )
    result[rest] = whole[0]
    return result


def _parse_any(texts: np.ndarray, days: list[str]) -> np.ndarray:
    """Each spelling is found on one text, then applied to all. Stops at a text that has none."""
    result = np.full(len(texts), np.nan)
    while (left := np.flatnonzero(np.isnan(result))).size:
        if form := _spelling(texts[left[0]], days):
            result[left] = _parse(texts[left], form)
        if np.isnan(result[left[0]]):
            break
    return result


def _spelling(text: str, days: list[str]) -> str | None:
    for time, day in itertools.product(_TIMES, days):
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime(text, day + time)
            return day + time
    return None


def _parse(texts: np.ndarray, form: str) -> np.ndarray:
    import pandas as pd

    return seconds(pd.to_datetime(pd.Series(texts), format=form, utc=True, errors="coerce"))


def _not_a_date(name: str, text: str) -> InputError:
    return InputError(
        f"Column {name!r} should hold dates, but {text!r} is not a date with one clear reading. "
        "Write dates as 2024-01-31 or 2024-01-31 13:45:00, or ignore the column."
    )
