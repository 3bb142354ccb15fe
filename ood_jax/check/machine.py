"""What a bug report needs to know of this machine, and nothing that says whose it is."""

import collections
import contextlib
import getpass
import glob
import importlib.metadata
import os
import platform
import re
import subprocess
from collections.abc import Sequence
from typing import Any

import jax
import psutil

from ood_jax.host_memory import usable_cores
from ood_jax.sweep.cards import free_memory
from ood_jax.sweep.identity import jax_settings
from ood_jax.sweep.records import versions
from ood_jax.sweep.stages.size import format_bytes

_PACKAGES = re.compile(
    r"jaxlib|jax.cuda\d+.(plugin|pjrt)|jax.rocm.*|libtpu|numpy|grain|nvidia.(cublas|cudnn|nccl).*"
)
# Listed by name, since other variables of these libraries hold addresses and paths.
_VARIABLES = (
    *("JAX_PLATFORMS", "JAX_DISABLE_JIT", "XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE"),
    *("XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION"),
    *("XLA_PYTHON_CLIENT_ALLOCATOR", "CUDA_VISIBLE_DEVICES"),
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_URL = re.compile(r"\b[a-z][a-z\d+]*://[^\s'\"]+")
_ADDRESS = re.compile(
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b|\[[\da-f]*:[\da-f]*:[\da-f:]*\]"  # IPv4 and IPv6.
    r"|\b[\w.+-]+@[\w.-]+|\b[a-z][\w.-]*:\d{2,5}\b"  # A mailbox, and a host with a port.
    r"|\b(?:GPU|MIG)-[\da-f]{8}[\da-f-]*"
)
# One in quotes may hold spaces.
_PATH = re.compile(
    r"""(?<=['"])(?:~|\.+|[A-Z]:)?[/\\][^'"\n]+(?=['"])"""
    r"""|(?:\b[A-Z]:|[\w.~-]*)[/\\][^\s'",;:]+"""
)


def facts(devices: Sequence[Any]) -> dict[str, str]:
    """The devices, versions and settings, by what the report calls them."""
    names = (found.name or "" for found in importlib.metadata.distributions())
    wanted = sorted({name for name in names if _PACKAGES.fullmatch(name)})
    installed = versions() | {name: importlib.metadata.version(name) for name in wanted}
    settings = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    memory = format_bytes(psutil.virtual_memory().total)
    free = free_memory(devices[0]) if devices else None
    found = {
        "JAX's devices": _listed([device.device_kind for device in devices]) or "none",
        "Free on the first": format_bytes(free) if free else "",
        "Back end": anonymous(devices[0].client.platform_version) if devices else "",
        "NVIDIA cards": _listed(nvidia_cards()),
        "Host": f"{platform.system()} on {platform.machine()}, {usable_cores()} cores, {memory}",
        "Versions": ", ".join(f"{name} {version}" for name, version in installed.items()),
        "Settings": anonymous(
            "; ".join(f"{k}={v}" for k, v in (settings | jax_settings()).items())
        ),
    }
    return {name: text for name, text in found.items() if text}


def nvidia_cards() -> list[str]:
    """The model and driver of each card that the system has, whether or not JAX can use it."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
        return [line.replace(", ", " with driver ") for line in answer.stdout.splitlines() if line]
    return ["a card on which nvidia-smi fails"] * len(glob.glob("/dev/nvidia[0-9]*"))


def unused_accelerator(devices: Sequence[Any]) -> str | None:
    """What to say if JAX runs on the CPU, though another device is there or was asked for."""
    if devices[0].platform != "cpu":
        return None
    # JAX passes over cuda in silence if it sees no card.
    if (asked := (jax.config.values["jax_platforms"] or "").split(",")[0]) not in ("", "cpu"):
        return f"JAX_PLATFORMS asks for {asked}, but JAX finds no such device and runs on the CPU."
    if not nvidia_cards():
        return None
    if asked:
        advice = "JAX_PLATFORMS hides it. Unset that variable."
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        advice = "CUDA_VISIBLE_DEVICES hides it. Unset that variable."
    else:
        advice = (
            "Install JAX's CUDA plugin, with pip install 'ood-jax[cuda]', and check the driver."
        )
    return f"This machine has an NVIDIA card, but JAX runs on the CPU. {advice}"


def anonymous(text: str) -> str:
    """The text without secrets, addresses, paths, or the names of the user and the host."""
    for name, value in os.environ.items():
        if _SECRET.search(name) and len(value) >= 6:
            text = text.replace(value, "<secret>")
    hidden = dict.fromkeys((platform.node(), platform.node().partition(".")[0]), "<host>")
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        hidden[getpass.getuser()] = "<user>"
    if len(home := os.path.expanduser("~")) > 1:
        text = text.replace(home, "~")  # First, as it may hold spaces.
    text = _PATH.sub("<path>", _ADDRESS.sub("<address>", _URL.sub("<address>", text)))
    for word in sorted(filter(None, hidden), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", hidden[word], text)
    return text


def _listed(kinds: Sequence[str]) -> str:
    return ", ".join(f"{count} x {kind}" for kind, count in collections.Counter(kinds).items())
