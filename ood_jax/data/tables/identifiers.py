"""Whole numbers that may be no quantities: identifiers of rows, and codes such as postcodes."""

import re

import numpy as np

from ood_jax.data.tables.cells import Cells
from ood_jax.data.tables.columns import unclear

_MIN_ROWS = 20
# For a name in lower case, with a space between its words.
_IDENTIFIER = r"\b(id|ids|uid|uuid|mrn|ssn)$|^id\b|.\b(nbr|nr)$|^(pat|user|cust|row|subj)\w*id$"
_NUMBERING = (
    r"\b(number|num|no|idx|key|row|record|ref|serial|account|phone)$|#|(?<![aiu])(?<!b)id$|^(index|"
    r"patient|subject|participant|person|customer|client|user|case|visit|encounter|order|sample)$"
)
_CODE = (
    r"\b(zip|zip5|postal|postleitzahl|plz|cep|fips|icd\d*|sku|naics|isco|drg)$|(?<!of )code$|^post$"
)


def is_identifier(cells: Cells, values: np.ndarray) -> bool:
    """Whether both its name and its values[N] show that a column identifies rows.

    A column that may be an identifier or a code, and may be a quantity, is refused.
    """
    values = values[~np.isnan(values) & (values != -1)]  # -1 often marks a missing code.
    if (values != np.floor(abs(values))).any() or len(distinct := np.unique(values)) <= 2:
        return False
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", cells.name).strip().casefold()
    rows, count, span = len(values), len(distinct), np.ptp(distinct) + 1
    is_varied = count >= _MIN_ROWS and 10 * count > rows
    is_long = distinct[0] >= 100 and name.endswith((" no", " number"))
    has_name = re.search(_IDENTIFIER, name)
    if has_name and is_varied and 2 * count >= rows:
        return True
    example, padded = cells.first(cells.filled), cells.match(r"0\d{2,}")
    if has_name or is_long or re.search(_CODE, name) or (is_varied and re.search(_NUMBERING, name)):
        cause = "its name suggests codes or identifiers"
    elif padded.any():
        example, cause = cells.first(padded), "a leading zero suggests codes"
    elif count >= _MIN_ROWS and _never_coincide(values, count, span):
        cause = "different rows hardly share a number, which suggests identifiers"
    elif 10 * count <= rows and 10 * count < span and _look_like_postcodes(distinct):
        cause = "a few numbers of the same length repeat, which suggests codes"
    else:
        return False
    raise unclear(cells.name, f"holds numbers such as {example!r}, but {cause}")


def _never_coincide(values: np.ndarray, count: int, span: float) -> bool:
    """Whether the numbers are dealt out once each: in order, or without the repeats of chance."""
    steps = np.diff(values)
    is_sorted = abs(np.sign(steps[steps != 0]).mean()) >= 0.8  # Perhaps within each site.
    runs = np.diff(np.flatnonzero(np.r_[1, steps, 1]))
    # Each patient may have two visits, whereas sorted ages have runs of any length.
    is_regular = len(runs) <= 1.03 * count and np.mean(runs == np.median(runs)) >= 0.97
    # By chance, N^2 / (2 span) pairs of quantities or more would be equal.
    is_dense = len(values) ** 2 / (2 * span) >= 10 + 5 * (len(values) - count)
    return bool(
        (is_sorted and is_regular and 10 * count > len(values))
        or (is_dense and count > 0.97 * len(values))
    )


def _look_like_postcodes(distinct: np.ndarray) -> bool:
    has_one_length = any(low <= distinct[0] and distinct[-1] < 10 * low for low in (1e4, 1e5))
    return has_one_length and bool((distinct % 10).any())
