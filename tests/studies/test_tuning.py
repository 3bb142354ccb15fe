"""tuned_in, which reruns an earlier sweep's winners."""

import dataclasses
import shutil

import numpy as np
import pytest

from ood_jax import algorithms as alg
from ood_jax import sweep
from ood_jax.data import Dataset
from ood_jax.data.splits import VALIDATION
from ood_jax.errors import InputError
from ood_jax.studies import domains, linear
from ood_jax.studies.shared.hyperparameters import Variant

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
ENV = np.repeat(list("ab"), 100)
X = RNG.normal(size=(200, 3))
# A strong penalty suits the noise of b, and a weak one the signal of a.
Y = np.where(ENV == "a", X[:, 0], 0) + 0.3 * RNG.normal(size=200)
SEARCH = domains.Config(
    data=(X, Y, ENV),
    algorithms=("sd", "vrex", "constant"),
    hyperparameters={"sd_weight": [0, 3], "lr": alg.LogUniform(-1.5, -0.5)},
    model="linear",
    seeds=2,
    draws=3,
    steps=40,
    eval_every=20,
)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tuning")
    plan = domains.STUDY.trials(SEARCH), domains.STUDY.about(SEARCH)
    sweep.sweep(plan[0], SEARCH.seeds, workdir=workdir, about=plan[1], progress=False)
    return workdir


def planned(workdir, **fields):
    config = dataclasses.replace(SEARCH, tuned_in=workdir, **fields)
    labels = (trial.labels for trial in domains.STUDY.trials(config))
    return {(one["algorithm"], one["held_out"]): one["hyperparameters"] for one in labels}


def by_hand(workdir, names, held_out):
    """The hyperparameters with the least validation error, over seeds and these held-out sets."""
    results, errors = sweep.load(workdir), {}
    for trial in results.trials:
        labels = trial.labels
        if labels["algorithm"] in names and labels["held_out"][0] in held_out:
            for record in results.subset([trial]).records.values():
                total, rows = (
                    np.array(record.metrics[name])[:, VALIDATION, 1 - labels["held_out"][0], 0]
                    for name in ("total", "rows")
                )
                errors.setdefault(tuple(labels["hyperparameters"].items()), []).append(
                    (total / rows).min()
                )
    return dict(min(errors, key=lambda key: np.mean(errors[key])))


def test_each_method_and_held_out_set_gets_its_own_winner(searched):
    names = [Variant("sd", {"sd_weight": weight}).name for weight in (0, 3)]
    found = planned(searched)
    assert len(found) == 6  # vrex has one environment to train on, so it does not apply.
    for name in names:
        for env in (0, 1):
            assert found[name, (env,)] == by_hand(searched, [name], [env])
    found = planned(searched, hyperparameters=None)
    assert [found["sd", (env,)] for env in (0, 1)] == [
        by_hand(searched, names, [e]) for e in (0, 1)
    ]
    assert [found["sd", (env,)]["sd_weight"] for env in (0, 1)] == [3, 0]
    deployed = planned(searched, hyperparameters=None, test_envs="none")
    assert deployed["sd", ()] == by_hand(searched, names, [0, 1])
    assert planned(searched, hyperparameters="lr=0.5")["sd", (0,)]["lr"] == 0.5


def test_a_rerun_trains_the_new_seeds_alone_and_says_which_tuned(searched, tmp_path):
    workdir = shutil.copytree(searched, tmp_path / "copy")
    config = dataclasses.replace(SEARCH, tuned_in=workdir, seeds=3, test_envs="a")
    config = dataclasses.replace(config, algorithms="sd", hyperparameters=None)
    report = domains.STUDY.run(config, workdir, progress=False)
    assert (report.results.effort.runs, len(report.results.records)) == (1, 3)
    assert "on seeds 0 to 1 with draws=3" in report.notes[0]
    assert report.notes[0].endswith(
        "no part in the choice. That launch differed in hyperparameters."
    )
    assert report.tables[-1].cells["held_out"].tolist() == ["a"]
    assert planned(workdir) == planned(searched)  # The search is now an earlier launch.
    with pytest.raises(InputError, match="tuned nothing itself"):
        planned(shutil.copytree(workdir, tmp_path / "other"))


def test_what_was_not_tuned_is_refused(searched, tmp_path):
    three = X, Y, np.resize(list("abc"), 200)
    for fields, message in [
        ({"algorithms": "erm", "hyperparameters": None}, "did not tune erm"),
        ({"hyperparameters": "sd_weight=1"}, "did not tune sd with these"),
        ({"data": three, "test_envs": ("a", "b")}, "hold out exactly a, b"),
        ({"data": three, "selection": "leave_one_domain_out"}, "share runs"),
    ]:
        with pytest.raises(InputError, match=message):
            planned(searched, **fields)
    with pytest.raises(InputError, match="of the linear study"):
        linear.STUDY.trials(linear.Config(tuned_in=searched))
    copy = shutil.copytree(searched, tmp_path / "copy")
    manifest = copy / "config.json"
    manifest.write_text(manifest.read_text().replace('"training_domain"', '"oracle"'))
    with pytest.raises(InputError, match="selected by the oracle"):
        planned(copy)
    shutil.rmtree(copy / "runs")
    with pytest.raises(InputError, match="incomplete"):
        planned(copy)


def test_the_linear_study_reruns_the_draw_that_it_chose(tmp_path):
    sizes = {"n_samples": 50, "seeds": 2, "draws": 5, "steps": 100}
    search = linear.Config(problems="example1", algorithms="irm_v1", **sizes)
    chosen = linear.STUDY.run(search, tmp_path, progress=False).data["selection"]
    assert chosen["draw"][0] > 0
    rerun = dataclasses.replace(search, tuned_in=tmp_path, seeds=3)
    report = linear.STUDY.run(rerun, tmp_path, progress=False)
    assert report.results.effort.runs == 1
    assert report.data["selection"]["value"].tolist() == chosen["value"].tolist()
    assert "on seeds 0 to 1 with draws=5" in linear.STUDY.report(sweep.load(tmp_path)).notes[0]
    with pytest.raises(InputError, match="no usable run of irm_v1 on example2"):
        linear.STUDY.trials(dataclasses.replace(rerun, problems="example2"))


def test_marked_test_rows_that_may_have_tuned_are_refused(tmp_path):
    def marked(split):
        dataset = Dataset.from_arrays(X, Y, ENV, split=split)
        return domains.Config(data=dataset, algorithms="constant", seeds=1)

    split = np.arange(200) % 2 * 2
    config = marked(split)
    trials, about = domains.STUDY.trials(config), domains.STUDY.about(config)
    sweep.sweep(trials, 1, workdir=tmp_path, about=about, progress=False)
    assert domains.STUDY.trials(dataclasses.replace(config, tuned_in=tmp_path))
    with pytest.raises(InputError, match="may have chosen its winners"):
        domains.STUDY.trials(dataclasses.replace(marked(2 - split), tuned_in=tmp_path))
