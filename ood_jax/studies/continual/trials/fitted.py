"""A learner as it was at the end of its stream, ready for new rows."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from ood_jax.algorithms import FineTuning
from ood_jax.errors import InputError, require_count
from ood_jax.pretrained.features import images_at_once
from ood_jax.studies.continual.data.inputs import Inputs, takes_any_value
from ood_jax.studies.continual.trials.catalogue import Catalogue, Entry
from ood_jax.studies.continual.trials.restored import Restored, rebuilt
from ood_jax.studies.shared.kept import kept_arrays
from ood_jax.studies.shared.model_file import (
    arrays_folder,
    find_model_file,
)
from ood_jax.studies.shared.new_rows import read_new
from ood_jax.studies.shared.predictions import prediction_columns, unseen_column
from ood_jax.sweep.kept import Place
from ood_jax.sweep.observers import Values

_LOGGER = logging.getLogger(__name__)
_MOST_ROWS = 1024


class FittedLearner:
    """What a continual run had learnt after its last task, with the preparation of its inputs.

    `load_model` gives one. Its methods take `new` rows in the forms that a domains model does.

    Attributes:
        method: Its name in the report, followed by its value of any swept field.
        seed: That of its run.
        classes: As the labels have them, in the order of the stream. Where tasks share their
            labels by their places, each is the classes of one place, as in `0/2/4`.
    """

    def __init__(
        self,
        entry: Entry,
        restored: Restored,
        inputs: Inputs,
        classes: list[Any],
        stream: Values,
        task: int | None,
    ) -> None:
        self.method, self.seed, self.classes = entry.method, entry.seed, classes
        self._restored, self._inputs = restored, inputs
        if len(classes) > (count := restored.learner.classes):
            names = np.array(classes, str)
            self.classes = ["/".join(names[stream["labels"] == label]) for label in range(count)]
        heads, orders = stream.get("heads"), stream.get("permutations")
        if heads is not None or (orders is not None and (orders != orders[0]).any()):
            if task is None:
                raise InputError(
                    f"This model must be told the rows' task, from 1 to {entry.tasks}. Set --task, "
                    "or task in Python. tasks.csv lists any classes of each."
                )
            require_count("task", task, 1, entry.tasks)
        elif task is not None:
            raise InputError(
                "task is for scenario=task or permute=per_task. This model needs none."
            )
        at = (task or 1) - 1
        self._competes = True if heads is None else heads == at
        self._order = None if orders is None else orders[at]

    def predict(self, new: Any) -> np.ndarray:
        """Classifies new rows.

        Args:
            new: A DataFrame, an array, a list of texts or files, or a path, with N rows.

        Returns:
            Each row's class, as the labels have it, [N].
        """
        return self.predictions(new)["prediction"].to_numpy()

    def predictions(self, new: Any, **reading: str | None) -> pd.DataFrame:
        """Gives the table that `ood-jax predict` prints.

        Args:
            new: A DataFrame, an array, a list of texts or files, or a path, with N rows.
            **reading: As for `in_blocks`.

        Returns:
            N rows, with a DataFrame's own index. After `prediction`, a network has `probability
            CLASS` for each class. Any other learner has `score CLASS`, such as a cosine.
        """
        return pd.concat(self.in_blocks(new, **reading))

    def in_blocks(
        self,
        new: Any,
        sheet: str | None = None,
        image_column: str | None = None,
        text_column: str | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`predictions`, some rows at a time.

        Args:
            new: The rows.
            sheet: A workbook's sheet, by its name or its number from 1.
            image_column: A table's column of paths, if it is not the one of training.
            text_column: The same for its column of text.

        Yields:
            Consecutive parts of the table that `predictions` gives.
        """
        layout, is_seen = self._inputs.layout, self._inputs.is_seen
        layout = dataclasses.replace(
            layout,
            image_column=image_column or layout.image_column,
            text_column=text_column or layout.text_column,
        )
        rows, unseen = read_new(new, layout, sheet), {}
        if not (count := len(rows.index)):
            yield pd.DataFrame(self._columns(np.zeros((0, len(self.classes)))))
            return
        if rows.frame is not None and layout.encoder and is_seen is not None:
            unseen = unseen_column(layout.encoder, rows.frame, rows.read(slice(None)), is_seen)
        is_encoded = self._inputs.backbone and not layout.has_text
        most = images_at_once(math.prod(layout.shape[:2])) if is_encoded else _MOST_ROWS
        size = min(most, count)
        for start in range(0, count, size):
            part = slice(start, start + size)
            columns = {"file": rows.files[part]} if rows.files else {}
            x = self._inputs(rows.read(part), None if rows.texts is None else rows.texts[part])
            columns |= self._columns(self._scores(x, start))
            marks = {name: values[part] for name, values in unseen.items()}
            yield pd.DataFrame(columns | marks, index=rows.index[part])

    def _scores(self, x: np.ndarray, start: int) -> np.ndarray:
        if self._order is not None:
            x = x.reshape(len(x), len(self._order), -1)[:, self._order].reshape(x.shape)
        is_whole = takes_any_value(type(self._restored.learner))
        scores = self._restored(x if is_whole else self._inputs.clipped(x))
        if (is_lost := np.isnan(scores).any(axis=1)).any():
            raise InputError(
                f"{self.method} cannot score row {start + is_lost.argmax() + 1:,}, counting from "
                "1. Look for extreme values in it. A neuron needs values from 0 to 1 that its "
                "orbit reaches."
            )
        return np.where(self._competes, scores, -np.inf)

    def _columns(self, scores: np.ndarray) -> dict[str, Any]:
        if isinstance(self._restored.learner, FineTuning):
            return prediction_columns(self.classes, scores)
        named = {f"score {name}": own for name, own in zip(self.classes, scores.T, strict=True)}
        return {"prediction": np.array(self.classes)[scores.argmax(axis=1)], **named}

    def __repr__(self) -> str:
        return f"FittedLearner({self.method!r}, seed={self.seed})"


def load_model(
    workdir: epath.PathLike,
    method: str | None = None,
    seed: int = 0,
    *,
    task: int | None = None,
    model: Any = None,
    learner: Any = None,
) -> FittedLearner:
    """A reported learner of a finished continual sweep. It needs none of the training data.

    Nothing that the workdir names is run, so your own code must be given again.

    Args:
        workdir: The sweep's folder or bucket path.
        method: A name in the report, followed by any swept fields, as in `replay epochs=1`. By
            default, the only one, or the best on validation rows if there were any.
        seed: Which seed's.
        task: The task that the new rows are of, counting from 1, with `scenario=task` or
            `permute=per_task`.
        model: Your own model, in any form that `Config.model` takes.
        learner: Your own learner's class or FILE.py:NAME.

    Returns:
        The learner as it was after its last task.
    """
    file = find_model_file(workdir, "continual")
    catalogue = Catalogue.read(file)
    entry, said = catalogue.choose(method, seed)
    if said:
        _LOGGER.warning(said)
    folder = arrays_folder(file)
    arrays = kept_arrays(folder, Place(entry.run_id, entry.tasks))
    like = jax.ShapeDtypeStruct((1, *catalogue.shape), catalogue.dtype)
    restored = Restored(rebuilt(entry.spec, like, model, learner), arrays, like)
    if entry.check is not None:
        restored.require_same(entry.check)
    stream = {k.removeprefix("stream/"): v for k, v in arrays.items() if k.startswith("stream/")}
    return FittedLearner(entry, restored, catalogue.inputs(folder), catalogue.classes, stream, task)
