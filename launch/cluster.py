"""Joins the other hosts of a launch, divides a machine among them, and ends together with them."""

import atexit
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from typing import Any

import jax

from ood_jax.errors import InputError
from ood_jax.launch.flags import FLAGS
from ood_jax.sweep import hosts
from ood_jax.sweep.meeting import Meeting

_launch: Meeting | None = None


def join() -> bool:
    """Joins the hosts that the flags name, and says if they name any. JAX must not have started."""
    if (arguments := _arguments()) is None:
        return False
    from ood_jax.cpu import coordination

    # That service would catch SIGTERM, and leave the process running.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        with _ended_by_signals():  # Python could handle none until all hosts have come.
            jax.distributed.initialize(
                **arguments,
                initialization_timeout=FLAGS.join_seconds,
                heartbeat_timeout_seconds=FLAGS.heartbeat_seconds,
            )
    except ValueError as error:
        raise InputError(
            "Found no TPU slice, and no Slurm step that srun has started. Give all of "
            f"--coordinator, --process_count and --process_id instead. JAX said: {error}"
        ) from error
    if store := coordination.store():
        # Gloo would open a port for nothing, since no program spans hosts.
        jax.config.update("jax_cpu_collectives_implementation", None)
        _divide_machine(Meeting(*store, "machines"), store[1])
    return True


def start_devices() -> int:
    """Returns this host's number. JAX gives the hosts only minutes to do this together."""
    global _launch
    from ood_jax.cpu import coordination

    _launch = hosts.meet("launch")
    coordination.cache_on_every_host()
    atexit.register(end, "has ended")
    return jax.process_index()


@contextlib.contextmanager
def telling_others() -> Iterator[None]:
    """An error on this host reaches the others, which would wait for it."""
    try:
        yield
    except BaseException as error:
        if _launch:
            _launch.end(hosts.reason_of(error))
        raise


def end(reason: str) -> None:
    """Waits until every host has ended. To exit sooner would abort those that save their work."""
    if _launch and jax.distributed.is_initialized():
        with _ended_by_signals():
            _launch.end(reason)
            with contextlib.suppress(OSError, RuntimeError):  # A signal may interrupt a print.
                sys.stdout.flush()
            _launch.wait_for_all_to_end()
            jax.distributed.shutdown()


def _arguments() -> dict[str, Any] | None:
    """What the flags give to `jax.distributed.initialize`, which detects the rest."""
    address, count, index = FLAGS.coordinator, FLAGS.process_count, FLAGS.process_id
    if (address, count, index) == (None, None, None):
        return {} if FLAGS.distributed else None
    is_detected = FLAGS.distributed and (count, index) == (None, None)
    if None in (address, count, index) and not is_detected:
        raise InputError("--coordinator, --process_count and --process_id go together.")
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--coordinator must look like HOST:PORT, not {address!r}.")
    if not is_detected and index >= count:
        raise InputError(f"There is no process {index} of {count}: they count from 0.")
    # JAX listens on every interface unless told, which a job on one machine has no need of.
    is_loopback = host in ("localhost", "[::1]") or host.startswith("127.")
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": None if is_detected else "deactivate",
        "coordinator_bind_address": address if is_loopback else None,
    }


@contextlib.contextmanager
def _ended_by_signals() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _divide_machine(meeting: Meeting, own: int) -> None:
    """Hosts on one machine share its cores and memory, and those that see the same GPUs, those.

    JAX would give one GPU to each task of a cluster that it detects, and otherwise all to each.
    """
    name, (gpu_count, gpus) = socket.gethostname(), _visible_gpus()
    everyone = [*map(json.loads, meeting.exchange(json.dumps([name, gpu_count, gpus]).encode()))]
    os.environ.setdefault("OOD_JAX_LOCAL_PROCESSES", str(sum(one[0] == name for one in everyone)))
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return
    for machine, count, seen in everyone:  # All refuse, or the others would wait for minutes.
        if 0 < count < (processes := sum(one[2] == seen for one in everyone)):
            raise InputError(
                f"{processes} processes on {machine} share {count} GPUs, and each would take most "
                "of a GPU's memory. Start one process on each machine: it uses all the GPUs."
            )
    if not gpu_count:
        return
    sharers = [index for index, one in enumerate(everyone) if one[2] == gpus]
    share = ",".join(map(str, range(sharers.index(own), gpu_count, len(sharers))))
    for platform in ("cuda", "rocm"):
        jax.config.update(f"jax_{platform}_visible_devices", share if len(sharers) > 1 else "all")


def _visible_gpus() -> tuple[int, str]:
    """How many GPUs this process sees, and a text that is equal for processes that see the same.

    JAX cannot be asked, since it takes their memory as it starts. Slurm may confine each task to a
    GPU that is then number 0 to all of them, so it takes the serial numbers to tell them apart.
    """
    if jax.config.values["jax_platforms"] == "cpu":
        return 0, ""
    listing = ""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=120)
    serials = re.findall(r"UUID: (GPU-[^)]+)", listing)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("ROCR_VISIBLE_DEVICES"))
    if chosen is None:
        return len(serials), str(serials)
    count = len(re.findall(r"(?:^|,)\s*(?:\d|GPU-|MIG-)", chosen))
    # Without serial numbers, a task that sees one GPU is taken to have been given its own.
    return count, f"{serials or (socket.gethostname() if count > 1 else uuid.uuid4())} {chosen}"
