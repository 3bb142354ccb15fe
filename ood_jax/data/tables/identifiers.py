"""Whole numbers that may be no quantities: identifiers of rows, and codes such as postcodes."""

import re

import numpy as np

from ood_jax.data.tables.cells import Cells
from ood_jax.data.tables.columns import unclear

_MIN_ROWS = 20
# For a name in lower case, with a space between its words.
_IDENTIFIER = r"\b(id|ids|uid|uuid|mrn|ssn)$|^id\b|.\b(nbr|nr|no)$|^(pat|user|cust|row|subj)\w*id$"
_NUMBERING = r"\b(number|num|index|idx|key|row|record|ref|serial|account|phone)$|#"
_CODE = r"\b(zip|zip5|post|postal|plz|cep|fips|icd\d*|sku|naics|isco|drg)$|code$"


def is_identifier(cells: Cells, values: np.ndarray) -> bool:
    """Whether both its name and its values[N] show that a column identifies rows.

    A column that may be an identifier or a code, and may be a quantity, is refused.
    """
    values = values[~np.isnan(values)]
    if (values != np.floor(values)).any() or len(distinct := np.unique(values)) <= 2:
        return False
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", cells.name).strip().casefold()
    rows, count, span = len(values), len(distinct), np.ptp(distinct) + 1
    is_varied = count >= _MIN_ROWS and 2 * count > rows
    has_name = re.search(_IDENTIFIER, name)
    if has_name and is_varied:
        return True
    example, padded = cells.first(cells.filled), cells.match(r"0\d{2,}")
    if has_name or re.search(_CODE, name) or (is_varied and re.search(_NUMBERING, name)):
        cause = "its name suggests codes or identifiers"
    elif padded.any():
        example, cause = cells.first(padded), "a leading zero suggests codes"
    # By chance, rows^2 / (2 span) pairs of quantities or more would be equal.
    elif count == rows >= _MIN_ROWS and (rows**2 >= 20 * span or _is_sorted(values)):
        cause = "no two rows share a number, which suggests identifiers"
    elif 10 * count <= rows and 10 * count < span and _look_like_postcodes(distinct):
        cause = "a few numbers of the same length repeat, which suggests codes"
    else:
        return False
    raise unclear(cells.name, f"holds numbers such as {example!r}, but {cause}")


def _is_sorted(values: np.ndarray) -> bool:
    """Whether they nearly always rise, or fall, as in a file that is sorted within its sites."""
    return bool(abs(np.sign(np.diff(values)).mean()) >= 0.8)


def _look_like_postcodes(distinct: np.ndarray) -> bool:
    has_one_length = any(low <= distinct[0] and distinct[-1] < 10 * low for low in (1e4, 1e5))
    return has_one_length and bool((distinct % 10).any())
