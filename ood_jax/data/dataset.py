"""Labelled rows from several environments, on the host. Every reader returns one."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ood_jax.data.names import name_splits, name_values
from ood_jax.errors import InputError, choose

if TYPE_CHECKING:
    from ood_jax.data.encoding import TableEncoder

TASKS = ("auto", "classification", "regression")
MAX_CLASSES = 10_000
MAX_WHOLE_CLASSES = 20
_BY_ROW = ("x", "y", "env", "split", "group", "positions")


class Official(NamedTuple):
    """A benchmark's name, and its own metric: the worst accuracy among `groups`, each over all
    environments; or without groups, the accuracy over all rows.
    """

    name: str
    metric: str
    groups: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """N rows. `Dataset.from_arrays` makes one from raw values.

    Attributes:
        x: Images as uint8 [N, H, W, C], other integers as int32 [N, ...], or float32 [N, ...]. In
            [N, D], NaN is a missing value. A reader that is told to be `lazy` gives an
            `ImageFiles`.
        y: Positions in `class_names` as int32 [N], or float32 targets [N].
        env: Positions in `env_names`, int32 [N].
        env_names: The environments.
        class_names: The classes; None for regression.
        split: 0 for training, 1 for validation and 2 for test, int8 [N], if the data says.
        group: Positions in `group_names`, int32 [N], if metrics are wanted by other than class.
        group_names: The groups.
        categories: For each column of x[N, D], how many categories it numbers, or 0 if it is a
            quantity. A category is one of 0, 1, ...; any other value stands for none of them.
        notes: What the reader did that the user should know.
        encoder: For a table, what gives x for new rows.
        positions: For a table, where its rows are in it, [N]. Those without a label are not here.
        official: For a benchmark, how it is scored.
    """

    x: np.ndarray
    y: np.ndarray
    env: np.ndarray
    env_names: tuple[str, ...]
    class_names: tuple[str, ...] | None
    split: np.ndarray | None = None
    group: np.ndarray | None = None
    group_names: tuple[str, ...] = ()
    categories: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()
    encoder: "TableEncoder | None" = None
    positions: np.ndarray | None = None
    official: Official | None = None

    def __post_init__(self) -> None:
        numbered = {"y": self.class_names, "env": self.env_names, "group": self.group_names}
        for field, names in numbered.items():
            if names and (given := getattr(self, field)) is not None:
                object.__setattr__(self, field, as_positions(field, given, len(names)))
        if self.class_names is None and np.asarray(self.y).dtype.kind in "biu":
            # Everything downstream tells regression targets by their type.
            object.__setattr__(self, "y", np.asarray(self.y, np.float32))

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        env: ArrayLike | None = None,
        *,
        split: ArrayLike | None = None,
        group: ArrayLike | None = None,
        task: str = "auto",
    ) -> Self:
        """Checks the arrays, and numbers the classes, environments and groups in sorted order.

        Args:
            x: Inputs [N, ...]. With uint8 and three or four axes they are images. Other integers
                stay integers, if they fit in 32 bits.
            y: Labels or targets [N].
            env: Each row's environment [N], as numbers or text. By default there is one.
            split: Each row's split [N]: 0, 1, 2, or train, validation, test.
            group: Each row's group [N].
            task: "classification" or "regression". With "auto", floats are regression targets
                unless all are 0 or 1.

        >>> Dataset.from_arrays(np.eye(3), ["no", "yes", "no"], ["b", "a", "a"])
        Dataset(3 rows of (3,), 2 environments, 2 classes)
        """
        notes: list[str] = []
        x = _inputs(x, notes)
        given = {"y": y, "env": env, "split": split, "group": group}
        columns = {k: _column(k, v, len(x)) for k, v in given.items() if v is not None}
        task = choose(task, TASKS, "task")
        y, class_names = _targets(columns["y"], task)
        is_doubtful = task == "auto" and columns["y"].dtype.kind in "iu" and x.ndim == 2
        if is_doubtful and class_names and len(class_names) > MAX_WHOLE_CLASSES:
            notes.append(
                f"The label has {len(class_names):,} different whole numbers, and was taken as "
                "classes. Otherwise set task=regression."
            )
        env, env_names = name_values(columns.get("env", np.full(len(x), "data")), "environment")
        group, names = (None, ()) if group is None else name_values(columns["group"], "group")
        split = None if split is None else name_splits(columns["split"])
        return cls(x, y, env, env_names, class_names, split, group, names, notes=tuple(notes))

    def take(self, rows: np.ndarray) -> Self:
        """The dataset of the rows at these positions, with the same names and numbering."""
        arrays = {name: getattr(self, name) for name in _BY_ROW}
        chosen = {name: array[rows] for name, array in arrays.items() if array is not None}
        return dataclasses.replace(self, **chosen)

    def __repr__(self) -> str:
        task = "regression" if self.class_names is None else f"{len(self.class_names):,} classes"
        return (
            f"Dataset({len(self.x):,} rows of {self.x.shape[1:]}, "
            f"{len(self.env_names):,} environments, {task})"
        )


def as_positions(name: str, given: ArrayLike, count: int) -> np.ndarray:
    """The values as int32, if each is a position among `count` names."""
    values = np.asarray(given)
    is_number = values.dtype.kind in "biuf"
    fits = np.isin(values, np.arange(count)) if is_number else np.zeros(values.shape, bool)
    if not fits.all():
        raise InputError(
            f"{name} must hold positions among its {count:,} names, counting from 0, and it holds "
            f"{values[~fits].tolist()[0]!r}. Dataset.from_arrays numbers any values."
        )
    return values.astype(np.int32, copy=False)


def _inputs(given: ArrayLike, notes: list[str]) -> np.ndarray:
    x = np.asarray(given)
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"The inputs must be rows of numbers, not {x.dtype} of shape {x.shape}.")
    if x.dtype == np.uint8 and x.ndim in (3, 4):
        return x.reshape(*x.shape[:3], -1)
    x = x.reshape(len(x), *(x.shape[1:] or [1]))
    if x.dtype.kind in "iu":
        if int(x.min()) >= -(2**31) and int(x.max()) < 2**31:
            return x.astype(np.int32, copy=False)
        notes.append("The inputs are integers that do not fit in 32 bits, so they became float32.")
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, copy=False)
    unusable = np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)
    if unusable.any():
        where = np.unravel_index(unusable.argmax(), x.shape)
        raise InputError(f"The inputs hold {x[where]} in row {where[0]}, counting from 0.")
    return x


def _column(name: str, given: ArrayLike, rows: int) -> np.ndarray:
    column = np.asarray(given)
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} must have shape ({rows},), one value a row, not {column.shape}.")
    return column.reshape(rows)


def _targets(y: np.ndarray, task: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
    if task == "auto" and y.dtype.kind == "f" and not np.isin(y[~np.isnan(y)], (0, 1)).all():
        task = "regression"
    if task != "regression":
        codes, names = name_values(y, "label")
        if len(names) < 2:
            raise InputError(f"Every row has the label {names[0]!r}, so there is nothing to learn.")
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"The label has {len(names):,} values, and the limit is {MAX_CLASSES:,} classes. "
                "For a quantity, set task=regression."
            )
        return codes, names
    if y.dtype.kind not in "biuf":
        raise InputError(f"Regression needs numbers as targets, not values like {str(y[0])!r}.")
    with np.errstate(over="ignore"):
        y = y.astype(np.float32)
    if (unusable := ~np.isfinite(y)).any():
        row = unusable.argmax()
        raise InputError(f"The target is {y[row]} in row {row}, counting from 0.")
    return y, None
