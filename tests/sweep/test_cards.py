"""What described devices refuse. tests/h100 has the tests that need their compiler."""

import importlib.util

import jax
import pytest

from ood_jax.errors import InputError
from ood_jax.launch.flags import parse_devices
from ood_jax.sweep import cards, described_devices


@pytest.mark.parametrize(
    ("card", "count", "message"),
    [("h200", 1, "h100"), ("h100", 0, "at least 1"), ("h100", 2.0, "whole"), ("h100", 65, "64")],
)
def test_a_bad_description_is_refused(card, count, message):
    with pytest.raises(InputError, match=message):
        described_devices(card, count)


@pytest.mark.parametrize(
    ("present", "missing"), [((), "plugin"), (("jax_cuda13_plugin",), "ptxas")]
)
def test_a_missing_package_names_the_extra(present, missing, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name in present or None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CUDA_ROOT", raising=False)
    with pytest.raises(InputError, match=rf"{missing}.*ood-jax\[h100\]"):
        described_devices("h100", 3)


def test_a_cpu_is_no_card():
    device = jax.local_devices()[0]
    assert not cards.is_described(device)
    assert cards.card_of(device) is None
    assert cards.free_memory(device) is None


def test_the_flag_has_a_card_and_a_count():
    assert parse_devices("h100x8") == ("h100", 8)
    assert parse_devices(" H100 ") == ("H100", 1)
    with pytest.raises(InputError, match="h100x8"):
        parse_devices("0,1")
