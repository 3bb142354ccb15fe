"""Studies on inputs that stay on disk, and the ids of runs on extracted features."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ood_jax import pretrained
from ood_jax.data import Dataset, stored
from ood_jax.data.readers.images import pixels
from ood_jax.launch.settings import resolve
from ood_jax.pretrained.features import lazy_features
from ood_jax.studies import STUDIES, domains
from ood_jax.studies.domains.trials import inputs
from ood_jax.sweep.stages.identify import identify

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).integers(0, 256, (90, 32, 32, 3), np.uint8)
Y, ENV = np.arange(90) % 2, np.arange(90) // 30
DATA = Dataset.from_arrays(IMAGES, Y, ENV)
ONE_RUN = {"algorithms": "erm", "test_envs": "0", "seeds": 1, "draws": 1, "steps": 4}
FROZEN = {"data": DATA, "backbone": "random", "image_size": 32}
SETTINGS = {
    "domains": FROZEN | ONE_RUN | {"model": "linear"},
    "difficulty": FROZEN | {"test_envs": "0"},
    "games": FROZEN | {"game": "visual", "distractors": "2", "batch_size": 8},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_ids_follow_the_images_and_not_the_last_bits_of_their_features(name, tmp_path):
    study = STUDIES[name]
    config = resolve(study, "smoke", SETTINGS[name] | {"feature_cache": str(tmp_path)})

    def features_and_ids(config):
        trials = study.trials(config)
        features = max(jax.tree.leaves(trials[0].data), key=np.size)
        return features, [*identify(trials, 1).distinct]

    before, ids = features_and_ids(config)
    for part in tmp_path.glob("*/*.npz"):
        with np.load(part) as file:
            arrays = {k: v + 1e-6 if k.startswith("arr") else v for k, v in file.items()}
        np.savez(part, **arrays)
    after, same_ids = features_and_ids(config)
    assert 0 < abs(after - before).max() < 1e-5
    assert same_ids == ids == [*identify(study._plan(config).trials, 1).distinct]
    other = dataclasses.replace(config, data=dataclasses.replace(DATA, x=IMAGES ^ 1))
    assert not {*features_and_ids(other)[1]} & {*ids}


def test_features_are_known_by_all_that_decides_them_and_are_read_by_rows(tmp_path, monkeypatch):
    backbone, images = pretrained.load_resnet("random"), IMAGES[:9]
    heavier = backbone.replace(variables=jax.tree.map(lambda a: 1.01 * a, backbone.variables))
    cases = [
        (backbone, images, -1, 32),
        (heavier, images, -1, 32),
        (backbone.replace(mean=(0.5, 0.5, 0.5)), images, -1, 32),
        (backbone, images[::-1], -1, 32),
        (backbone, images, [2, 0], 32),
        (backbone, images, -1, 33),
    ]
    assert len({lazy_features(*case, tmp_path).checksum(may_read=False) for case in cases}) == 6
    assert not [*tmp_path.iterdir()]
    monkeypatch.setattr(pretrained.features, "_PART_ROWS", 1)
    pretrained.extract_features(backbone, images[5:], image_size=32, cache=tmp_path)
    stages = jax.jit(pretrained.Backbone.features)(backbone, images)
    features, rows = lazy_features(*cases[4], tmp_path), np.array([8, 1, 2, 5, 1])
    for _ in range(2):
        assert_allclose(features.read(rows), np.c_[stages[2], stages[0]][rows], atol=1e-4)


def test_runs_that_know_their_features_by_value_can_be_accepted(tmp_path, monkeypatch):
    config = domains.Config(**SETTINGS["domains"])
    with monkeypatch.context() as patch:
        features_of = inputs.features_of
        patch.setattr(inputs, "features_of", lambda *given: features_of(*given).read())
        domains.STUDY.run(config, tmp_path, progress=False)
    results = domains.STUDY.run(config, tmp_path, progress=False, reuse_stale=True).results
    assert (results.effort.runs, results.stale) == (0, 1)
    other = dataclasses.replace(config, data=dataclasses.replace(DATA, x=IMAGES ^ 1))
    assert "1 to do here" in domains.STUDY.dry_run(other, tmp_path, reuse_stale=True)


@pytest.mark.parametrize("backbone", [None, "random"])
def test_a_dry_run_on_a_folder_decodes_nothing(backbone, tmp_path, monkeypatch):
    for row in range(90):
        (path := tmp_path / f"{ENV[row]}/{Y[row]}/{row}.jpg").parent.mkdir(0o777, True, True)
        path.touch()
    monkeypatch.delattr(pixels, "decode")
    monkeypatch.delattr(Image, "open")
    config = domains.Config(**SETTINGS["domains"] | {"data": tmp_path, "backbone": backbone})
    assert "1 to do here" in domains.STUDY.dry_run(config)


@pytest.mark.parametrize("backbone", [None, "random"])
def test_an_npz_is_streamed_to_the_run_that_its_arrays_give(backbone, tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "data.npz", images=IMAGES, labels=Y, env=ENV)
    config = domains.Config(**SETTINGS["domains"] | {"backbone": backbone})
    expected = domains.STUDY.run(config, progress=False).results
    monkeypatch.setattr(stored, "LAZY_BYTES", 0)
    streamed = dataclasses.replace(config, data=path, stream=True)
    results = domains.STUDY.run(streamed, tmp_path / "work", progress=False).results
    assert results.records.keys() == expected.records.keys()
    (record,), (other,) = results.records.values(), expected.records.values()
    for name, values in other.metrics.items():
        found = np.array(record.metrics[name], float)
        assert_allclose(found, np.array(values, float), 1e-4, 1e-6, err_msg=name)
    model = domains.load_model(tmp_path / "work")
    assert_array_equal(model.predict_proba(path), model.predict_proba(IMAGES))
