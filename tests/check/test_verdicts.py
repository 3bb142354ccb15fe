"""What the check concludes and writes, on runs that cost next to nothing."""

import importlib
import math

import jax
import numpy as np
import pytest

from ood_jax.check import check, driver, machine
from ood_jax.check.cases import FLOAT32, Case
from ood_jax.check.compare import compare, difference
from ood_jax.sweep import Experiment, Trial


class Doubling(Experiment):
    def init(self, key, data):
        return data

    def advance(self, key, state, data, start, stop):
        return 2 * state

    def evaluate(self, key, state, data):
        return {}


def doubling(name="doubling", expected=(2.0, 6.0)):
    trials = [Trial(Doubling(), np.float32([1, 3]))]
    return Case(name, lambda _: trials, exact=lambda: {"state/": np.array(expected)})


def raising(error):
    def trials(folder):
        raise error

    return Case("raising", trials)


def checked(folder, *cases):
    findings = check(folder, cases, timed=False)
    text = (folder / "check.md").read_text("utf-8")
    assert text == findings.to_markdown()
    return findings, text


@pytest.fixture(autouse=True)
def _without_a_card(monkeypatch):
    monkeypatch.setattr(machine, "nvidia_cards", list)


def runs(errors, score=100.0):
    return [{"state/w": np.full(3, 1 - error), "correct": np.array(score)} for error in errors]


@pytest.mark.parametrize(
    ("tested", "agrees"),
    [
        (runs([1e-6] * 5), True),
        (runs([0, 0, 0, 1e-2, 1e-2]), True),  # A ReLU has tipped in two runs.
        (runs([1e-3] * 5), False),  # TF32.
        (runs([0, 0, 0, 0, 0.5]), False),  # One device of five is broken.
        (runs([0, 0, 0, 0, math.nan]), False),
        (runs([0] * 5, score=99.0), True),
        (runs([0] * 5, score=90.0), False),
    ],
)
def test_rounding_is_allowed_and_faults_are_not(tested, agrees):
    assert compare(tested, runs([0] * 5), ("state/",), ["correct"], FLOAT32).agrees == agrees


def test_equal_nans_and_other_shapes_do_not_agree():
    assert difference(np.array([np.nan]), np.array([np.nan])) == math.inf
    assert difference(np.ones(1), np.ones(2)) == math.inf


def test_a_comparison_of_nothing_is_an_error():
    with pytest.raises(KeyError, match="weights"):
        compare(runs([0]), runs([0]), ("weights",), [], FLOAT32)


def test_a_report_of_the_cpu_alone_claims_nothing_of_an_accelerator(tmp_path):
    findings, text = checked(tmp_path, doubling())
    assert findings.is_sound
    assert "**Passed on the CPU alone:** 1 passed." in text
    assert "No accelerator was used" in text
    assert f"jax {jax.__version__}" in text


def test_a_wrong_number_and_an_error_each_fail_and_end_nothing(tmp_path):
    wrong = doubling("wrong", (2.0, 8.0))
    findings, text = checked(tmp_path, wrong, raising(ValueError("no kernel")), doubling())
    assert [one.verdict for one in findings.outcomes] == ["FAILED", "FAILED", "passed"]
    assert findings.outcomes[0].comparison.found.median == pytest.approx(2 / 10)
    assert not findings.is_sound
    assert "**FAILED on" in text
    assert "no kernel" in text


def test_a_missing_package_is_named_and_is_no_failure(tmp_path):
    needy = Case("needy", lambda _: importlib.import_module("unheard_of"))
    findings, text = checked(tmp_path, needy, doubling())
    assert [one.verdict for one in findings.outcomes] == ["not checked", "passed"]
    assert findings.is_sound
    assert "The package unheard_of is not installed" in text


def test_a_package_that_has_changed_is_a_failure(tmp_path):
    moved = Case("moved", lambda _: importlib.import_module("jax.unheard_of"))
    assert checked(tmp_path, moved)[0].named("FAILED") == ["moved"]


def test_nothing_checked_is_no_pass(tmp_path):
    findings, _ = checked(tmp_path, doubling()._replace(devices_per_run=64))
    assert findings.named("not checked") == ["doubling"]
    assert not findings.is_sound


def test_a_crash_leaves_a_report_that_names_its_place(tmp_path):
    with pytest.raises(SystemExit):
        checked(tmp_path, doubling(), raising(SystemExit()))
    text = (tmp_path / "check.md").read_text("utf-8")
    assert "**Unfinished, at the check of raising, on the CPU alone:** 1 passed." in text


def test_jax_that_cannot_start_is_reported(tmp_path, monkeypatch):
    def refuse():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr(driver.jax, "local_devices", refuse)
    findings, text = checked(tmp_path, doubling())
    assert not findings.is_sound
    assert "Unable to initialize backend" in text
    assert "jaxlib" in text


@pytest.mark.parametrize(
    ("platforms", "cards", "advice", "is_sound"),
    [
        ("", ["H100"], "CUDA plugin", False),
        ("cuda,cpu", [], "asks for cuda", False),
        ("cpu", ["H100"], "hides it", True),
    ],
)
def test_a_card_that_jax_does_not_use(tmp_path, monkeypatch, platforms, cards, advice, is_sound):
    jax.devices()  # Started before the setting changes, so no other platform is looked for.
    monkeypatch.setattr(machine, "nvidia_cards", lambda: cards)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", platforms)
    try:
        findings, text = checked(tmp_path, doubling())
    finally:
        jax.config.update("jax_platforms", before)
    assert advice in text
    assert findings.is_sound == is_sound


def test_a_users_own_file_of_that_name_is_kept(tmp_path):
    (tmp_path / "check.md").write_text("My notes")
    checked(tmp_path, doubling())
    assert [path.read_text() for path in tmp_path.glob("set_aside/*/*")] == ["My notes"]


def test_the_report_holds_nothing_private(tmp_path, monkeypatch):
    monkeypatch.setattr(machine.getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(machine.platform, "node", lambda: "babbage.lab.example")
    monkeypatch.setenv("HOME", "/home/Lady Lovelace")
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "leader.example:1234")
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_dump_to=merger/dumps --other=/mnt/patients")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-0badcafe-1234")
    message = (
        "out of memory for ada on babbage (babbage.lab.example, 192.0.2.7, [2001:db8::7]:80, "
        "peer-3.example:8476, countess@mail.example) with hunter2hunter2 in gs://clinic/x, "
        r"'/data/trial of aspirin/a.png', /home/Lady Lovelace/notes and C:\Users\byron\x"
    )
    _, text = checked(tmp_path, raising(RuntimeError(message)))
    private = (
        "ada babbage example Lovelace hunter2 leader merger patients 0badcafe 192.0 db8 peer "
        f"countess clinic aspirin notes byron {tmp_path.name} {__file__}"
    )
    assert [word for word in private.split() if word in text] == []
    assert "out of memory" in text
    assert "--xla_dump_to=" in text
