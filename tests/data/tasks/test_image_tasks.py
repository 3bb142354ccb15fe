import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ood_jax import data
from ood_jax.errors import InputError

COLOURS = ["red", "green", "blue", "orange", "black", "yellow"]
RGB = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 165, 0), (0, 0, 0), (255, 255, 0)]
SHAPES = ["square", "circle"]
HELD_OUT = [(0, 0), (1, 0), (2, 1), (3, 0), (4, 0), (5, 0)]
SIZES = (300, 100, 1200)


@jax.jit
def _draw(generator, key):
    return generator(key), generator.scenes(key)


def drawn(generator, seed=0):
    return jax.tree.map(np.asarray, _draw(generator, jax.random.key(seed)))


def painted(centres, colours, shapes):
    image = np.full((75, 75, 3), 255, np.uint8)
    for (x, y), colour, shape in zip(centres, colours, shapes, strict=True):
        for dx, dy in itertools.product(range(-5, 6), repeat=2):
            if SHAPES[shape] == "square" or math.hypot(dx, dy) <= 5:
                image[y + dy, x + dx] = RGB[colour]
    return image


def answer_in_words(question, centres, shapes):
    me = next(i for i, colour in enumerate(COLOURS) if f"the {colour} object" in question)
    others = [i for i in range(6) if i != me]
    far = {i: sum((centres[i] - centres[me]) ** 2) for i in others}
    if "left" in question or "top" in question:
        return "yes" if centres[me][int("top" in question)] < 37.5 else "no"
    if "How many" in question:
        return str(sum(shapes[i] == shapes[me] for i in others))
    pick = min if "nearest" in question else max if "farthest" in question else None
    return SHAPES[shapes[pick(others, key=far.get) if pick else me]]


@pytest.mark.slow
def test_every_sort_of_clevr_answer_follows_from_its_scene():
    task, scenes = drawn(data.SortOfClevr(2, SIZES))
    assert task.images.dtype == np.uint8
    lonely = 0
    for n, (centres, colours, shapes) in enumerate(zip(*scenes, strict=True)):
        if n % 20 == 0:
            np.testing.assert_array_equal(task.images[n], painted(centres, colours, shapes))
        gaps = np.linalg.norm(centres[:, None] - centres, axis=-1) + 999 * np.eye(6)
        assert gaps.min() >= 10
        for bits, answer in zip(task.questions[n], task.answers[n], strict=True):
            question, word = data.SortOfClevr.in_words(bits, answer)
            assert word == answer_in_words(question, centres, shapes)
            lonely += "nearest" in question and gaps[bits.argmax()].min() > 32
    assert lonely > 100  # Where the original generator picks the object itself.
    assert (scenes.centres.min(), scenes.centres.max()) == (5, 69)
    assert (task.questions[:, :10, 6] == 1).all()
    assert (task.questions[:, 10:, 7] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "relational"), [*enumerate([100, 77.9, 65.1, 61.4, 53.1, 45.6, 37.8])]
)
def test_held_out_combinations_and_the_shortcuts_published_accuracy(count, relational):
    task, scenes = drawn(data.SortOfClevr(count, SIZES))

    def combinations(rows):
        return {pair for row in rows for pair in enumerate(scenes.shapes[row].tolist())}

    assert len(combinations(task.test)) == 12
    for rows in task.train, task.validation:
        assert combinations(task.test) - combinations(rows) == set(HELD_OUT[:count])
    asked = task.questions[task.test, :, :6].argmax(axis=-1)
    pairs = np.stack([asked, np.take_along_axis(scenes.shapes[task.test], asked, 1)], axis=-1)
    is_new = [[tuple(pair) in HELD_OUT[:count] for pair in row] for row in pairs.tolist()]
    np.testing.assert_array_equal(task.subsets["held_out"], is_new)

    right = {name: guess == task.answers[task.test] for name, guess in task.guesses.items()}
    shortcut = right["shape_from_colour"]
    assert shortcut[task.subsets["relational"]].mean() == pytest.approx(relational / 100, abs=0.03)
    np.testing.assert_array_equal(~shortcut[:, :10], task.subsets["held_out_shape"][:, :10])
    assert shortcut[:, :10].mean() == pytest.approx(1 - count / 36, abs=0.012)
    if not count:
        assert right["commonest_answer"][:, 10:].mean() == pytest.approx(0.4375, abs=0.02)


@pytest.mark.slow
def test_the_second_object_is_uniform_on_the_free_pixels():
    keys = jax.random.split(jax.random.key(0), 20_000)
    first, second = np.swapaxes(
        jax.jit(jax.vmap(lambda k: data.place_objects(k, 2, 28)))(keys), 0, 1
    )
    pixels = np.array([*itertools.product(range(5, 23), repeat=2)])
    is_free = np.linalg.norm(pixels[:, None] - pixels, axis=-1) >= 10
    expected = len(keys) * (is_free / is_free.sum(axis=1, keepdims=True)).mean(axis=0)
    assert np.linalg.norm(first - second, axis=1).min() == 10
    seen = np.bincount((second - 5) @ np.array([18, 1]), minlength=len(pixels))
    assert stats.chisquare(seen, expected).pvalue > 1e-3


@pytest.mark.slow
@given(st.integers(0, 11), st.booleans(), st.integers(0, 100))
def test_not_so_clevr_answers_and_hold_out(held_out, strict, seed):
    task, scenes = drawn(data.NotSoClevr(held_out, strict, SIZES), seed)
    objects = 2 * scenes.colours + scenes.shapes
    same = objects[:, 0] == objects[:, 1]
    for bits, answer, is_same in zip(task.questions[:, 0], task.answers[:, 0], same, strict=True):
        question, word = data.NotSoClevr.in_words(bits, answer)
        assert (word == "yes") == (is_same if "same" in question else not is_same)
    np.testing.assert_array_equal(task.images[-1], painted(*(part[-1] for part in scenes)))
    assert set(objects[: sum(SIZES[:2])].ravel()) == set(range(12)) - {held_out}
    assert (objects[task.test, 0] == held_out).all()
    assert same[task.train].mean() == same[task.test].mean() == 0.5
    shape_only = ~same & (scenes.colours[:, 0] == scenes.colours[:, 1])
    np.testing.assert_array_equal(task.subsets["shape_only"][:, 0], shape_only[task.test])
    assert shape_only[task.train].mean() == (pytest.approx(0.25, abs=0.08) if strict else 0)
    by_colour = (task.guesses["compare_colours"] == task.answers[task.test]).mean()
    assert by_colour == pytest.approx(0.75 if strict else 21 / 22, abs=0.035)


@pytest.mark.slow
def test_multi_mnist_labels_counts_and_separate_digits():
    # Every digit is a corner pixel whose brightness tells its part and class.
    labels, split = np.arange(60) % 10, np.arange(60) // 10 % 3
    digits = np.zeros((60, 16, 16), np.uint8)
    digits[:, 0, 0] = 1 + 10 * split + labels
    dataset = data.Dataset.from_arrays(digits, labels, split=split)
    generator = data.MultiMnist.of(dataset, (1, 4), sizes=(400, 100, 500))
    task = jax.tree.map(np.asarray, jax.jit(lambda key: generator(key))(jax.random.key(0)))
    counts, hidden = np.count_nonzero(task.images, axis=(1, 2, 3)), 0
    for part, rows in enumerate([task.train, task.validation, task.test]):
        for row in rows:
            codes = task.images[row][task.images[row] > 0] - 1
            assert set(codes // 10) == {part}
            assert set(codes % 10) <= set(np.flatnonzero(task.answers[row, 0]))
            hidden += len(set(codes)) != task.answers[row].sum()
    assert hidden <= 3  # Two corners seldom meet.
    assert np.bincount(counts[task.train], minlength=6) == pytest.approx(
        [0, 200, 0, 1, 200, 0], abs=30
    )
    for count in range(1, 6):
        chosen = task.test[task.subsets[f"digits_{count}"][:, 0]]
        assert (len(chosen), np.median(counts[chosen])) == (100, count)
    assert np.flatnonzero(task.images.any(axis=(0, 2, 3))).tolist() == [*range(49)]


def test_shrinking_keeps_thin_strokes_and_unmarked_rows_are_split():
    digits = np.tile(255 * np.eye(28, dtype=np.uint8)[:, None], (1, 28, 1))
    generator = data.MultiMnist.of(data.Dataset.from_arrays(digits, np.arange(28) % 2))
    assert generator.digits.any(axis=(1, 2, 3)).all()
    assert generator.bounds.tolist() == [0, 21, 23, 28]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.SortOfClevr(image_size=30), "6 objects may not fit on a canvas of 30"),
        (lambda: data.place_objects(jax.random.key(0), 100), "100 objects may not fit"),
        (lambda: data.SortOfClevr(7), "From 0 to 6"),
        (lambda: data.NotSoClevr(12), "0 to 11"),
        (lambda: data.NotSoClevr(sizes=(10**9, 1, 1)), "the limit"),
        (lambda: data.NotSoClevr(sizes=(1, 1, 0)), "test_images"),
        (lambda: data.MultiMnist.of(data.segment_digits(), image_size=15), "do not fit"),
        (lambda: data.MultiMnist.of(data.segment_digits(), (1, 6)), "from 1 to 5 digits"),
        (lambda: data.MultiMnist.of(data.spurious_table()), "needs uint8 images"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(("background", "frame"), [(255, 255), (90, 90), (255, 0)])
def test_multi_mnist_erases_no_object_on_a_bright_background(background, frame):
    # Each object is a dark square, whose level tells its class.
    labels, objects = np.arange(40) % 4, np.full((40, 16, 16), frame, np.uint8)
    objects[:, 1:-1, 1:-1] = background
    objects[:, 5:11, 5:11] = 1 + labels[:, None, None]
    dataset = data.Dataset.from_arrays(objects, labels)
    generator = data.MultiMnist.of(dataset, sizes=(1, 1, 200))
    task = jax.tree.map(np.asarray, jax.jit(lambda key: generator(key))(jax.random.key(0)))
    areas = (task.images[task.test] == np.arange(1, 5)).sum(axis=(1, 2))
    assert (areas.sum(axis=1) == 36 * (1 + np.arange(200) % 5)).all()
    assert ((areas > 0) == task.answers[task.test, 0]).all()
    with pytest.raises(InputError, match="at least 48"):
        data.MultiMnist.of(dataset, image_size=32)
    assert not data.MultiMnist.of(data.segment_digits()).apart
