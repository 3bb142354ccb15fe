"""The `precision` field, from a config to the runs, their report and their kept models."""

import json
import re
import runpy
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from commands import TESTS
from numpy.testing import assert_allclose

from ood_jax import nets, sweep
from ood_jax.data import tinted_digits
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import STUDIES, domains
from ood_jax.sweep.checkpoints import Checkpoints
from ood_jax.sweep.identity import settings_id
from ood_jax.sweep.stages.identify import identify
from ood_jax.sweep.stages.plan import plan
from ood_jax.sweep.workdir import Workdir

NETWORKS = {
    "domains": {"algorithms": "erm", "test_envs": "a", "hidden": "8"},
    "vision": {"models": "cnn_nfm"},
    "games": {"encoders": "sage_pool", "message_length": "6"},
    "continual": {"learners": "replay"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_bfloat16_reaches_the_products_and_the_settings_but_not_the_state(name):
    study = STUDIES[name]
    config = resolve(study, "smoke", NETWORKS[name] | {"precision": "BFloat16"})
    trial = study.trials(config)[0]
    lowered = jax.jit(sweep.run).trace(trial.experiment, jax.random.key(0), trial.data)
    assert "bfloat16" not in {leaf.dtype.name for leaf in jax.tree.leaves(lowered.out_info)}
    text = lowered.lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert any("bf16" in one for one in products)
    assert all("f32>" not in one or one.count("HIGHEST") == 2 for one in products)
    assert "MixedPrecision" in json.dumps(sweep.identity.Describer()(trial.experiment))


@pytest.mark.parametrize("name", [*NETWORKS, "dro"])
def test_an_unknown_precision_is_refused(name):
    with pytest.raises(InputError, match="float16"):
        STUDIES[name].config_type(precision="float16")


@pytest.mark.parametrize("name", [*NETWORKS, "dro"])
def test_float32_is_the_default_and_only_fine_tuning_for_an_accelerator_leaves_it(name):
    study = STUDIES[name]
    assert study.config_type().precision == "float32"
    for file in (TESTS.parent / "configs" / name).glob("[!_]*.py"):
        config = runpy.run_path(str(file))["get_config"]()
        expected = "bfloat16" if file.stem == "fine_tune" else "float32"
        assert config.get("precision", "float32") == expected, file


def test_dro_says_why_it_needs_float32():
    with pytest.raises(InputError, match="line search"):
        STUDIES["dro"].config_type(precision="bfloat16")


@pytest.mark.slow
def test_every_method_for_networks_steps_in_bfloat16_with_a_float32_state():
    fields = NETWORKS["domains"] | {"algorithms": "networks", "precision": "bfloat16", "draws": "1"}
    for trial in domains.STUDY.trials(resolve(domains.STUDY, "smoke", fields)):
        key, experiment = jax.random.key(0), trial.experiment

        def first_step(key, experiment=experiment, source=trial.data):
            data = source(key)
            return experiment.advance(key, experiment.init(key, data), data, 0, 1)

        traced = jax.jit(first_step).trace(key)
        assert "bfloat16" not in {leaf.dtype.name for leaf in jax.tree.leaves(traced.out_info)}
        assert "bf16" in str(traced.jaxpr), trial.labels


DIGITS = tinted_digits()
KEPT = {
    "own": {"model": lambda outputs: nets.Stages([nets.MLP(outputs, (8,))]), "algorithms": "iga"},
    "fine_tuned": {"backbone": "random", "fine_tune": True, "augment": False, "image_size": 32},
}


@pytest.mark.slow
@pytest.mark.parametrize("fields", KEPT.values(), ids=KEPT)
def test_a_kept_model_gives_its_reported_outputs_and_the_report_says_bfloat16(fields, tmp_path):
    small = {"algorithms": "erm", "seeds": 1, "draws": 1, "steps": 20, "batch_size": 4}
    config = domains.Config(data=DIGITS, test_envs="red", precision="bfloat16", **small | fields)
    report = domains.STUDY.run(config, tmp_path, progress=False)
    for file in ("table.md", "table.tex", "report.html"):
        assert "Precision: bfloat16" in (tmp_path / file).read_text()
    reported = pd.read_parquet(tmp_path / "predictions.parquet")
    expected = reported.filter(like="probability").to_numpy()
    x, y = DIGITS.x[reported["row"]], DIGITS.y[reported["row"]]

    def kept():
        return domains.load_model(tmp_path, model=fields.get("model")).predict_proba(x)

    mixed = kept()
    (score,) = set(report.data["summary"].query("metric == 'test_accuracy'")["mean"])
    assert (mixed.argmax(axis=1) == y).mean() == pytest.approx(score)
    # Another order of summation may round the odd value the other way.
    assert np.isclose(mixed, expected, rtol=1e-5).mean() > 0.9
    assert_allclose(mixed, expected, rtol=0.02)
    catalogue = tmp_path / "model.json"
    catalogue.write_text(catalogue.read_text().replace('"bfloat16"', '"float32"'))
    assert np.isclose(kept(), expected, rtol=1e-5).mean() < 0.1


@pytest.fixture(scope="module")
def released():
    """The trials of the release's domains workdir, by precision."""
    about = json.loads((TESTS / "fixtures/format_1/domains/config.json").read_text())["about"]

    def identified(precision):
        config = resolve(domains.STUDY, "smoke", about["config"] | {"precision": precision})
        return identify(domains.STUDY.trials(config), config.seeds)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(TESTS / "fixtures/format_1")
        return {precision: identified(precision) for precision in ("float32", "bfloat16")}


def copy_of(name, folder):
    return shutil.copytree(TESTS / "fixtures/format_1" / name, folder / name)


@pytest.mark.slow
def test_stale_runs_and_checkpoints_serve_their_own_precision_alone(released, tmp_path):
    finished, stopped = (copy_of(name, tmp_path) for name in ("domains", "domains_stopped"))
    for precision, identified in released.items():
        usable = identified.run_count * (precision == "float32")
        assert plan(identified, Workdir(finished), reuse_stale=True).finished == usable
        resumed = plan(identified, Workdir(stopped), reuse_stale=True)
        assert len(resumed.checkpoints.adopted) == usable
    assert not released["float32"].distinct.keys() & released["bfloat16"].distinct.keys()


@pytest.mark.slow
def test_what_the_release_ran_on_an_accelerator_is_not_float32(released, tmp_path, monkeypatch):
    workdir, identified = copy_of("domains", tmp_path), released["float32"]
    assert "fewer bits" not in domains.STUDY.report(sweep.load(workdir)).to_markdown()
    for file in workdir.glob("runs/*.jsonl"):
        file.write_text(file.read_text().replace('"device":"cpu"', '"device":"TPU v4"'))
    assert "runs on TPU v4, where" in domains.STUDY.report(sweep.load(workdir)).to_markdown()
    planned = plan(identified, Workdir(workdir), reuse_stale=True)
    assert planned.finished == 0
    notice = sweep.stale.not_reused(identified, planned.folder)
    assert "coarser than float32" in notice
    assert "reuse_stale" not in notice

    stopped = copy_of("domains_stopped", tmp_path)
    assert {*Checkpoints(stopped).settings} == {
        settings_id(trial.config) for trial in identified.distinct.values()
    }
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not plan(identified, Workdir(stopped), reuse_stale=True).checkpoints.adopted
