import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from ood_jax.data.dataset import Dataset
from ood_jax.data.tasks.mnist import colored_mnist, rotated_mnist
from ood_jax.errors import InputError


def numbered(train, test=0, digits=range(10)):
    """Images that spell their row in pixels that subsampling keeps. Test rows come first."""
    row = np.arange(train + test)
    x = np.full((len(row), 4, 4), 255, np.uint8)
    x[:, 0, 0], x[:, 0, 2] = row // 256, row % 256
    split = np.where(row < test, 2, 0) if test else None
    return Dataset.from_arrays(x, np.resize(digits, len(row)), split=split)


def source_rows(dataset):
    grey = dataset.x.sum(-1, dtype=int)
    return 256 * grey[:, 0, 0] + grey[:, 0, grey.shape[2] // 2]


@pytest.mark.parametrize(("recipe", "side"), [("irm", 2), ("domainbed", 4)])
def test_labels_and_colours_flip_at_the_published_rates(recipe, side):
    made = colored_mnist(numbered(60_000), 0, recipe=recipe)
    assert (made.x.shape, made.x.dtype) == ((60_000, side, side, 2), np.uint8)
    assert (made.env_names, made.split) == (("0.1", "0.2", "0.9"), None)
    lit = made.x.any((1, 2))
    assert (lit.sum(1) == 1).all()
    noisy = made.y != (source_rows(made) % 10 < 5)
    flipped = lit.argmax(1) != made.y
    for env, rate in enumerate([0.1, 0.2, 0.9]):
        rows = made.env == env
        assert noisy[rows].mean() == pytest.approx(0.25, abs=0.015)
        assert flipped[rows].mean() == pytest.approx(rate, abs=0.01)
        assert (noisy & flipped)[rows].mean() == pytest.approx(0.25 * rate, abs=0.015)


def test_the_irm_recipe_holds_out_the_last_sixth_of_the_training_images():
    made = colored_mnist(numbered(600, 100), 0)
    rows = source_rows(made)
    assert np.bincount(made.env).tolist() == [250, 250, 100]
    assert rows[made.env == 2].tolist() == list(range(600, 700))
    assert sorted(rows[made.env < 2]) == list(range(100, 600))
    assert len(set(rows[made.env == 0] % 2)) == 2


@given(train=st.integers(10, 200), test=st.integers(0, 50), seed=st.integers(0, 2**32))
def test_domainbed_deals_each_row_once_and_greyscale_only_sums_the_channels(train, test, seed):
    source = numbered(train, test)
    made = colored_mnist(source, seed, recipe="domainbed")
    grey = colored_mnist(source, seed, recipe="domainbed", greyscale=True)
    assert sorted(source_rows(made)) == list(range(train + test))
    assert np.ptp(np.bincount(made.env)) <= 1
    np.testing.assert_array_equal(grey.x, made.x.sum(-1, keepdims=True))
    np.testing.assert_array_equal(grey.x, source.x[source_rows(made)])
    np.testing.assert_array_equal(grey.y, made.y)


@pytest.mark.parametrize("make", [colored_mnist, rotated_mnist])
def test_the_seed_decides(make):
    source = numbered(120)
    np.testing.assert_array_equal(make(source, 1).x, make(source, 1).x)
    assert (make(source, 1).x != make(source, 2).x).any()
    np.testing.assert_array_equal(source.x, numbered(120).x)


def test_a_missing_digit_moves_no_other_across_five():
    made = colored_mnist(numbered(6000, digits=[4, 5]), 0)
    assert made.y[source_rows(made) % 2 == 0].mean() == pytest.approx(0.75, abs=0.03)
    assert made.y[source_rows(made) % 2 == 1].mean() == pytest.approx(0.25, abs=0.03)


def test_rotation_is_anticlockwise_and_bilinear():
    images = np.zeros((12, 28, 28), np.uint8)
    images[:, 6:22, 8:20] = np.random.default_rng(0).integers(0, 256, (12, 16, 12))
    made = rotated_mnist(Dataset.from_arrays(images, np.arange(12), split=[0, 2] * 6), 0)
    assert (made.env_names, made.split) == (("0", "15", "30", "45", "60", "75"), None)
    assert (np.bincount(made.env).tolist(), sorted(made.y)) == ([2] * 6, list(range(12)))
    for x, row, env in zip(made.x, made.y, made.env, strict=True):
        expected = scipy.ndimage.rotate(images[row] / 1, 15 * env, reshape=False, order=1)
        np.testing.assert_allclose(x[..., 0], expected, atol=1.001)


def test_rotation_fills_corners_with_black_and_takes_grey_stored_as_rgb():
    made = rotated_mnist(Dataset.from_arrays(np.full((6, 28, 28, 3), 200, np.uint8), range(6)), 0)
    assert made.x.shape == (6, 28, 28, 1)
    assert made.x[:, 0, 0, 0].tolist() == [200, 0, 0, 0, 0, 0]


GREY = np.ones((12, 4, 4), np.uint8)
DIGITS = np.arange(12) % 10


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (GREY / 2, DIGITS, {}, "needs uint8 images"),
        (np.stack([GREY, GREY, 2 * GREY], -1), DIGITS, {}, "needs greyscale"),
        (GREY, DIGITS / 3, {}, "not regression"),
        (GREY, DIGITS % 3, {}, "not only 0, 1, 2"),
        (GREY, np.arange(12), {}, "12 classes"),
        (GREY[:2], [0, 9], {}, "at least 3 training images"),
        (GREY, DIGITS, {"recipe": "domainbad"}, "Did you mean 'domainbed'"),
        (GREY, DIGITS, {"seed": -1}, "seed must be"),
    ],
)
def test_unsuitable_data_is_refused(x, y, options, message):
    with pytest.raises(InputError, match=message):
        colored_mnist(Dataset.from_arrays(x, y), **{"seed": 0, **options})
