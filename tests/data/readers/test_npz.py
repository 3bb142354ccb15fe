import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_jax.data.readers.npz import read_npz
from ood_jax.errors import InputError

X = np.random.default_rng(0).integers(0, 256, (6, 8, 7, 3), np.uint8)
Y = np.array([0, 1, 2, 2, 1, 0])


@pytest.fixture
def read(tmp_path):
    def save_and_read(arrays, **options):
        np.savez(tmp_path / "data.npz", **arrays)
        return read_npz(tmp_path / "data.npz", **options)

    return save_and_read


@pytest.mark.parametrize(("x", "y"), [("images", "labels"), ("x", "y"), ("X", "Labels")])
def test_whole_arrays(read, x, y):
    others = {"Domain": list("bbbaaa"), "split": [0, 0, 1, 1, 2, 2], "group": [5, 7] * 3}
    dataset = read({x: X, y: Y, **others})
    np.testing.assert_array_equal(dataset.x, X, strict=True)
    assert dataset.y.tolist() == Y.tolist()
    assert (dataset.env.tolist(), dataset.env_names) == ([1, 1, 1, 0, 0, 0], ("a", "b"))
    assert dataset.split.tolist() == others["split"]
    assert (dataset.group.tolist(), dataset.group_names) == ([0, 1] * 3, ("5", "7"))
    assert dataset.notes == ()


@pytest.mark.parametrize("keys", ["{}_images {}_labels {}_envs", "x_{} Y_{} env_{}"])
@pytest.mark.parametrize("validation", ["val", "VALIDATION"])
def test_split_arrays_share_one_numbering(read, keys, validation):
    arrays = {
        key.format(split): array[rows]
        for split, rows in {"test": [5], validation: [3, 4], "train": [0, 1, 2]}.items()
        for key, array in zip(keys.split(), (X, Y, np.arange(6) // 2), strict=True)
    }
    dataset = read(arrays)
    np.testing.assert_array_equal(dataset.x, X)
    assert dataset.y.tolist() == Y.tolist()
    assert dataset.env.tolist() == [0, 0, 1, 1, 2, 2]
    assert dataset.split.tolist() == [0, 0, 0, 1, 1, 2]


def test_other_keys_can_be_named(read):
    arrays = {"images": X, "labels": Y, "alphabets": [b"b", b"a"] * 3, "drawers": [4, 4, 9] * 2}
    dataset = read(arrays, label="drawers", env="Alphabets")
    assert (dataset.class_names, dataset.env_names) == (("4", "9"), ("a", "b"))
    assert dataset.notes == ("Keys that were not used: labels.",)
    with pytest.raises(InputError, match="Did you mean 'alphabets'"):
        read(arrays, env="alphabet")


@given(
    sides=st.tuples(st.integers(5, 12), st.integers(5, 12)),
    channels=st.integers(1, 4),
    first=st.booleans(),
    dtype=st.sampled_from([np.uint8, np.int64, np.float32]),
)
def test_either_channel_order_gives_the_same_pixels(
    tmp_path_factory, sides, channels, first, dtype
):
    images = np.random.default_rng(0).integers(0, 256, (6, *sides, channels), np.uint8)
    path = tmp_path_factory.mktemp("npz") / "data.npz"
    np.savez(path, images=(np.moveaxis(images, 3, 1) if first else images).astype(dtype), labels=Y)
    np.testing.assert_array_equal(read_npz(path).x, images, strict=True)


def test_other_inputs_keep_their_values(read):
    bands = np.random.default_rng(0).integers(0, 256, (6, 13, 8, 8), np.uint8)
    np.testing.assert_array_equal(read({"x": bands, "y": Y}).x, np.moveaxis(bands, 1, 3))
    np.testing.assert_array_equal(read({"x": X[..., 0], "y": Y}).x, X[..., :1])
    scaled = (X / 255).astype(np.float32)
    np.testing.assert_array_equal(read({"images": scaled, "y": Y}).x, scaled, strict=True)
    np.testing.assert_array_equal(read({"x": scaled[..., 0], "y": Y}).x, scaled[..., 0])


def test_whole_floats_are_classes_only_if_the_key_or_task_says(read):
    y = Y.astype(float)
    assert read({"x": X, "labels": y}).class_names == ("0", "1", "2")
    assert read({"x": X, "y": y}, task="classification").class_names == ("0", "1", "2")
    dataset = read({"x": X, "y": y})
    assert dataset.class_names is None
    assert "task=classification" in dataset.notes[0]


TRAIN = {"x_train": X, "y_train": Y}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": X, "tags": Y}, "No key holds the inputs.*keys are: pictures, tags"),
        ({"images": X}, "No key holds the labels"),
        ({"x": X, "y": Y, "labels": Y}, "Choose with label=KEY"),
        ({"x": X, "y": Y, **TRAIN}, "could be the input"),
        ({"x": X, "y": Y.astype(object)}, "y holds Python objects"),
        ({"x": X, "y": 3}, "one entry a row"),
        ({**TRAIN, "x_test": X}, "needs its own label array"),
        ({**TRAIN, "x_test": X, "y_test": Y, "env_train": Y}, "needs its own env array"),
        ({**TRAIN, "x_test": X / 255, "y_test": Y}, "x_train is uint8.*x_test is float64"),
        ({**TRAIN, "x_test": X.astype(int), "y_test": Y}, "x_test is int64"),
        ({**TRAIN, "x_test": X[:, 1:], "y_test": Y}, "only in their number of rows"),
        ({**TRAIN, "x_test": X[:0], "y_test": Y[:0]}, "x_test is empty"),
        # The totals agree, so joining first would misalign the labels.
        ({"x_train": X[:4], "y_train": Y[:3], "x_test": X[4:], "y_test": Y[3:]}, "3 rows, for 4"),
    ],
)
def test_unusable_contents_are_explained(read, arrays, message):
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        read(arrays)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_explained(tmp_path, save):
    path = tmp_path / "data.npz"
    with pytest.raises(InputError, match="Cannot open"):
        read_npz(path)
    save(buffer := io.BytesIO(), x=X, y=Y)
    whole = buffer.getvalue()
    flipped = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]
    for content in (b"", b"x,y\n", whole[:700], flipped):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            read_npz(path)
