"""Half-precision inputs give what the same values give in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose

from ood_jax import ops

RNG = np.random.default_rng(0)
# Sums of these pass float16's largest number, and squares of the gradients are below its smallest.
FEATURES = 50 + 30 * RNG.normal(size=(3, 2000, 3))
GRADIENTS = 1e-4 * RNG.normal(size=(3, 20))
OUTPUTS, TARGETS = 100 * RNG.normal(size=(2, 3, 2000))
MASK = RNG.random((3, 2000)) < 0.9
LOSSES, RISKS = RNG.exponential(size=2000), np.array([0.61, 0.63, 0.7])
SQUARED = optax.squared_error

CALLS = {
    "masked_mean": (FEATURES, MASK),
    "masked_variance": (FEATURES, MASK),
    "coral_penalty": (FEATURES, MASK),
    "mmd_penalty": (FEATURES[:, :50], MASK[:, :50]),
    "bottleneck_penalty": (FEATURES, MASK),
    "sd_penalty": (FEATURES, MASK),
    "irm_penalty": (SQUARED, OUTPUTS, TARGETS, MASK),
    "split_irm_penalty": (SQUARED, OUTPUTS, TARGETS, MASK),
    "head_gradient_variances": (SQUARED, FEATURES, OUTPUTS, TARGETS, MASK),
    "vrex_penalty": (RISKS,),
    "iga_penalty": (GRADIENTS,),
    "fishr_penalty": (GRADIENTS,),
    "cvar": (LOSSES, 0.3),
    "chi_square_risk": (LOSSES, 0.5),
    "quantile_risk": (RISKS, 0.99),
    "group_dro_update": (np.log(np.ones(3) / 3), RISKS, 0.01),
    "worst_group_update": (np.ones(3) / 3, RISKS, 1000),
    "min_norm_mixture": (FEATURES[0, :5] - 50,),
    "whitening": (FEATURES, MASK),
    "isr_mean_basis": (FEATURES, (TARGETS > 0).astype(int), 2, MASK),
    "screened_whitening": (FEATURES, TARGETS, 0, MASK),
}
MASKS = {
    "and_mask": (GRADIENTS, 0.5),
    "rescaled_and_mask": (GRADIENTS, 0.5),
    "sand_mask": (GRADIENTS, 0.5, 1.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("name", CALLS | MASKS)
def test_half_precision_adds_no_error_to_that_of_the_inputs(name, half):
    def result(dtype):
        def cast(value):
            is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            return value.astype(half).astype(dtype) if is_float else value

        arguments = (CALLS | MASKS)[name]
        return jax.tree.leaves(quick_jit(lambda: getattr(ops, name)(*map(cast, arguments)))())

    for actual, expected in zip(result(half), result(np.float32), strict=True):
        assert actual.dtype == (half if name in MASKS else np.float32)
        assert np.isfinite(expected).all()
        tolerances = (0.01, 2e-7) if name in MASKS else (1e-5, 0)
        assert_allclose(np.asarray(actual, float), expected, *tolerances)


def test_a_list_has_no_type_to_widen():
    assert ops.masked_mean([[1.0, 3.0, 9.0]], np.array([[True, True, False]])).tolist() == [2]
