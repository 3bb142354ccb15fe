import colorsys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import ops

KEYS = jax.random.split(jax.random.key(0), 2000)
RAMPS = np.float32(np.stack([*np.mgrid[:24, :24], np.zeros((24, 24))], axis=-1))


def many(function, *arguments):
    return np.asarray(jax.jit(jax.vmap(lambda key: function(key, *arguments)))(KEYS))


@given(st.lists(st.integers(0, 8), min_size=3, max_size=3), st.floats(-0.5, 0.5))
def test_hue_turns_as_in_colorsys(levels, turns):
    colour = np.float32(levels) / 8
    hue, saturation, value = colorsys.rgb_to_hsv(*colour.tolist())
    expected = colorsys.hsv_to_rgb((hue + turns) % 1, saturation, value)
    assert_allclose(jax.jit(ops.shift_hue)(colour[None, None], turns)[0, 0], expected, atol=1e-5)


@pytest.mark.slow
def test_crops_lie_inside_and_have_the_stated_areas_and_shapes():
    crops = many(ops.random_resized_crop, RAMPS, 0.7)
    # A ramp's slope is the box's share of the side.
    height, width = (crops[:, 12, 12, :2] - crops[:, 11, 11, :2]).T
    assert_allclose([(height * width).min(), (height * width).max()], [0.7, 1], atol=0.04)
    assert_allclose([(width / height).min(), (width / height).max()], [3 / 4, 4 / 3], atol=0.05)
    top = crops[:, 12, 12, 0] + 0.5 - 12.5 * height
    assert_allclose(top, top.round(), atol=1e-3)
    assert top.min() > -0.01
    assert (top + 24 * height).max() < 24.01
    assert_allclose(crops[:, 11:13, 11:13, :2].mean(axis=(0, 1, 2)), 11.5, atol=0.1)


@pytest.mark.slow
def test_jitter_scales_brightness_contrast_and_saturation_apart():
    image = np.float32([[[0.35, 0.3, 0.25], [0.45, 0.45, 0.45]]])
    luma = np.array([0.299, 0.587, 0.114])
    changed = many(ops.colour_jitter, image, 0.3, 0.0)[:, 0]
    brightness = (changed @ luma).mean(axis=1) / (image @ luma).mean()
    contrast = np.diff(changed @ luma)[:, 0] / np.diff(image @ luma).item() / brightness
    saturation = (changed[:, 0, 0] - changed[:, 0, 2]) / 0.1 / brightness / contrast
    factors = np.array([brightness, contrast, saturation])
    assert_allclose(np.quantile(factors, [0, 0.5, 1], axis=1).T, [[0.7, 1, 1.3]] * 3, atol=0.02)
    assert_allclose(np.corrcoef(factors), np.eye(3), atol=0.08)


@pytest.mark.slow
def test_half_are_flipped_and_a_tenth_grey():
    images = many(ops.augment_image, (RAMPS[:, :, 1:2] + 8) / 40 * np.float32([1, 0.8, 0.6]))
    brightness = images.max(axis=-1)
    assert_allclose((brightness[:, 0, 0] > brightness[:, 0, -1]).mean(), 0.5, atol=0.04)
    assert_allclose((np.ptp(images, axis=-1) < 1e-6).all(axis=(1, 2)).mean(), 0.1, atol=0.025)
    assert -1e-6 <= images.min() <= images.max() <= 1 + 1e-6
