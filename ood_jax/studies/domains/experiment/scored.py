"""A run's outputs on the rows that it scored, on the host. A run's id covers this file's code."""

from typing import NamedTuple, Self

import numpy as np

from ood_jax.data.splits import TEST, UNUSED
from ood_jax.sweep import Record, Results
from ood_jax.sweep.observers import Values

_TRAINING = ("loss", "penalty", "risks")


class Scored(NamedTuple):
    """The n rows of one evaluation: all that validate and test, and a sample of those that train.

    Attributes:
        outputs: Logits, of which the logistic loss has one; or a regression's predictions in the
            targets' own units, [n, C].
        labels: Positions among the classes, or targets, [n].
        row: Each one's position in the `Dataset`, [n].
        part: `TRAIN`, `VALIDATION` or `TEST`, [n].
        env: [n].
        group: [n].
    """

    outputs: np.ndarray
    labels: np.ndarray
    row: np.ndarray
    part: np.ndarray
    env: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, values: Values) -> Self:
        """From the unrecorded values of a `DomainExperiment`."""
        cells, counts = values["scored/cells"], values["scored/counts"]
        real = np.flatnonzero(cells < counts[:UNUSED].size)
        given = (values[f"scored/{name}"][real] for name in ("outputs", "labels", "row"))
        return cls(*given, *np.unravel_index(cells[real], counts.shape))

    def where(self, index: np.ndarray) -> Self:
        """The rows that a mask or an array of positions picks."""
        return type(self)(*(array[index] for array in self))


def training_metrics(values: Values) -> dict[str, np.ndarray]:
    """The training loss, the penalty and each environment's risk, if the run has them."""
    return {name: values[f"training/{name}"] for name in _TRAINING if f"training/{name}" in values}


def to_keep(values: Values) -> dict[str, np.ndarray]:
    """What a model's file holds: its variables, and its outputs on the test rows."""
    scored = Scored.of(values)
    tested = np.flatnonzero(scored.part == TEST)
    test = scored.where(tested[np.argsort(scored.row[tested])])
    # There are at most 4,096 cells, and these have a value for every row of every chosen run.
    test = test._replace(env=test.env.astype(np.int16), group=test.group.astype(np.int16))
    return {
        **{name: values[name] for name in values if not name.startswith(("scored/", "training/"))},
        **{f"test/{name}": array for name, array in test._asdict().items() if name != "part"},
    }


def test_rows(results: Results, record: Record, step: int) -> Scored | None:
    """A chosen run's test rows in the data's order, or None if its model has no file."""
    if (kept := results.kept(record, step, "test/")) is None:
        return None
    arrays = {name.removeprefix("test/"): array for name, array in kept.arrays.items()}
    arrays |= {name: arrays[name].astype(np.int32) for name in ("env", "group")}
    return Scored(**arrays, part=np.full(len(arrays["row"]), TEST))


test_rows.__test__ = False  # type: ignore[attr-defined]  # Despite its name, for pytest.
