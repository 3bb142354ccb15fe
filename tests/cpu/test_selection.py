"""The CPU lowering of `where`, against NumPy's bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ood_jax import cpu

pytestmark = pytest.mark.numbers


def test_every_kind_of_value_is_chosen_with_all_its_bits():
    rng = np.random.default_rng(0)
    special = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 3e38])
    values = rng.integers(0, 2**32, (2, 64, 64), np.uint32).view(np.float32)
    values[0, :8], values[1, :, :8] = special[:, None], special
    which = rng.random((64, 64)) < 0.5
    lowered = cpu.lower(jax.jit(jnp.where).trace(which, *values))
    assert "stablehlo.select" not in lowered.as_text()
    found = np.asarray(cpu.build(lowered)(which, *values))
    np.testing.assert_array_equal(found.view(np.uint32), np.where(which, *values.view(np.uint32)))


def test_a_relu_passes_no_gradient_where_it_is_off_even_if_that_is_not_finite():
    z = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    slopes = np.where(z > 0, z, np.float32(np.nan))
    (found,) = cpu.jit(lambda z, slopes: jax.vjp(jax.nn.relu, z)[1](slopes))(z, slopes)
    np.testing.assert_array_equal(found, np.maximum(z, 0))
