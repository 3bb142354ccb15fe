"""A guard on a traced field holds for every concrete kind of number, and lets tracers pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ood_jax import algorithms as alg
from ood_jax import data, ops
from ood_jax.errors import InputError

KEY, LINEAR = jax.random.key(0), alg.LinearModel()
BATCH = data.Batch(np.ones((2, 2, 1), np.float32), np.ones((2, 2), np.float32))
GUARDED = {
    "irm": (lambda w: alg.IRMv1(LINEAR, "squared", irm_weight=w, form="scale_offset"), 2),
    "descent": (
        lambda t: alg.ANDMask(LINEAR, "squared", tau=t, form="descent").init(KEY, BATCH),
        1,
    ),
    "and_mask": (lambda t: alg.ANDMask(LINEAR, "squared", tau=t).init(KEY, BATCH), 2),
    "sand_mask": (lambda t: alg.SANDMask(LINEAR, "squared", tau=t).init(KEY, BATCH), 1),
    "gumbel": (lambda t: ops.gumbel_softmax(KEY, np.zeros(2), t), 0),
    "sort_of_clevr": (data.SortOfClevr, 7),
    "not_so_clevr": (data.NotSoClevr, 12),
}


@pytest.mark.parametrize(("make", "value"), GUARDED.values(), ids=GUARDED)
def test_guards(make, value):
    for kind in (int, float, np.int64, np.float32, np.float64, np.array, jnp.array):
        with pytest.raises(InputError):
            make(kind(value))
    jax.eval_shape(make, value)
