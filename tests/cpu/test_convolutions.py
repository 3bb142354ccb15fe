"""The CPU lowering of convolutions, against sums written out in NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import cpu

pytestmark = pytest.mark.numbers


def axes(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@pytest.mark.slow
@pytest.mark.filterwarnings("error:ood_jax's CPU lowerings")
@example(size=(4, 4), window=(1, 2), spread=(1, 1), before=(-1, -1), after=(1, 1))
@example(size=(5, 5), window=(3, 3), spread=(2, 2), before=(0, 0), after=(2, 2))
@given(size=axes(4, 6), window=axes(1, 4), spread=axes(1, 3), before=axes(-1, 4), after=axes(-1, 4))
def test_a_spread_input_gives_the_sum_over_its_windows(size, window, spread, before, after):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(np.float32) for s in ((2, *size, 3), (*window, 3, 2)))
    spaced = np.zeros((2, *((np.array(size) - 1) * spread + 1), 3))
    spaced[:, :: spread[0], :: spread[1]] = x
    padded = np.pad(spaced, [(0, 0), (5, 5), (5, 5), (0, 0)])
    padded = padded[:, 5 - before[0] : after[0] - 5, 5 - before[1] : after[1] - 5]
    assume(np.all(np.array(padded.shape[1:3]) >= window))
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, (1, 2))

    def convolve(x, kernel):
        padding, layout = [*zip(before, after, strict=True)], ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, spread, None, layout)

    lowered = cpu.lower(jax.jit(convolve).trace(x, kernel))
    expected = np.einsum("nhwiab,abio->nhwo", windows, kernel)
    assert_allclose(lowered.compile()(x, kernel), expected, atol=1e-5)
