import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_jax import ops
from ood_jax.errors import InputError

MNIST, CIFAR = {"q": 0.336, "b": 0.331, "epsilon": 0.01}, {"q": 0.136, "b": 0.331, "epsilon": 0.008}
ALL = ("rate", "energy", "time", "entropy")
features = jax.jit(ops.gls_features, static_argnums=2)


def by_loop(x, q, b, epsilon, kind):
    path, z = [], q
    while not abs(x - z) < epsilon:
        path.append(z)
        z = z / b if z < b else (z - b if kind == "binary" else 1 - z) / (1 - b)
    p = sum(z >= b if kind == "binary" else z > b for z in path) / max(len(path), 1)
    entropy = -sum(s * math.log2(s) for s in (p, 1 - p) if s)
    return p, sum(z * z for z in path), len(path), entropy


@pytest.mark.parametrize(
    ("setting", "times", "rates"),
    [
        (
            MNIST,
            [1, 1, 37, 119, 0, 0, 0, 153, 120, 48, 236, 236],
            [1, 1, 0.567568, 0.596639, 0, 0, 0, 0.594771, 0.591667, 0.5625, 0.614407, 0.614407],
        ),
        (
            CIFAR,
            [9, 9, 2, 19, 8, 8, 239, 38, 49, 139, 72, 72],
            [
                4 / 9,
                4 / 9,
                0.5,
                0.421053,
                0.375,
                0.375,
                0.644351,
                0.5,
                0.55102,
                0.640288,
                5 / 9,
                5 / 9,
            ],
        ),
    ],
)
def test_chaosnets_firing_times_and_rates(setting, times, rates):
    levels = [0, 3, 32, 64, 84, 85, 88, 128, 192, 230, 254, 255]
    assert ops.gls_table(**setting, feature="time")[levels].tolist() == times
    assert ops.gls_table(**setting)[levels] == pytest.approx(rates, abs=5e-7)


def test_chaosfexs_four_features():
    expected = {
        0: (0.661972, 24.654003, 71, 0.922919),
        1: (1, 1.098004, 2, 0),
        32: (0.466667, 4.684503, 15, 0.996792),
        64: (0.363636, 3.080207, 11, 0.945660),
        85: (0, 0, 0, 0),
        128: (0.635802, 52.081785, 162, 0.946112),
        192: (0.592593, 33.696577, 108, 0.975119),
        230: (0.661538, 21.884674, 65, 0.923339),
        255: (1, 0.112896, 1, 0),
    }
    table = np.transpose([ops.gls_table(**MNIST, kind="tent", feature=name) for name in ALL])
    np.testing.assert_allclose(table[[*expected]], [*expected.values()], atol=5e-7, rtol=0)


@pytest.mark.parametrize(
    ("kind", "times", "rates"),
    [
        ("binary", [12718, 16301], [134.3887908047, 128.7046423013]),
        ("tent", [11648, 14841], [140.7962390404, 174.1950225087]),
    ],
)
def test_sums_over_all_levels_on_the_host_and_under_vmap_without_x64(kind, times, rates):
    sums = [ops.gls_table(**setting, kind=kind).sum() for setting in (MNIST, CIFAR)]
    assert sums == pytest.approx(rates, abs=1e-9)
    neurons = ops.gls_neuron(q=[0.336, 0.136], b=0.331, epsilon=[0.01, 0.008], kind=kind)
    levels = np.arange(256, dtype=np.uint8)
    for x in (levels, levels / np.float32(255)):
        found = jax.jit(jax.vmap(lambda own, x=x: ops.gls_features(own, x, ALL)))(neurons)
        assert found.dtype == np.float32
        assert found[..., 2].sum(axis=1).tolist() == times
        assert found[..., 0].sum(axis=1).tolist() == pytest.approx(rates, abs=1e-4)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from(["binary", "tent"]))
def test_real_stimuli_equal_a_plain_loop_even_on_either_side_of_each_break(seed, kind):
    rng = np.random.default_rng(seed)
    setting = {"q": rng.uniform(0.01, 0.99), "b": rng.uniform(0.2, 0.8), "epsilon": 0.02}
    neuron = ops.gls_neuron(**setting, kind=kind)
    x = np.concatenate([neuron.breaks, np.nextafter(neuron.breaks[1:], 0), [1], rng.random(20)])
    x = x.astype(np.float32)
    expected = np.array([by_loop(float(value), **setting, kind=kind) for value in x])
    found = neuron.pieces[np.searchsorted(neuron.breaks, x, side="right") - 1]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    if seed % 8 == 0:
        np.testing.assert_array_equal(features(neuron, x, ALL), found)


def test_the_maps_jit_and_vmap_and_follow_the_exact_orbit_for_a_while():
    for kind, step in {"binary": ops.skew_binary, "tent": ops.skew_tent}.items():
        orbits = jax.jit(jax.vmap(lambda q, step=step: ops.orbit(step, q, 0.331, 10)))
        found = orbits(jnp.array([0.336, 0.136]))
        for q, own in zip((0.336, 0.136), found, strict=True):
            exact = ops.exact_orbit(q=q, b=0.331, kind=kind, steps=10)
            np.testing.assert_allclose(own, exact, atol=2e-3)
    assert jax.grad(ops.skew_tent)(0.75, 0.5) == -2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": 0.5}, "degenerate: b = 0.5"),
        ({"q": 0.331}, "degenerate: with q = b"),
        ({"q": 0.0625, "b": 0.25}, "degenerate: it ends at 0"),
        ({"q": 0.0}, "q must be between 0 and 1"),
        ({"epsilon": np.nan}, "epsilon must be between"),
        ({"q": np.float32(0.336)}, "float32, which changes the orbit"),
        ({"steps": 100}, "never comes within epsilon of grey level"),
    ],
)
def test_a_neuron_that_cannot_work_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        ops.gls_table(**MNIST | change)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.array([0.3, 1.5]), "from 0.3 to 1.5"),
        (np.array([0.3, -0.1]), "from -0.1 to 0.3"),
        (np.array([0.3, np.nan]), "hold NaN"),
        (np.array([0.3, 1.0]), "never comes within epsilon of the stimulus 1"),
        (np.uint8([85, 255]), "of grey level 255"),
    ],
)
def test_a_stimulus_without_features_is_refused_or_under_jit_is_nan(x, message):
    neuron = ops.gls_neuron(**MNIST, steps=230)
    with pytest.raises(InputError, match=message):
        ops.gls_features(neuron, x)
    assert np.isnan(features(neuron, x, "rate")).tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "stride"), [(2, None), (3, 1)])
def test_block_features_equal_a_loop_over_padded_series(size, stride):
    image = np.random.default_rng(0).integers(0, 256, (5, 4, 2), np.uint8)
    image[:3, :3, 0] = 85  # It fires at once, so its series is empty.
    found = np.asarray(ops.block_features(ops.gls_neuron(**MNIST), image, size, stride))
    firing = ops.exact_orbit(q=0.336, b=0.331, steps=found.shape[-1]) >= 0.331
    times = ops.gls_table(**MNIST, feature="time")[image]
    assert found.shape[:3] == ((2, 2, 2) if stride is None else (3, 2, 2))
    for i, j, channel in np.ndindex(found.shape[:3]):
        top, left = i * (stride or size), j * (stride or size)
        block = times[top : top + size, left : left + size, channel].ravel()
        total = sum(1.0 * firing * (np.arange(len(firing)) < time) for time in block)
        expected = total / (np.linalg.norm(total) or 1)
        np.testing.assert_allclose(found[i, j, channel], expected, atol=1e-6)


@pytest.mark.parametrize("point", [(0.2, 0.3), (0.7, 0.6), (0.45, 0.55)])
def test_a_spot_moves_where_the_bakers_and_henons_maps_send_it(point):
    centres = (np.arange(200) + 0.5) / 200
    spot = np.hypot(centres[:, None] - point[0], centres - point[1])[..., None] < 0.02
    (u, v), (x, y) = point, 3 * np.array(point) - 1.5
    expected = {
        ops.baker_image: (2 * u % 1, v / 2 + (u > 0.5) / 2),
        ops.henon_image: (np.array([y + 1 - 1.4 * x**2, 0.3 * x]) + 1.5) / 3,
    }
    for warp, place in expected.items():
        moved = np.asarray(jax.jit(warp)(spot * np.uint8(200)))
        assert (moved.dtype, set(np.unique(moved))) == (np.uint8, {0, 200})
        assert centres[np.argwhere(moved[..., 0])].mean(axis=0) == pytest.approx(place, abs=0.01)


@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_matched_noise_moves_an_image_as_far_as_another_is_after_clipping(white, dtype):
    rng, noise = np.random.default_rng(0), jax.jit(ops.matched_noise)
    image = (white * rng.random((28, 28, 1)) * (rng.random((28, 28, 1)) < 0.3)).astype(dtype)
    for changed in (image, (0.8 * image).astype(dtype), image[::-1]):
        noisy = np.asarray(noise(jax.random.key(0), image, changed))
        assert (noisy.dtype, noisy.min(), noisy.max() <= white) == (dtype, 0, True)
        moved, wanted = (np.linalg.norm(x.astype(float) - image) for x in (noisy, changed))
        assert moved == pytest.approx(wanted, rel=0.01)
    # Noise pushes half of a black image's pixels down, so it cannot reach a white one.
    noisy = noise(jax.random.key(0), 0 * image, 0 * image + white)
    assert np.mean(noisy == white) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_step_function_refuses_to_give_a_gradient_of_zero():
    neuron, image = ops.gls_neuron(**MNIST), np.full((4, 4, 1), 0.5, np.float32)
    for function in (
        lambda w: ops.gls_features(neuron, w * image),
        lambda w: jax.jit(ops.gls_features)(neuron, w * image),
        lambda w: ops.block_features(neuron, w * image),
        lambda w: ops.henon_image(image, a=w),
    ):
        with pytest.raises(InputError, match="step function"):
            jax.eval_shape(jax.grad(lambda w, function=function: function(w).sum()), 1.0)

    def after(w):
        return (w * ops.gls_features(neuron, jax.lax.stop_gradient(w * image))).sum()

    assert jax.jit(jax.grad(after))(1.0) == pytest.approx(ops.gls_features(neuron, image).sum())
