"""A dataset on the device, and the scaling that turns its rows into a model's inputs."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.data.dataset import Dataset, as_positions
from ood_jax.data.lookup import Wide, marked_as_one_hot, wide_columns
from ood_jax.data.one_hot import features_of, is_code, seen_features
from ood_jax.data.text import NGrams, Tokenizer
from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk
from ood_jax.pytree import derived_field
from ood_jax.window import Window, take_rows

_VALUES_AT_ONCE = 2**22


class Rows(struct.PyTreeNode):
    """A `Dataset`'s arrays. Images stay uint8, and categories stay codes, until they are batched.

    Attributes:
        x: [N, ...]. It may be `OnDisk`, and is then a `Window` inside a streamed run.
        y: [N].
        env: [N].
        group: Below `n_groups`, [N].
        split: 0, 1 or 2, [N].
        columns: For a table with categories, the column of x that each feature reads, [F].
        codes: The category that each feature stands for, or -1 for a quantity, [F].
        n_groups: Static.
        standardise: Whether the columns of x[N, D] are standardised, unless `keeps_integers`.
            Static.
        wide: The columns with so many categories that looking them up is quicker. Static.
    """

    x: Array
    y: Array
    env: Array
    group: Array
    split: Array
    columns: Array | None
    codes: Array | None
    n_groups: int = struct.field(pytree_node=False)
    standardise: bool = struct.field(pytree_node=False, default=True)
    wide: tuple[Wide, ...] = derived_field(())

    @classmethod
    def of(cls, dataset: Dataset, group: np.ndarray, n_groups: int) -> Self:
        """The rows of a dataset, which fall into these groups."""
        if dataset.texts is not None:
            raise InputError("Rows would lose the texts of this data. Use TextRows.with_texts.")
        group = as_positions("group", group, n_groups)
        columns = codes = None
        if dataset.categories and any(dataset.categories):
            features = [
                (column, code)
                for column, count in enumerate(dataset.categories)
                for code in range(count) or [-1]
            ]
            columns, codes = np.array(features, np.int32).T
        wide = wide_columns([*map(int, dataset.categories or ())])
        split = np.zeros(len(group), np.int8) if dataset.split is None else dataset.split
        arrays: list = [dataset.x, dataset.y, dataset.env, group, split, columns, codes]
        return cls(*arrays, n_groups=n_groups, wide=wide)  # type: ignore[misc]

    @property
    def keeps_integers(self) -> bool:
        """Whether a model gets x as the integers that it holds, which may be ids."""
        is_image = self.x.dtype == np.uint8 and (self.x.ndim > 2 or not self.standardise)
        return (
            bool(jnp.issubdtype(self.x.dtype, jnp.integer)) and not is_image and self.codes is None
        )

    @property
    def is_costly(self) -> bool:
        """Whether a row is an image or a sequence, of which a model can take few at once."""
        return self.x.ndim > 2

    def as_quantities(self) -> Self:
        """The rows with such integers as floats, which a `Scaling` standardises like any others."""
        return self.replace(x=self.x.astype(np.float32)) if self.keeps_integers else self


class TextRows(Rows):
    """`Rows` with a text beside each row of x[N, D], where D may be 0.

    A model gets n-grams in one array, after the features of x. It gets tokens as a dict of "ids"
    and "mask", and of those features as "columns" if there are any.

    Attributes:
        text: From `NGrams.encode` or `Tokenizer.encode`, [N, ...]. Like x, it may be streamed.
    """

    text: Any = None

    @classmethod
    def with_texts(cls, dataset: Dataset, group: np.ndarray, n_groups: int, text: Any) -> Self:
        """As `Rows.of`, with the dataset's `texts` in their encoded form."""
        return cls.of(dataclasses.replace(dataset, texts=None), group, n_groups).replace(text=text)

    @property
    def is_costly(self) -> bool:
        return self.text.dtype != np.uint8

    def beside_text(self, features: Array, indices: Any) -> Any:
        """The model's inputs, from the features of these rows' x."""
        text = take_rows(self.text, indices)
        if text.dtype == np.uint8:
            return jnp.concatenate([features, NGrams.inputs(text)], axis=-1)
        return Tokenizer.inputs(text) | ({"columns": features} if features.shape[-1] else {})


class Scaling(struct.PyTreeNode):
    """What training rows say of the inputs and targets. No other row has any effect on it.

    Attributes:
        x: The offset and the factor of each column of a table, both [D]; else None.
        y: The mean and the deviation of a regression's targets; else None.
        seen: Whether each of `Rows.codes` is a quantity or a category that training has, [F].
    """

    x: tuple[Array, Array] | None
    y: tuple[Array, Array] | None
    seen: Array | None

    @classmethod
    def fit(cls, rows: Rows, is_training: Array) -> Self:
        """From the rows where `is_training[N]`."""
        x = y = seen = None
        if rows.x.ndim == 2 and rows.standardise and rows.x.shape[1]:
            mean, deviation = _column_moments(rows.x, is_training)
            # A column that never varies in training can say nothing, whatever it holds later.
            x = mean, jnp.where(deviation > 0, 1 / deviation, 0)
        if jnp.issubdtype(rows.y.dtype, jnp.floating):
            mean, deviation = _moments(rows.y, is_training)
            y = mean, jnp.where(deviation > 0, deviation, 1)
        if rows.columns is not None and rows.codes is not None:
            seen = _seen(rows.x, is_training, rows.columns, rows.codes)
        return cls(x, y, seen)

    def inputs(self, rows: Rows, indices: Array) -> Any:
        """The model's inputs for these rows, [*indices.shape, ...].

        Images are divided by 255. A table's quantities are standardised, with the mean where one is
        missing, and its categories are one-hot. Other integers stay as they are. `TextRows` add
        their text.
        """
        features = self._features(rows, indices)
        return rows.beside_text(features, indices) if isinstance(rows, TextRows) else features

    def _features(self, rows: Rows, indices: Array) -> Array:
        x = take_rows(rows.x, indices)
        if rows.keeps_integers:
            return x
        if self.x is None:
            return x / np.float32(255) if x.dtype == np.uint8 else x
        quantities = jnp.where(jnp.isnan(x), 0, (x - self.x[0]) * self.x[1])
        if rows.columns is None or rows.codes is None or self.seen is None:
            return quantities
        layout = rows.columns, rows.codes, (seen := jnp.asarray(self.seen))
        features = functools.partial(features_of, x, quantities, layout)
        if not rows.wide:
            return features(())
        wide, start, stop = np.array(rows.wide).T
        positions = start + x[..., wide].astype(int)
        is_known = is_code(x[..., wide], stop - start) & seen.at[positions].get(mode="clip")
        positions = jnp.where(is_known, positions, len(seen))
        return marked_as_one_hot(features(()), features(rows.wide), positions)

    def targets(self, rows: Rows, indices: Array) -> Array:
        """Their classes, or their standardised targets."""
        y = jnp.asarray(rows.y).at[indices].get(mode="clip")
        return y if self.y is None else (y - self.y[0]) / self.y[1]


def _seen(x: Any, is_training: Array, columns: Array, codes: Array) -> Array:
    """`seen_features`, for which the host reads an array that is streamed."""
    if not isinstance(x, Window):
        return seen_features(x, is_training, columns, codes)

    def on_host(*given: Any) -> np.ndarray:
        is_training, columns, codes = map(np.asarray, given)
        training, seen = np.flatnonzero(is_training), codes < 0
        for rows in np.array_split(training, len(training) * len(codes) // _VALUES_AT_ONCE + 1):
            seen |= (x.source.read(rows)[:, columns] == codes).any(axis=0)
        return seen

    shape = jax.ShapeDtypeStruct(codes.shape, bool)
    return jax.pure_callback(on_host, shape, is_training, columns, codes, vmap_method="sequential")


def _column_moments(x: Any, is_training: Array) -> tuple[Array, Array]:
    """Those of each column's values in training rows. The host reads an array that is streamed."""
    dtype = jnp.result_type(x.dtype, 1.0)
    if isinstance(x, Window):
        shapes = (jax.ShapeDtypeStruct(x.shape[1:], dtype),) * 2
        on_host = functools.partial(_moments_on_disk, x.source, dtype)
        return jax.pure_callback(on_host, shapes, is_training, vmap_method="sequential")
    values = jnp.asarray(x, dtype)
    return _moments(values, is_training[:, None] & ~jnp.isnan(values))


def _moments_on_disk(x: OnDisk, dtype: Any, is_training: Any) -> tuple[np.ndarray, np.ndarray]:
    """In one pass, with sums about each column's first value, so that a constant gives 0."""
    training = np.flatnonzero(np.asarray(is_training))
    origin, (count, total, squares) = np.full(x.shape[1], np.nan), np.zeros((3, x.shape[1]))
    for rows in np.array_split(training, len(training) * x.shape[1] // _VALUES_AT_ONCE + 1):
        values = x.read(rows).astype(np.float64)
        is_given = ~np.isnan(values)
        first = values[is_given.argmax(axis=0), np.arange(x.shape[1])]
        origin = np.where(np.isnan(origin), first, origin)
        values = np.where(is_given, values - origin, 0)
        count += is_given.sum(axis=0)
        total += values.sum(axis=0)
        squares += np.square(values).sum(axis=0)
    mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return (np.nan_to_num(origin) + mean).astype(dtype), deviation.astype(dtype)


def _moments(values: Array, counted: Array) -> tuple[Array, Array]:
    """The mean and deviation over the first axis. A constant has deviation 0 exactly."""
    count = jnp.maximum(counted.sum(axis=0), 1)
    low = jnp.where(counted.any(axis=0), jnp.min(values, 0, initial=jnp.inf, where=counted), 0)
    span = jnp.max(values - low, axis=0, initial=0, where=counted)
    # In [0, 1], so that no square overflows or vanishes.
    units = jnp.where(counted, (values - low) / jnp.where(span > 0, span, 1), 0)
    mean = units.sum(axis=0) / count
    variance = jnp.sum((units - mean) ** 2, axis=0, where=counted) / count
    return low + span * mean, span * jnp.sqrt(variance)
