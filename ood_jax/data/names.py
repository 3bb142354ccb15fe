"""From a column of labels, environments or splits to whole numbers and their names."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ood_jax.errors import InputError, some

SPLITS = {"0": 0, "train": 0, "training": 0, "2": 2, "test": 2, "testing": 2}
SPLITS |= dict.fromkeys(["1", "val", "valid", "validation", "dev"], 1)
# In the name of a folder or a key, a number is no split.
SPLIT_WORDS = {word: code for word, code in SPLITS.items() if not word.isdigit()}
_TRUTHS = ({"1", "true", "t", "yes", "y"}, {"0", "-1", "false", "f", "no", "n"})
IMAGE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp"}
IMAGE_SUFFIXES |= {"ppm", "pgm", "pbm", "pnm"}


def name_values(
    values: Any, what: str, notes: list[str] | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each value's position among the distinct ones, int32 [N], and their names in sorted order.

    Text that differs only in letter case or spacing takes its commonest spelling, and a note is
    added to `notes`. Without `notes` the user could not be told, so such text is refused.

    >>> codes, names = name_values(np.array([10.0, 2.0, 10.0]), "label")
    >>> codes.tolist(), names
    ([1, 0, 1], ('2', '10'))
    >>> name_values(np.array(["dog", "Dog ", "cat", "dog"]), "label", notes=[])[1]
    ('cat', 'dog')
    """
    import pandas as pd  # Generated data need not wait for pandas.

    if (missing := np.asarray(pd.isna(values))).any():
        raise InputError(f"The {what} is missing in row {missing.argmax()}, counting from 0.")
    codes, distinct = pd.factorize(_of_one_type(values), sort=True)
    names = [name_of(value) for value in distinct]
    kept = _commonest_spellings(names, np.bincount(codes), what, notes)
    if kept != names:
        merged, positions = np.unique(np.array(kept, object), return_inverse=True)
        codes, names = positions[codes], merged.tolist()
    _refuse_synonyms(names, what)
    return codes.astype(np.int32), tuple(names)


def name_splits(values: Any) -> np.ndarray:
    """0 for training, 1 for validation and 2 for test, int8 [N], from those numbers or words."""
    codes, names = name_values(values, "split", notes=[])  # Train can only mean train.
    for name in names:
        if _key(name) not in SPLITS:
            raise InputError(f"Unknown split {name!r}. Use train, validation, test, or 0, 1, 2.")
    return np.array([SPLITS[_key(name)] for name in names], np.int8)[codes]


def _of_one_type(values: Any) -> Any:
    """Among text, 1 and '1' are one value. Among numbers, so are 1 and True."""
    import pandas as pd

    if values.dtype != object or not pd.api.types.infer_dtype(values).startswith("mixed"):
        return values
    if any(isinstance(value, str | bytes) for value in values):
        return np.array([name_of(value) for value in values], object)
    numbers = (int(value) if isinstance(value, bool | np.bool_) else value for value in values)
    return np.fromiter(numbers, object, len(values))


def spellings(
    keys: Sequence[str], names: Sequence[str], counts: np.ndarray
) -> dict[str, collections.Counter[str]]:
    """For each key, the rows of each spelling that has it, given K names' keys and rows."""
    found: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for key, name, count in zip(keys, names, counts, strict=True):
        found[key][tidy_text(name)] += count
    return found


def commonest(rows: collections.Counter[str]) -> str:
    """A tie goes to the first in sorted order, so that the rows' order does not matter."""
    return max(sorted(rows), key=rows.__getitem__)


def _commonest_spellings(
    names: Sequence[str], counts: np.ndarray, what: str, notes: list[str] | None
) -> list[str]:
    """What each of the names becomes."""
    keys = [_key(name) for name in names]
    found, repeats = spellings(keys, names, counts), collections.Counter(keys)
    best = {key: commonest(found[key]) for key in found if repeats[key] > 1}
    for key in best:
        # Case is all that tells some letters of an alphabet apart.
        if (are_letters := len(key) == 1 and len(found[key]) > 1) or notes is None:
            first, second, *_ = found[key] if are_letters else (n for n in names if _key(n) == key)
            raise InputError(
                f"The {what}s {first!r} and {second!r} differ only in letter case or spaces. Spell "
                "them alike if they are the same. If they are not, rename one or give numbers."
            )
    kept = [best.get(key, name) for key, name in zip(keys, names, strict=True)]
    merges = [f"{old!r} as {new!r}" for old, new in zip(names, kept, strict=True) if old != new]
    if merges and notes is not None:
        notes.append(
            f"Merged {what}s that differ only in letter case or spacing, and read {some(merges)}."
        )
    return kept


def _refuse_synonyms(names: Sequence[str], what: str) -> None:
    """Two sources that were joined, one with 1 and 0 and one with yes and no, give four classes."""
    by_key = {_key(name): name for name in names}
    pairs = [
        [key.partition(".")[0], key]
        for key in by_key
        if re.fullmatch(r"-?\d+\.0+", key) and key.partition(".")[0] in by_key
    ]
    keys = {re.sub(r"^(-?[01])\.0+$", r"\1", key): key for key in by_key}
    sides = [sorted(keys.keys() & words, key=lambda word: (-len(word), word)) for words in _TRUTHS]
    others = len(keys) - sum(map(len, sides))
    for side in sides:
        # Among many names, or without a whole word, T and Y or 0 and N are letters and digits.
        has_word = bool(side) and side[0].isalpha() and len(side[0]) > 1
        all_doubled = not others and min(map(len, sides)) > 1
        if len(side) > 1 and ((has_word and others <= 2) or all_doubled):
            pairs.append([keys[word] for word in side[:2]])
    if pairs:
        first, second = (by_key[key] for key in pairs[0])
        raise InputError(
            f"The {what}s {first!r} and {second!r} may be two ways to write one value. Spell them "
            "alike if they are the same, or rename one."
        )


def tidy_text(name: str) -> str:
    """With single spaces, and accents stored in one way."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _key(name: str) -> str:
    return tidy_text(name).casefold()


def name_of(value: Any) -> str:
    """A value as text, with 2 for 2.0."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def is_image(name: str) -> bool:
    """Whether the name ends as those of the images that are read."""
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.lower() in IMAGE_SUFFIXES
