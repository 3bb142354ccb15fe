import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import wilds_folders as made
from numpy.testing import assert_allclose

from ood_jax.data import tinted_digits
from ood_jax.errors import InputError
from ood_jax.pretrained import load_resnet
from ood_jax.studies import domains, rank
from ood_jax.sweep import run
from ood_jax.sweep.experiment import initial_state

DIGITS = tinted_digits()
SMALL = {"algorithms": "erm", "seeds": 2, "draws": 1, "steps": 60, "eval_every": 0}
BACKBONE = {"backbone": "random", "image_size": 32}


def config(**fields):
    return domains.Config(**{"data": DIGITS, **SMALL, **BACKBONE, **fields})


@pytest.mark.slow
def test_a_frozen_backbone_feeds_its_last_stage_and_the_workdir_can_be_ranked(tmp_path):
    images = np.pad(DIGITS.x.max(axis=-1, keepdims=True), [(0, 0), (2, 2), (2, 2), (0, 0)])
    frozen = config(
        data=dataclasses.replace(DIGITS, x=images),
        algorithms=("erm", "sd"),
        model="linear",
        hyperparameters="lr=0.1",
        test_envs=("red", "orange"),
    )
    expected = jax.jit(lambda b: b.features(images)[-1])(load_resnet("random"))
    rows, split = jax.jit(domains.STUDY.trials(frozen)[0].data.__call__)(jax.random.key(0))
    assert_allclose(split.scaling.inputs(rows, np.arange(500)), expected, atol=1e-4)
    summary = domains.STUDY.run(frozen, tmp_path).data["summary"].query("metric == 'test_accuracy'")
    assert summary["mean"].min() > 0.8
    ranked = rank.STUDY.run(rank.Config(results=tmp_path))
    assert ranked.results.about["data"]["tasks"] == ["orange", "red"]
    averages = ranked.data["summary"].query("metric == 'average'")
    assert_allclose(averages["mean"], summary.query("test_env == 'all'")["mean"])


@pytest.mark.slow
def test_fine_tuning_moves_the_published_weights_on_augmented_images():
    tuned = config(fine_tune=True, test_envs="red", draws=4, steps=2, batch_size=2)
    first, *others = domains.STUDY.trials(tuned)
    assert first.labels["hyperparameters"]["lr"] == 5e-5
    assert all(1e-5 < trial.labels["hyperparameters"]["lr"] < 10**-3.5 for trial in others)
    key, given = jax.random.key(0), load_resnet("random").variables["params"]
    traced = jax.jit(run).trace(first.experiment, key, first.data)
    assert max((constant.size for constant in traced.jaxpr.consts), default=0) < 100
    state, _ = traced.lower().compile()(first.experiment, key, first.data)
    moves = jax.tree.map(lambda a, b: abs(a - b).max(), state.params["params"]["backbone"], given)
    # Adam moves a weight by about its rate on each step.
    assert_allclose(jax.tree.leaves(moves), 2 * 5e-5, rtol=0.3)
    assert jax.export.export(jax.jit(run), platforms=["tpu", "cuda"])(
        first.experiment, key, first.data
    )

    (rows, _), split = jax.jit(first.data.__call__)(key)
    sampler = first.experiment.inner.sampler
    plain = domains.STUDY.trials(dataclasses.replace(tuned, augment=False))[
        0
    ].experiment.inner.sampler
    augmented, batch = (jax.jit(each)(key, rows, split) for each in (sampler, plain))
    assert (augmented.y == batch.y).all()
    assert (abs(augmented.x - batch.x).max(axis=(2, 3, 4)) > 0.05).all()


@pytest.mark.slow
def test_every_method_can_fine_tune():
    for trial in domains.STUDY.trials(config(fine_tune=True, test_envs="red", algorithms="all")):
        data = jax.eval_shape(trial.data, jax.random.key(0))
        state = jax.eval_shape(initial_state, trial.experiment, jax.random.key(0), data)
        reported = jax.eval_shape(trial.experiment.inner.learner.reported, state)
        assert "backbone" in reported.params["params"]


@pytest.mark.slow
def test_fmow_is_scored_by_its_worst_region_over_all_years_without_other(tmp_path):
    def rows(split, year, country, category, count):
        return [(split, f"{year}-01-01T00:00:00Z", country, category)] * count

    table = []
    for split, year in (("train", 2010), ("train", 2011), ("val", 2014)):
        table += rows(split, year, "FRA", "zoo", 4) + rows(split, year, "KEN", "dam", 4)
    # No model has seen an airport, so each one is an error.
    table += rows("test", 2016, "FRA", "airport", 1) + rows("test", 2017, "FRA", "zoo", 3)
    table += rows("test", 2016, "KEN", "dam", 4) + rows("test", 2016, "KO-", "airport", 2)
    fields = {"backbone": None, "image_size": 2, "model": "linear", "hyperparameters": "lr=0.1"}
    scenes = config(data=made.fmow(tmp_path, table), selection="official", **fields)
    report = domains.STUDY.run(scenes, tmp_path / "results")
    found = report.data["summary"].query("test_env == 'all'").set_index("metric")["mean"]
    assert found["test_official_accuracy"] == 3 / 4
    assert found["test_pooled_accuracy"] == pytest.approx(7 / 10)
    assert found["test_worst_group_accuracy"] == 0
    assert "worst-region accuracy" in report.tables[0].cells
    other = pd.DataFrame({"algorithm": ["theirs"], "FMoW": [0.5]})
    ranked = rank.STUDY.run(rank.Config(results=[tmp_path / "results", other]))
    assert ranked.results.about["data"]["means"] == [[0.75], [0.5]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": None}, "A backbone needs images"),
        ({"backbone": None, "fine_tune": True}, "fine_tune needs a backbone"),
        ({"augment": True}, "augment needs fine_tune"),
        ({"fine_tune": True, "model": "mlp"}, "model must be unset"),
        ({"fine_tune": True, "hidden": (4,)}, "hidden must be unset"),
        ({"fine_tune": True, "batch_size": 0}, "batch_size cannot be 0"),
        ({"data": None, "backbone": None, "augment": True}, "augment needs colour or grey"),
        ({"model": "cnn"}, "cnn needs images"),
        ({"selection": "official"}, "for a WILDS set"),
        ({"test_envs": "pink"}, "Unknown test environment"),
    ],
)
def test_refusals_come_before_any_feature(fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        domains.STUDY.trials(config(feature_cache=str(tmp_path), **fields))
    assert not list(tmp_path.iterdir())
