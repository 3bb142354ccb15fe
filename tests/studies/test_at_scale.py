"""Streaming, and splitting a run over devices, change none of a study's runs."""

import dataclasses
import re
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from toys import sized

from ood_jax.launch.settings import resolve
from ood_jax.studies import domains, vision
from ood_jax.sweep import sweep
from ood_jax.sweep.stages import feed
from ood_jax.sweep.stages.compile import compile_jobs

pytestmark = pytest.mark.slow


def assert_same_runs(found, expected, tolerance=1e-4):
    assert found.missing == 0
    assert found.records.keys() == expected.records.keys()
    for name, record in expected.records.items():
        assert record.metrics.keys() == found.records[name].metrics.keys()
        for metric, values in record.metrics.items():
            pair = np.array([found.records[name].metrics[metric], values], float)
            assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=metric)


def results_of(config, **changes):
    config = dataclasses.replace(config, **changes)
    with mock.patch.object(feed, "_window", wraps=feed._window) as window:
        results = domains.STUDY.run(config, progress=False).results
    assert window.called == bool(config.stream)
    return results


@pytest.fixture(scope="module")
def on_images(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for env in "abc":
        for label in range(2):
            (folder / env / f"class{label}").mkdir(parents=True)
            for number in range(30):
                pixels = random.integers(0, 150, (8, 8, 3)) + 100 * label
                path = folder / env / f"class{label}" / f"{number}.png"
                Image.fromarray(pixels.astype(np.uint8)).save(path)
    config = domains.Config(
        data=str(folder),
        image_size=8,
        test_envs="a",
        algorithms=("coral", "constant"),
        model="cnn",
        hidden=(4,),
        batch_norm=True,
        dropout=0.2,
        augment=True,
        metrics=("log_loss",),
        batch_size=5,
        seeds=1,
        draws=2,
        steps=6,
        eval_every=3,
    )
    return config, results_of(config)


def test_streamed_images_on_two_devices_for_each_run(on_images):
    config, expected = on_images
    assert_same_runs(results_of(config, stream=True, devices_per_run=2), expected)


def test_streamed_columns_are_scaled_by_the_training_rows():
    random = np.random.default_rng(0)
    x = (1000 + random.normal(size=(1500, 5)) * [1, 10, 0.1, 0, 1]).astype(np.float32)
    x[::7, 0], env = np.nan, np.arange(1500) % 3
    x[env == 0] += 5
    config = domains.Config(
        data=(x, (x[:, 1] > 1000).astype(int), env),
        test_envs="0",
        algorithms=("dfr", "boosted_trees"),
        hidden=(4,),
        metrics=("log_loss",),
        seeds=2,
        draws=1,
        steps=10,
        eval_every=0,
    )
    assert_same_runs(results_of(config, stream=True), results_of(config), tolerance=2e-3)


def test_the_vision_study_splits_its_images_over_devices():
    config = resolve(vision.STUDY, "smoke", {"models": "cnn", "seeds": "1", "epochs": "1"})
    trials = vision.STUDY.trials(config)
    (job,) = compile_jobs(sized(trials, 1, devices_per_run=2)).jobs
    convolved = re.findall(r"f32\[(\d+),\S+ convolution", job.executables[0].result().as_text())
    assert str(config.batch_size // 2) in convolved
    assert str(config.batch_size) not in convolved
    assert_same_runs(sweep(trials, 1, devices_per_run=2), sweep(trials, 1))
