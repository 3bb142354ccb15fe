"""The columns of a table of predictions, which are the same whichever study trained the model."""

import json
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.data import Dataset
from ood_jax.data.tables import TableEncoder, as_text, find_column, named_columns
from ood_jax.errors import some

_LOGGER = logging.getLogger(__name__)
_LITERAL = re.compile(r"0|-?[1-9]\d{0,14}|-?(0|[1-9]\d{0,14})\.\d*[1-9]")


def typed_classes(names: Sequence[str], column: pd.Series | None = None) -> list[Any]:
    """The classes, such that a prediction equals the label that it stands for.

    They take the type of the label `column`, or without one, that which their spelling shows.

    >>> typed_classes(["-1", "2.5"]), typed_classes(["False", "True"]), typed_classes(["007", "1"])
    ([-1, 2.5], [False, True], ['007', '1'])
    """
    if column is None:
        is_literal = all(map(_LITERAL.fullmatch, names)) or {*names} == {"False", "True"}
        return [json.loads(name.lower()) if is_literal else name for name in names]
    values = {str(value): value for value in column.dropna().unique().tolist()}
    values |= {str(int(v)): int(v) for v in values.values() if type(v) is float and v.is_integer()}
    found = [values.get(name, name) for name in names]
    return found if all(type(value) in (bool, int, float) for value in found) else list(names)


def classes_of(dataset: Dataset, source: Any, label: str | None) -> list[Any] | None:
    """`typed_classes` of the data that was read from this source; None for regression."""
    if dataset.class_names is None:
        return None
    column = None
    if isinstance(source, pd.DataFrame):
        columns = named_columns(source, (column.name for column in dataset.columns))
        column = columns[find_column(label, columns, "label column")]
    return typed_classes(dataset.class_names, column)


def predicted(classes: Sequence[Any] | None, outputs: np.ndarray) -> np.ndarray:
    """The classes [N] of logits [N, C], or of one logit for two. Without classes, the outputs."""
    if classes is None:
        return outputs[:, 0].astype(float)
    places = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(axis=1)
    return np.array(classes)[places.astype(int)]


def probabilities(outputs: np.ndarray) -> np.ndarray:
    """The softmax [N, C] of logits [N, C], or of 0 and one logit [N, 1], in float64."""
    outputs = np.asarray(outputs, float)  # In float32, every lead above 17 would give exactly 1.
    logits = np.c_[np.zeros_like(outputs), outputs] if outputs.shape[1] == 1 else outputs
    with np.errstate(invalid="ignore"):
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def prediction_columns(classes: Sequence[Any] | None, outputs: np.ndarray) -> dict[str, Any]:
    """`prediction`, and `probability CLASS` for each class, from outputs as `predicted` takes."""
    shares = zip(classes, probabilities(outputs).T, strict=True) if classes else ()
    columns = {f"probability {name}": share for name, share in shares}
    return {"prediction": predicted(classes, outputs), **columns}


def unseen_column(
    encoder: TableEncoder, frame: pd.DataFrame, x: np.ndarray, is_seen: np.ndarray
) -> dict[str, np.ndarray]:
    """If any row has a category that training lacked: a warning, and the column `unseen`.

    It holds text such as `job=RN; site=east`, and "" for the other rows.

    Args:
        encoder: The training table's.
        frame: The new table.
        x: `encoder.encode(frame)`.
        is_seen: Whether training had each of `encoder.feature_names`.
    """
    columns = named_columns(frame, (feature.name for feature in encoder.features))
    unseen, at, wide = np.full(len(x), "", object), 0, 0
    for feature in encoder.features:
        if feature.values:
            rows = np.flatnonzero((x[:, at] < 0) | ~is_seen[wide + x[:, at].astype(int)])
            values = columns[find_column(feature.name, columns, "column")].iloc[rows]
            for row, value in zip(rows, values.astype(object).fillna(""), strict=True):
                unseen[row] += f"{'; ' * bool(unseen[row])}{feature.name}={as_text(value)}"
        at += 1 + feature.indicator
        wide += feature.width
    if not len(rows := np.flatnonzero(unseen != "")):
        return {}
    _LOGGER.warning(
        "%s of %s rows hold a category that training never saw, so their predictions are less "
        "reliable. The column `unseen` marks them. Counting from 1, they are: %s.",
        f"{len(rows):,}",
        f"{len(x):,}",
        some(f"{row + 1} ({unseen[row]})" for row in rows),
    )
    return {"unseen": unseen}
