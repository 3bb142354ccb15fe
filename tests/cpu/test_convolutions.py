"""The CPU lowerings of convolutions, pooling and products, against sums written out in NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import cpu
from ood_jax.cpu import blocks, convolutions, winograd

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

    def in_groups(x, kernel):
        """Which takes the other lowering, by phases."""
        return jax.vmap(convolve)(x[None].repeat(2, 0), kernel[None].repeat(2, 0))[1]

    lowered = cpu.lower(jax.jit(lambda *two: [convolve(*two), in_groups(*two)]).trace(x, kernel))
    expected = np.einsum("nhwiab,abio->nhwo", windows, kernel)
    assert_allclose(lowered.compile()(x, kernel), [expected] * 2, atol=1e-5)


def compiled(function, *arguments):
    lowered = cpu.lower(jax.jit(function).trace(*arguments))
    return lowered.as_text(), cpu.build(lowered)(*arguments)


def sums_and_gradients(count, size, channels, window, strides, padding, layout):
    """Holds a convolution and its two gradients to NumPy's. Returns the lowered text."""
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(count, *size, channels)), rng.normal(size=(*window, channels, 2))
    padded = np.pad(x, [(0, 0), *padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, (1, 2))
    windows = windows[:, :: strides[0], :: strides[1]]
    result = np.einsum("nhwiab,abio->nhwo", windows, kernel)
    slopes, by_padded = rng.normal(size=result.shape), np.zeros_like(padded)
    for a, b in np.ndindex(window):
        read = by_padded[:, a :: strides[0], b :: strides[1]]
        read[:, : result.shape[1], : result.shape[2]] += slopes @ kernel[a, b].T
    (top, _), (left, _) = padding
    by_x = by_padded[:, top : top + size[0], left : left + size[1]]
    by_kernel = np.einsum("nhwiab,nhwo->abio", windows, slopes)

    def laid_out(image, kernel, result):
        arrays = zip((image, kernel, result), ("NHWC", "HWIO", "NHWC"), layout, strict=True)
        return [np.einsum(f"{old}->{new}", one).astype(np.float32) for one, old, new in arrays]

    def with_gradients(x, kernel, slopes):
        def convolve(x, kernel):
            return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, layout)

        result, backward = jax.vjp(convolve, x, kernel)
        return *backward(slopes), result

    text, found = compiled(with_gradients, *laid_out(x, kernel, slopes))
    for ours, expected in zip(found, laid_out(by_x, by_kernel, result), strict=True):
        assert_allclose(ours, expected, atol=1e-4)
    return text


LAST, FIRST = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


@pytest.mark.slow
@pytest.mark.filterwarnings("error:ood_jax's CPU lowerings")
@pytest.mark.parametrize(
    ("count", "size", "padding", "layout"),
    [(6, (7, 10), ((1, 1), (1, 1)), LAST), (5, (9, 8), ((0, 2), (1, 0)), FIRST)],
)
def test_winograds_form_gives_the_sums_and_their_gradients(
    count, size, padding, layout, monkeypatch
):
    monkeypatch.setattr(winograd, "pays", lambda *sizes: True)
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", 40)
    text = sums_and_gradients(count, size, 4, (3, 3), (1, 1), padding, layout)
    assert "stablehlo.convolution" not in text


@pytest.mark.slow
@pytest.mark.filterwarnings("error:ood_jax's CPU lowerings")
@pytest.mark.parametrize(
    "case",
    [
        (6, (12, 15), 3, (3, 3), (2, 2), ((1, 1), (1, 1)), LAST),
        (25, (14, 20), 4, (2, 3), (2, 3), ((0, 2), (2, 0)), FIRST),
        (7, (24, 22), 2, (1, 1), (2, 2), ((0, 0), (0, 0)), LAST),
    ],
)
def test_blocks_of_images_give_the_sums_and_their_gradients(case, monkeypatch):
    monkeypatch.setattr(blocks, "_FEWEST_VALUES", 0)
    monkeypatch.setattr(blocks, "_VALUES_AT_ONCE", 0)
    monkeypatch.setattr(blocks, "_FEWEST_PIXELS", 80)
    monkeypatch.setattr(blocks, "_WINDOWS_AT_ONCE", 200)
    monkeypatch.setattr(convolutions, "_FEWEST_PIXELS", 0)
    text = sums_and_gradients(*case)
    assert "stablehlo.gather" in text
    assert "stablehlo.scatter" in text
    assert "dynamic_update_slice" in text


@pytest.mark.slow
@given(size=axes(3, 7), window=axes(1, 3), stride=axes(1, 3), padding=axes(0, 1))
def test_pooling_gives_the_largest_or_the_mean_of_each_window(size, window, stride, padding):
    x = np.random.default_rng(0).normal(size=(2, *size, 3)).astype(np.float32)
    x[0, 0, 0] = np.nan
    padded = np.pad(x, [(0, 0), padding, padding, (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, (1, 2))
    text, found = compiled(lambda x: nn.max_pool(x, window, stride, [padding] * 2), x)
    assert "reduce_window" not in text
    np.testing.assert_array_equal(found, windows[:, :: stride[0], :: stride[1]].max(axis=(4, 5)))
    text, found = compiled(lambda x: nn.avg_pool(x, window, stride, [padding] * 2), x)
    assert "reduce_window" not in text
    windows = np.where(np.isinf(windows), 0, windows)[:, :: stride[0], :: stride[1]]
    assert_allclose(found, windows.mean(axis=(4, 5)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:ood_jax's CPU lowerings")
@example(window=(3, 3), dilation=(2, 2), before=(2, 2), after=(2, 2), channels=(3, 2), count=6)
@example(window=(3, 2), dilation=(1, 3), before=(-1, 4), after=(3, -1), channels=(3, 1), count=5)
@example(window=(3, 2), dilation=(1, 3), before=(-1, 4), after=(3, -1), channels=(1, 3), count=5)
@given(
    window=axes(1, 3),
    dilation=axes(1, 3),
    before=axes(0, 3),
    after=axes(0, 3),
    channels=axes(1, 3),
    count=st.integers(4, 6),
)
def test_a_narrow_kernels_gradient_is_the_sum_over_its_windows(
    window, dilation, before, after, channels, count
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 23, 24, channels[0])).astype(np.float32)
    padded = np.pad(x, [(0, 0), (5, 5), (5, 5), (0, 0)])
    padded = padded[:, 5 - before[0] : after[0] - 5, 5 - before[1] : after[1] - 5]
    spans = (np.array(window) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (1, 2))
    windows = windows[..., :: dilation[0], :: dilation[1]]
    slopes = rng.normal(size=(*windows.shape[:3], channels[1])).astype(np.float32)

    def gradient(x, slopes):
        def convolve(kernel):
            padding = [*zip(before, after, strict=True)]
            return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, None, dilation, LAST)

        return jax.linear_transpose(convolve, np.zeros((*window, *channels), np.float32))(slopes)

    text, (found,) = compiled(gradient, x, slopes)
    assert "stablehlo.convolution" not in text
    assert_allclose(found, np.einsum("nhwiab,nhwo->abio", windows, np.float64(slopes)), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "equation", ["ni,no->io", "no,ni->oi", "bni,bno->bio", "nbi,bno->bio", "mni,nmbo->ibo"]
)
@pytest.mark.parametrize("widths", [{"i": 5, "o": 24}, {"i": 64, "o": 70}])
def test_a_sum_over_the_first_axes_gives_numpys(equation, widths):
    sizes, rng = {"n": 300, "m": 2, "b": 3, **widths}, np.random.default_rng(0)
    shapes = [[sizes[axis] for axis in axes] for axes in equation.split("->")[0].split(",")]
    operands = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    text, found = compiled(lambda *two: jax.numpy.einsum(equation, *two), *operands)
    assert "optimization_barrier" in text
    assert_allclose(found, np.einsum(equation, *map(np.float64, operands)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:ood_jax's CPU lowerings")
def test_a_spread_kernel_that_covers_a_cropped_image_gives_the_sum_over_its_windows():
    rng, padding = np.random.default_rng(0), ((-1, 2), (1, -2))
    x, kernel = (rng.normal(size=s).astype("f") for s in [(2, 11, 18, 41), (5, 5, 41, 3)])
    padded = np.pad(x[:, 1:, :-2], [(0, 0), (0, 2), (1, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (9, 13), (1, 2))[..., ::2, ::3]

    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, None, (2, 3), LAST)

    text, found = compiled(convolve, x, kernel)
    assert "stablehlo.convolution" not in text
    assert_allclose(found, np.einsum("nhwiab,abio->nhwo", windows, kernel), atol=1e-3)


def test_an_option_that_xla_has_lost_is_left_out(monkeypatch):
    monkeypatch.setitem(cpu.COMPILER_OPTIONS, "xla_cpu_no_such_option", 1)
    assert cpu.jit(lambda x: 2 * x)(3.0) == 6
