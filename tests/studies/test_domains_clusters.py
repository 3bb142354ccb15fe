"""Rows that belong together: how they are read, split and counted in a comparison."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax import sweep
from ood_jax.data import Dataset, Rows
from ood_jax.data.clusters import ClusterSplitter, cluster_notes, clusters_of
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.errors import InputError
from ood_jax.studies import domains

make_split = jax.jit(lambda splitter, key, rows: splitter(key, rows))


def visits():
    """Each of 120 patients has one label, and nearly the same features at every visit."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(np.arange(120), rng.integers(1, 20, 120)))
    u = rng.normal(size=120)
    y = (u + rng.normal(size=120) > 0)[patient].astype(int)
    u = u[patient] + 0.05 * rng.normal(size=len(patient))
    return pd.DataFrame({"u": u, "site": patient % 2, "patient": patient + 1000, "y": y})


def config_of(**changes):
    settings = {"data": visits(), "label": "y", "env": "site", "cluster": "patient"}
    return domains.Config(**settings | changes)


def parts_of(dataset, held_out, seed):
    rows, splitter = (
        Rows.of(dataset, 0 * dataset.env, 1),
        ClusterSplitter.of(dataset, held_out, 0.2),
    )
    split = jax.device_get(make_split(splitter, jax.random.key(seed), rows))
    parts = np.empty(len(dataset.y), int)
    parts[split.order] = np.repeat(range(4), split.counts.sum(axis=(1, 2)))
    return parts


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.booleans(), st.sampled_from([2, 5, 40]))
def test_no_cluster_is_on_both_sides_and_every_environment_trains(seed, do_span, count):
    rng, env = np.random.default_rng(seed), np.arange(300) % 3
    cluster = rng.choice(count, 300, p=rng.dirichlet(np.ones(count)))
    cluster[:6] = [0, 0, 0, 1, 1, 1]
    cluster = cluster if do_span else cluster * 3 + env
    dataset = Dataset.from_arrays(np.zeros(300), np.arange(300) % 2, env, cluster=cluster)
    parts = parts_of(dataset, [0], seed)
    assert not {*cluster[parts == VALIDATION]} & {*cluster[parts != VALIDATION]}
    assert ({*env[parts == TRAIN]}, {*env[parts == TEST]}) == ({1, 2}, {0})
    assert_array_equal(parts == VALIDATION, parts_of(dataset, [1], seed) == VALIDATION)
    if not do_span:
        assert {*env[parts == VALIDATION]} == {0, 1, 2}
    if not do_span and count == 40:
        beyond = np.bincount(env[parts == VALIDATION]) - 20
        assert (beyond >= 0).all()
        assert (beyond < np.bincount(cluster).max()).all()
        assert (parts != parts_of(dataset, [0], seed ^ 1)).any()


@pytest.mark.slow
@pytest.mark.parametrize("marks", [(TRAIN, VALIDATION, TEST), (TRAIN, TRAIN, TEST)])
def test_the_datas_own_marks_stay_and_a_note_counts_the_clusters_across_them(marks):
    number = np.arange(300)
    given = np.array(marks)[number // 3 % 3]
    dataset = Dataset.from_arrays(number, number % 2, number % 3, split=given, cluster=number // 9)
    parts = parts_of(dataset, [], 0)
    assert_array_equal(parts[given != TRAIN], given[given != TRAIN])
    assert (parts[given == TRAIN] == VALIDATION).any() == (VALIDATION not in marks)
    counted, in_envs, in_splits = cluster_notes(dataset)
    assert "300 rows are in 34 clusters, of which the largest has 9" in counted
    assert in_envs.startswith("34 of the clusters have rows in more than one environment")
    assert in_splits.startswith("33 of the clusters have rows in more than one marked split")


def test_a_column_or_a_key_names_the_clusters_and_is_no_feature(tmp_path):
    table = visits()
    expected = pd.factorize(table["patient"])[0]
    spelt = [f"{'P' if row % 2 else ' p'}{name}" for row, name in enumerate(table["patient"])]
    arrays = {"x": table[["u"]], "y": table["y"], "site": table["site"], "Patient": spelt}
    np.savez(tmp_path / "visits.npz", **arrays)
    for data in table, table.assign(patient=spelt), tmp_path / "visits.npz":
        dataset = domains.load_data(config_of(data=data)).dataset
        assert dataset.x.shape == (len(table), 1)
        assert_array_equal(clusters_of(dataset), expected)
    assert domains.load_data(config_of(data=data, cluster=None)).dataset.cluster is None

    dropped = table.assign(y=table["y"].mask(table.index == 3))
    dropped.loc[5, "site"] = 9  # Too small an environment.
    kept = domains.load_data(config_of(data=dropped)).dataset
    assert_array_equal(clusters_of(kept), pd.factorize(table["patient"].drop([3, 5]))[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cluster": "patent"}, "Did you mean 'patient'"),
        ({"cluster": "site"}, "rows of 0, 1 are in one cluster"),
        ({"data": visits().replace({"patient": {1007: None}})}, "'patient' has no value in"),
        ({"data": None, "label": None, "env": ()}, "cluster is for a table"),
        ({"recipe": "rotated"}, "cluster must be unset"),
    ],
)
def test_clusters_that_cannot_serve_are_refused_before_training(changes, message):
    with pytest.raises(InputError, match=message):
        domains.STUDY.trials(config_of(**changes))


def hits(y_true, y_pred):
    return np.mean(y_true == y_pred)


@pytest.mark.slow
def test_a_report_from_the_workdir_has_the_error_of_a_sample_of_clusters(tmp_path):
    settings = {"algorithms": ("erm", "constant"), "model": "linear", "metrics": ("brier", hits)}
    settings |= {"seeds": 2, "draws": 1, "steps": 20, "eval_every": 0, "batch_size": 0}
    config = config_of(**settings, test_envs="0", hyperparameters={"lr": 0.1})
    domains.STUDY.run(config, tmp_path, progress=False)
    report = domains.STUDY.report(sweep.load(tmp_path))
    found = report.data["comparisons"].query("test_env == '0'").set_index("metric")
    assert "test_worst_group_accuracy" not in found.index
    assert any("in 120 clusters" in note for note in report.notes)

    rows = pd.read_parquet(tmp_path / "predictions.parquet")
    label, patient = rows["label"].astype(int), visits()["patient"].to_numpy()[rows["row"]]
    scores = {"test_brier": (rows["probability 1"] - label) ** 2}
    scores["test_accuracy"] = scores["test_hits"] = rows["prediction"] == rows["label"]
    for metric, score in scores.items():
        paired = rows.assign(score=score.astype(float), patient=patient).pivot_table(
            "score", ["seed", "patient", "row"], "algorithm"
        )
        by_seed = (difference := paired["constant"] - paired["erm"]).groupby("seed")
        terms = (difference - by_seed.transform("mean")) / by_seed.transform("size") / 2
        sandwich = np.linalg.norm(terms.groupby("patient").sum())  # Liang and Zeger, 1986.
        counts = paired.reset_index().groupby("seed")["patient"].nunique()
        unseen = 2 * np.mean(1 / counts) * (metric == "test_accuracy")
        # Clusters that share a block make the estimate noisy, most of all with 32 blocks.
        tolerance = 0.3 if metric == "test_hits" else 0.15
        assert_allclose(found.loc[metric, "row_error"], np.hypot(sandwich, unseen), rtol=tolerance)
        assert sandwich > 2.5 * np.linalg.norm(terms.groupby("row").sum())

    # Whole batches have room for the training rows of every seed.
    (trial, _) = domains.STUDY.trials(config)
    for seed in range(5):
        _, split = trial.data(jax.random.key(seed))
        batch = trial.experiment.sampler(None, *trial.data(jax.random.key(seed)))
        assert batch.mask.sum() == split.counts[TRAIN].sum()
    plain = config_of(**settings | {"algorithms": "constant"}, cluster=None, ignore="patient")
    assert "0 finished" in domains.STUDY.dry_run(plain, tmp_path, reuse_stale=True)
