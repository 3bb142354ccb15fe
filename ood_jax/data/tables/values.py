"""Numbers and dates as people write them, parsed for a whole Arrow array of texts at once."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
CURRENCY = (
    r"[a-z]{0,3}[$¢-¥฿₠-₿]|(?:aed|ars|aud|bdt|bgn|brl|cad|chf|clp|cny|cop|czk|dkk|egp|eur|gbp|hkd|"
    r"huf|idr|ils|inr|isk|jpy|kes|krw|mxn|myr|ngn|nok|nzd|pen|php|pkr|pln|rmb|ron|rub|sar|sek|sgd|"
    r"thb|try|twd|uah|usd|vnd|zar|fr|ft|kč|kr|lei|rm|rp|rs|zł)\.?"
)
_SPACE, _GAP = "[ \xa0\u2009\u202f]", "[ \xa0\u2009\u202f'\u2019]"
_OPENING = rf"[-+\x{{2212}}(']*(?:{CURRENCY}|[<>=~≤≥]+)?{_SPACE}*[-+\x{{2212}}(.,]*\d[^:]*"
_PARTS = (
    rf"'?(?P<sign>[-+\x{{2212}}(]?)(?P<before>[^\d(.,+\x{{2212}}-]{{0,7}}?|[a-z]+\.){_SPACE}*"
    rf"(?P<late_sign>[-+\x{{2212}}(]?)(?P<body>[.,]?\d(?:(?:[\d.,]|{_GAP})*\d)?(?:e[+-]?\d+)?)"
    r"(?P<after>[^\d)]{0,12})\)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"(?:[a-z]{3,9}, )?(?P<day>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d?[-. ]+{_MONTH}[-, ]+\d\d(?:\d\d)?"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}})"
)
_CLOCK = r"(?P<clock>\d\d?:[\d:.]+(?: ?[ap]m)? ?(?:z|utc|gmt|[+-]\d\d:?\d\d)?)"
DATE = rf"{_DAY}(?:,?[T ]\d\d?:\d\d.*)?"
DATE_ORDERS = {"day_first": "%d %m %Y", "month_first": "%m %d %Y", "year_first": "%Y %m %d"}


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Whether each text has this form, in any letter case."""
    if not len(texts):  # Compiling a pattern for each column of a wide table would add up.
        return np.zeros(0, bool)
    return np.array(pc.match_substring_regex(texts, f"(?is)^(?:{pattern})$"), bool)


def _parts(texts: pa.Array, pattern: str) -> list[pa.Array]:
    """What each named group of the pattern matches, or "" in a text of another form."""
    found = pc.extract_regex(texts.cast("string"), f"(?i)^{pattern}$")
    return [part.fill_null("") for part in found.flatten()]


def parse_numbers(
    texts: pa.Array, any_prefix: bool
) -> tuple[np.ndarray, np.ndarray, pd.Categorical]:
    """K texts' values with a decimal point and with a decimal comma, or NaN; and their units.

    A unit is what surrounds the digits, such as "$_" or "_ kg". 5% is 0.05, and (5) is -5. Without
    `any_prefix`, a code such as V57 is no number.
    """
    is_plain, unit_codes, units = matches(texts, NUMBER), np.zeros(len(texts), int), [""]
    point = np.full(len(texts), np.nan)
    point[is_plain] = texts.filter(is_plain).cast("float64")
    comma, has_point = point.copy(), is_plain & np.array(pc.match_substring(texts, "."), bool)
    comma[has_point] = _ungrouped(texts.filter(has_point), ",", r"\.")
    others = ~is_plain
    if matches(texts.filter(others), zero := f"({CURRENCY}){_SPACE}*-").any():
        texts = pc.replace_substring_regex(texts, f"(?i)^{zero}$", r"\10")  # In accounting.
    others[others] = matches(texts.filter(others), r".*\d.*" if any_prefix else _OPENING)
    if others.any():
        sign, before, late_sign, body, after = _parts(texts.filter(others), _PARTS)
        is_positive = matches(pc.binary_join_element_wise(sign, late_sign, ""), r"\+?")
        unit = pc.utf8_lower(pc.binary_join_element_wise(before, after, "_"))
        # Only a word needs its space, to tell 5 m from the code 5m. Years are the same as a year.
        for old, new in (_SPACE, " "), (rf"_ (%|{CURRENCY})$", r"_\1"), (r"(_ \w\w+)s$|^_$", r"\1"):
            unit = pc.replace_substring_regex(unit, old, new)
        divisor = np.where(is_positive, 1.0, -1.0) * np.where(matches(unit, "_%"), 100, 1)
        for letters, factor in ("k", 1e3), ("m", 1e6), ("bn?", 1e9):
            divisor[matches(unit, f"(?:{CURRENCY})_{letters}")] /= factor
        unit = pc.replace_substring_regex(unit, f"^((?:{CURRENCY})_)(?:k|m|bn?)$", r"\1")
        point[others] = _ungrouped(body, r"\.", ",") / divisor
        comma[others] = _ungrouped(body, ",", r"\.") / divisor
        units += {*unit.unique().to_pylist()} - {""}
        unit_codes[others] = pc.index_in(unit, pa.array(units))
    return point, comma, pd.Categorical.from_codes(unit_codes, units)


def _ungrouped(texts: pa.Array, decimal: str, group: str) -> np.ndarray:
    gap = f"(?:{group}|{_GAP})"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"
    fits = matches(texts, rf"[+-]?(?:(?:{whole})(?:{decimal}\d+)?|{decimal}\d+)(?:e[+-]?\d+)?")
    digits = pc.replace_substring_regex(texts.filter(fits), gap, "")
    values = np.full(len(texts), np.nan)
    values[fits] = pc.replace_substring(digits, ",", ".").cast("float64")
    return values


def parse_dates(texts: pa.Array, order: str | None) -> dict[str, np.ndarray]:
    """K texts of the form `DATE` as seconds since 1970, or NaN, under each of `DATE_ORDERS`.

    Years of two digits, 1969 to 2068, are read only under the `order` that is given.
    """
    iso = _moments(texts, ["ISO8601"])
    # Days and clocks are parsed apart, since each has few distinct values.
    day, clock = _parts(texts.filter(np.isnan(iso)), f"{_DAY}(?:,?[T ]{_CLOCK})?")
    day = pc.utf8_rtrim(
        pc.replace_substring_regex(day, r"(?i)(\d+|[a-z]{3})[a-z]*\W*", r"\1 "), " "
    )
    times = _moments(pc.binary_join_element_wise("1970-01-01", clock, " "), ["mixed"])
    readings = {}
    for key, form in DATE_ORDERS.items():
        forms = [form, "%Y %m %d", "%d %b %Y", "%b %d %Y"]
        if key == order:
            forms += [form.lower(), form.lower().replace("%m", "%b")]
        readings[key] = iso.copy()
        readings[key][np.isnan(iso)] = _moments(day, forms) + times
    return readings


def _moments(texts: pa.Array, forms: list[str]) -> np.ndarray:
    encoded = texts.dictionary_encode()
    distinct = encoded.dictionary.to_pandas()
    found = (pd.to_datetime(distinct, format=form, utc=True, errors="coerce") for form in forms)
    return np.fmax.reduce([*map(seconds, found)])[encoded.indices]


def seconds(times: pd.Series) -> np.ndarray:
    """Datetimes as seconds since 1970 (UTC unless they say), or durations, as float64 [N]."""
    if times.dtype.kind == "m":
        return times.to_numpy("m8[us]") / np.timedelta64(1, "s")
    moments = pd.to_datetime(times, utc=True).dt.tz_convert(None).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")
