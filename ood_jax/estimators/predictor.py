"""A trained learner with the scaling of its inputs, which predicts and can be pickled."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax import cpu
from ood_jax.algorithms import Learner, LearnerState
from ood_jax.data import Rows
from ood_jax.data.lookup import looking_up
from ood_jax.data.rows import Scaling
from ood_jax.errors import InputError
from ood_jax.ops.precision import full_precision
from ood_jax.pytree import fields_of
from ood_jax.studies.shared.learners import learner_class
from ood_jax.studies.shared.models import build_model
from ood_jax.sweep.identity import Describer

# Rows are predicted in blocks of one size, so that there is one program: for vectors, and images.
_BLOCK_ROWS = 1024, 64


def jitted(function: Callable[..., Any], learner: Learner) -> Callable[..., Any]:
    """`jax.jit`, whose programs all fits share. A user's code is traced anew, as it may change."""
    describe = Describer()
    describe(learner)
    return (cpu.jit if describe.met_foreign_code else _shared_jit)(function)


_shared_jit = functools.cache(cpu.jit)


@dataclasses.dataclass
class Predictor:
    """From rows as `Dataset.x` has them, to logits or to targets in their own units, [N, C].

    Attributes:
        learner: With its model.
        state: What it needs to predict.
        scaling: Fitted on the training rows.
        layout: No rows, with the types and the categories of those that trained.
        files: The FILE.py:NAME of the "algorithm" and of the "model", where they have one.
    """

    learner: Learner
    state: LearnerState
    scaling: Scaling
    layout: Rows
    files: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, learner: Learner, state: LearnerState, scaling: Scaling, rows: Rows) -> Self:
        """It keeps none of the rows."""
        by_row = {name: getattr(rows, name) for name in ("x", "y", "env", "group", "split")}
        empty = {name: np.zeros((0, *a.shape[1:]), a.dtype) for name, a in by_row.items()}
        return cls(learner, *jax.device_get((state, scaling, rows.replace(**empty))))

    def from_files(self, **given: Any) -> Self:
        """Notes which parts a file defines, since pickle cannot find such classes by name."""
        parts = {k: v.rpartition(":") for k, v in given.items() if isinstance(v, str)}
        files = {
            part: f"{pathlib.Path(place).expanduser().resolve()}:{name}"
            for part, (place, _, name) in parts.items()
            if place.casefold().endswith(".py")
        }
        return dataclasses.replace(self, files=files)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        like = self.layout.x
        if x.shape[1:] != like.shape[1:]:
            raise InputError(f"A row has shape {x.shape[1:]}, and in fit it had {like.shape[1:]}.")
        given, x = x, x.astype(like.dtype, copy=False)
        if like.dtype.kind in "iu" and not np.array_equal(given, x):
            raise InputError(f"X was {like.dtype} in fit, and these values do not fit that type.")
        size, blocks = _BLOCK_ROWS[x.ndim > 2], []
        fitted = jax.device_put((self.learner, self.state, self.scaling))
        for start in range(0, len(x), size):
            block = x[start : start + size]
            padded = np.pad(block, [(0, size - len(block))] + [(0, 0)] * (x.ndim - 1))
            outputs = self._function(*fitted, self.layout.replace(x=padded), len(block))
            blocks.append(np.asarray(outputs, float)[: len(block)])
        return np.concatenate(blocks)

    @functools.cached_property
    def _function(self) -> Callable[..., Array]:
        return jitted(_outputs, self.learner)

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields = {f.name: getattr(self.learner, f.name) for f in fields_of(self.learner)}
        parts = fields | {"algorithm": type(self.learner)} | self.files
        outputs = (
            self(np.zeros((1, *self.layout.x.shape[1:]))).shape[1] if "model" in self.files else 0
        )
        return state | {"learner": (parts, outputs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        given, outputs = state["learner"]
        parts = dict(given)
        if "model" in self.files:
            rows = self.layout.replace(
                x=np.zeros((1, *self.layout.x.shape[1:]), self.layout.x.dtype)
            )
            inputs = jax.eval_shape(self.scaling.inputs, rows, np.zeros(3, np.int32))
            parts["model"] = build_model(parts["model"], inputs, outputs)
        self.learner = learner_class(parts.pop("algorithm"))(**parts)


@full_precision()
def _outputs(
    learner: Learner, state: LearnerState, scaling: Scaling, rows: Rows, count: Array
) -> Array:
    every = jnp.arange(len(rows.x))
    sets = (every >= count).astype(int)  # The rows past the count are padding.
    outputs = looking_up(
        rows.wide, lambda: learner.predict_sets(state, scaling.inputs(rows, every), sets)
    )
    outputs = outputs.reshape(len(every), -1)
    return outputs if scaling.y is None else scaling.y[0] + scaling.y[1] * outputs
