"""From dates, in their usual spellings, to seconds since 1970."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import re

import numpy as np
from etils import epy

from ood_jax.data.tables.numbers import matches
from ood_jax.errors import InputError

with epy.lazy_imports():
    import pandas as pd
    import pyarrow as pa

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d",
    rf"\d\d?[-. ]+{_MONTH}[-, ]+\d\d(?:\d\d)?",
    rf"{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}",
]
DATE = rf"(?:[a-z]{{3,9}}, )?(?:{'|'.join(_DAYS)})(?:,?[T ]\d\d?:\d\d.*)?"

_CERTAIN = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%B-%Y"]
_CERTAIN += ["%b %d %Y", "%B %d %Y", "%a %d %b %Y", "%A %B %d %Y"]
DATE_ORDERS = {
    "day_first": ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y"],
    "month_first": ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"],
    "year_first": ["%Y/%m/%d", "%Y.%m.%d"],
}
_CLOCKS = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_TIMES = ["", *(clock + zone for clock in _CLOCKS for zone in ("", "%z", " %z"))]


def seconds(times: pd.Series) -> np.ndarray:
    """Datetimes as seconds since 1970 (UTC unless they say), or durations, as float64 [N]."""
    if times.dtype.kind == "m":
        return times.to_numpy("m8[us]") / np.timedelta64(1, "s")
    moments = pd.to_datetime(times, utc=True).dt.tz_convert(None).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def parse_dates(name: str, words: list[str], order: str | None) -> tuple[np.ndarray, str | None]:
    """Seconds since 1970 for a column's K texts, and the order of their parts if that mattered.

    `order` decides where the texts do not. Years of two digits, 1969 to 2068, always need it.
    """
    # The shape is checked first, since pandas would take the number 2024 for a date.
    if not (fits := matches(pa.array(words), DATE)).all():
        raise _not_a_date(name, words[fits.argmin()])
    result = _parse(texts := np.array(words, object), "ISO8601")
    texts = texts[rest := np.isnan(result)]
    plain = np.array([re.sub(r",| (UTC|GMT)$", "", text) for text in texts], object)
    readings = {}
    for key, forms in DATE_ORDERS.items():
        short = [form.replace("%Y", "%y") for form in forms if key == order]
        readings[key] = _parse_any(plain, _CERTAIN + forms + short)
    whole = {key: values for key, values in readings.items() if not np.isnan(values).any()}
    if not whole:
        raise _not_a_date(name, texts[max(np.isnan(found).argmax() for found in readings.values())])
    chosen = order if order and order in whole else next(iter(whole))
    differ = np.any([values != whole[chosen] for values in whole.values()], axis=0)
    if differ.any() and chosen != order:
        raise InputError(
            f"In column {name!r}, the date {texts[differ.argmax()]!r} could have the day or the "
            "month first. Set date_order to day_first or month_first."
        )
    result[rest] = whole[chosen]
    return result, chosen if len(whole) < len(readings) else None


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
    return seconds(pd.to_datetime(pd.Series(texts), format=form, utc=True, errors="coerce"))


def _not_a_date(name: str, text: str) -> InputError:
    return InputError(
        f"Column {name!r} should hold dates, but {text!r} is not a date with one clear reading. "
        f"For years of two digits, set date_order to {' or '.join(DATE_ORDERS)}. Set "
        f"missing={text} if it means a missing value, or else list {name} in categorical or ignore."
    )
