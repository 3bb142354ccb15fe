"""Numbers as they are written: with separators of thousands, a currency, a percentage or a unit."""

from typing import Any

import numpy as np
from etils import epy

with epy.lazy_imports():
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
CURRENCY = r"[a-z]{0,3}[$¢-¥฿₠-₿]|(?:{})\.?".replace(
    "{}",
    "aed|ars|aud|bdt|bgn|brl|cad|chf|clp|cny|cop|czk|dkk|egp|eur|gbp|hkd|huf|idr|ils|inr|isk|jpy|"
    "kes|krw|mxn|myr|ngn|nok|nzd|pen|php|pkr|pln|rmb|ron|rub|sar|sek|sgd|thb|try|twd|uah|usd|vnd|"
    "zar|fr|ft|kč|kr|lei|rm|rp|rs|zł",
)
_SPACE, _GAP = "[ \xa0\u2009\u202f]", "[ \xa0\u2009\u202f'\u2019]"
_OPENING = rf"[-+\x{{2212}}(']*(?:{CURRENCY}|[<>=~≤≥]+)?{_SPACE}*[-+\x{{2212}}(.,]*\d[^:]*"
_PARTS = (
    rf"(?i)^'?(?P<sign>[-+\x{{2212}}(]?)(?P<before>[^\d(.,+\x{{2212}}-]{{0,7}}?|[a-z]+\.){_SPACE}*"
    rf"(?P<late_sign>[-+\x{{2212}}(]?)(?P<body>[.,]?\d(?:(?:[\d.,]|{_GAP})*\d)?(?:e[+-]?\d+)?)"
    r"(?P<after>[^\d)]{0,12})\)?$"
)


def matches(texts: Any, pattern: str) -> np.ndarray:
    """Whether each of an Arrow array's texts has this form, in any letter case."""
    if not len(texts):  # Compiling a pattern for each column of a wide table would add up.
        return np.zeros(0, bool)
    return np.array(pc.match_substring_regex(texts, f"(?is)^(?:{pattern})$"), bool)


def parse_numbers(texts: Any, any_prefix: bool) -> tuple[np.ndarray, np.ndarray, Any]:
    """K texts' values with a decimal point and with a decimal comma, or NaN; and their units.

    The units are a Categorical of what surrounds the digits, such as "$_" or "_ kg". 5% is 0.05,
    and (5) is -5. Without `any_prefix`, a code such as V57 is no number.
    """
    is_plain, unit_codes, names = matches(texts, NUMBER), np.zeros(len(texts), int), [""]
    point = np.full(len(texts), np.nan)
    point[is_plain] = texts.filter(is_plain).cast("float64")
    has_point = is_plain & np.array(pc.match_substring(texts, "."), bool)
    comma = np.where(has_point, np.nan, point)
    may_group = has_point & (np.abs(point) < 1000) & (point.round(3) == point)
    comma[may_group] = _read(texts.filter(may_group), ",", r"\.")
    others = ~is_plain
    if matches(texts.filter(others), zero := f"({CURRENCY}){_SPACE}*-").any():
        texts = pc.replace_substring_regex(texts, f"(?i)^{zero}$", r"\10")  # In accounting.
    others[others] = matches(texts.filter(others), r".*\d.*" if any_prefix else _OPENING)
    if others.any():
        found = pc.extract_regex(texts.filter(others).cast("string"), _PARTS).flatten()
        sign, before, late_sign, body, after = (part.fill_null("") for part in found)
        is_positive = matches(pc.binary_join_element_wise(sign, late_sign, ""), r"\+?")
        unit = pc.utf8_lower(pc.binary_join_element_wise(before, after, "_"))
        # Only a word needs its space, to tell 5 m from the code 5m. Years are the same as a year.
        for old, new in (_SPACE, " "), (rf"_ (%|{CURRENCY})$", r"_\1"), (r"(_ \w\w+)s$|^_$", r"\1"):
            unit = pc.replace_substring_regex(unit, old, new)
        divisor = np.where(is_positive, 1, -1) * 100 ** matches(unit, "_%")
        for letters, factor in ("k", 1e3), ("m", 1e6), ("bn?", 1e9):
            divisor = divisor / np.where(matches(unit, f"(?:{CURRENCY})_{letters}"), factor, 1)
        unit = pc.replace_substring_regex(unit, f"^((?:{CURRENCY})_)(?:k|m|bn?)$", r"\1")
        point[others] = _read(body, r"\.", ",") / divisor
        comma[others] = _read(body, ",", r"\.") / divisor
        names += {*unit.unique().to_pylist()} - {""}
        unit_codes[others] = pc.index_in(unit, pa.array(names))
    return point, comma, pd.Categorical.from_codes(unit_codes, names)


def _read(texts: Any, decimal: str, group: str) -> np.ndarray:
    gap = f"(?:{group}|{_GAP})"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"
    fits = matches(texts, rf"[+-]?(?:(?:{whole})(?:{decimal}\d+)?|{decimal}\d+)(?:e[+-]?\d+)?")
    digits = pc.replace_substring_regex(texts.filter(fits), gap, "")
    values = np.full(len(texts), np.nan)
    values[fits] = pc.replace_substring(digits, ",", ".").cast("float64")
    return values
