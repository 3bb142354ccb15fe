"""Each kind of input stays on disk from its reader to the domains study's runs and predictions."""

import dataclasses
import re
import tracemalloc
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import wilds_folders
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ood_jax.data import stored
from ood_jax.data.readers.images import pixels
from ood_jax.errors import InputError
from ood_jax.studies import domains
from ood_jax.studies.domains.trials.fitted import model as fitted
from ood_jax.sweep import driver

SIDE, ROWS = 32, 36
IMAGES = np.random.default_rng(0).integers(0, 256, (ROWS, SIDE, SIDE, 3), np.uint8)
Y, ENV = np.arange(ROWS) // 6 % 2, np.arange(ROWS) // 12
RUN = {"algorithms": "erm", "seeds": 1, "draws": 1, "steps": 4, "batch_size": 4, "min_rows": 1}
RUN |= {"image_size": SIDE, "stream": True}


def folder(root):
    for row, image in enumerate(IMAGES):
        (path := root / f"photos/{ENV[row]}/{Y[row]}/{row:02}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(image).save(path)
    return {"data": root / "photos", "test_envs": "0"}, path


def table(root):
    _, last = folder(root)
    paths = [path.relative_to(root) for path in sorted(root.glob("photos/*/*/*"))]
    pd.DataFrame({"file": paths, "y": Y, "site": ENV}).to_csv(root / "list.csv", index=False)
    fields = {"image_column": "file", "label": "y", "env": "site", "test_envs": "0"}
    return {"data": root / "list.csv", **fields}, last


def wilds(root):
    path = wilds_folders.waterbirds(root)
    return {"data": path}, max(path.glob("*/*.jpg"))


def tfds_set(root):
    from tfds_folders import png, prepare, tfds

    features = {
        "image": tfds.features.Image(shape=IMAGES.shape[1:]),
        "label": tfds.features.ClassLabel(names=["no", "yes"]),
        "site": np.int64,
    }
    rows = [{"image": png(IMAGES[at]), "label": Y[at], "site": ENV[at]} for at in range(ROWS)]
    with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):
        path = prepare(root, features, {"train": rows})
    return {"data": path, "env": "site", "test_envs": "0"}, next(path.glob("*.array_record*"))


def npz(root):
    np.savez(path := root / "data.npz", images=IMAGES, labels=Y, env=ENV)
    return {"data": path, "test_envs": "0"}, path


def npy_folder(root):
    for key, array in {"images": IMAGES, "labels": Y, "env": ENV}.items():
        np.save(root / key, array)
    return {"data": root, "test_envs": "0"}, root / "images.npy"


KINDS = [folder, table, wilds, tfds_set, npz, npy_folder]


@pytest.fixture(autouse=True)
def _all_is_large(monkeypatch):
    monkeypatch.setattr(stored, "LAZY_BYTES", 0)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 5 * IMAGES[0].nbytes)


def never_whole():
    """A context in which an array on disk cannot be loaded."""
    fail = mock.Mock(side_effect=AssertionError("The inputs were loaded."))
    return mock.patch.multiple(stored.Stored, load=fail, __array__=fail)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_is_planned_on_inputs_that_are_still_on_disk(kind, tmp_path):
    config = domains.Config(**RUN, **kind(tmp_path)[0], backbone="random", fine_tune=True)
    expected = domains.load_data(config).dataset.x
    with never_whole():
        (trial,) = domains.STUDY._plan(config).trials
    (x,) = (leaf for leaf in jax.tree.leaves(trial.data) if leaf.shape == expected.shape)
    assert isinstance(x, stored.Stored)
    rows = np.random.default_rng(0).integers(len(x), size=20)
    assert_array_equal(x.read(rows), expected[rows], strict=True)


# The runs on a folder and on an .npz are in test_at_scale.py and test_stored_inputs.py.
@pytest.mark.slow
@pytest.mark.parametrize("kind", [wilds, tfds_set, npy_folder])
def test_a_streamed_run_is_the_run_from_memory(kind, tmp_path):
    config = domains.Config(**RUN, **kind(tmp_path)[0], model="linear", metrics=("log_loss",))
    with never_whole():
        streamed = domains.STUDY.run(config, progress=False).results.records
    loaded = {"data": domains.load_data(config).dataset, "env": (), "stream": False}
    expected = domains.STUDY.run(dataclasses.replace(config, **loaded), progress=False).results
    ((name, record),) = expected.records.items()
    for metric, values in record.metrics.items():
        pair = np.array([streamed[name].metrics[metric], values], float)
        assert_allclose(*pair, rtol=1e-4, atol=1e-6, err_msg=metric)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_was_cut_short_is_named_before_anything_compiles(kind, tmp_path, monkeypatch):
    fields, file = kind(tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    monkeypatch.delattr(driver, "compile_jobs")
    named = file.parent.name if kind is tfds_set else file.stem
    with pytest.raises(InputError, match=rf"{re.escape(str(tmp_path))}.*{re.escape(named)}"):
        domains.STUDY.run(domains.Config(**RUN, **fields, model="linear"), progress=False)


@pytest.mark.slow
def test_predicting_holds_a_block_of_a_folder_at_a_time(tmp_path, monkeypatch):
    fields, _ = folder(tmp_path)
    config = domains.Config(**RUN | {"stream": False, "image_size": 128}, **fields, model="linear")
    domains.STUDY.run(config, tmp_path / "work", progress=False)
    model = domains.load_model(tmp_path / "work")
    monkeypatch.setattr(fitted, "images_at_once", lambda _: 4)
    expected = model.predict_proba(domains.load_data(config).dataset.x)
    for copy in range(10):
        folder(tmp_path / f"new/{copy}")

    with mock.patch.object(pixels, "decode", wraps=pixels.decode) as decode:
        next(model.in_blocks(tmp_path / "new"))
    assert decode.call_count == 4
    tracemalloc.start()
    found = model.predict_proba(tmp_path / "new")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(found) * 128 * 128 * 3 / 4
    assert_array_equal(found, np.tile(expected, (10, 1)))
