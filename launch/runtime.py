"""The process-wide settings that a launcher makes and the library never does."""

import logging
import os
import signal
import sys
import threading

import absl.logging
import jax

from ood_jax.data.readers import caches
from ood_jax.files import cache_home
from ood_jax.host_memory import usable_cores
from ood_jax.launch import cluster
from ood_jax.launch.flags import FLAGS


def configure() -> None:
    """Joins the other hosts, makes a CPU device per core, and turns on the compilation cache."""
    absl.logging.get_absl_logger().addFilter(_is_not_from_orbax)
    logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)  # It raises those too.
    is_joined = cluster.join()
    _use_cores()
    _turn_on_cache(cluster.start_devices() if is_joined else 0)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)


def _use_cores() -> None:
    cores = usable_cores()
    is_set = jax.config.values["jax_num_cpu_devices"] > 0
    is_set |= "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if FLAGS.cpu_devices or not is_set:
        jax.config.update("jax_num_cpu_devices", FLAGS.cpu_devices or cores)
    # XLA and OpenMP start a thread for every core that they may run on, whatever the quota.
    if hasattr(os, "sched_getaffinity") and cores < len(os.sched_getaffinity(0)):
        for variable in ("PJRT_NPROC", "OMP_NUM_THREADS"):
            os.environ.setdefault(variable, str(cores))


def _turn_on_cache(host: int) -> None:
    if not (folder := jax.config.values["jax_compilation_cache_dir"]):
        folder = cache_home("compiled")
        # Under JAX's own limit, an entry that a kill left half written stops all caching.
        caches.trim([*folder.glob("**/*-cache"), *folder.glob("**/lowered/*")])
    # Hosts compile the same programs at the same moment, and JAX does not write them atomically.
    own = f"{str(folder).rstrip('/')}/host-{host}" if host else str(folder)
    jax.config.update("jax_compilation_cache_dir", own)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _terminate(number: int, _: object) -> None:
    """Outside training there is nothing to save. A container's first process needs a handler."""
    signal.signal(number, signal.SIG_DFL)
    try:
        os.write(sys.stderr.fileno(), b"Stopped. The same command resumes.\n")
        cluster.end("was stopped by SIGTERM")
    finally:
        os._exit(128 + number)  # An exception would wait for the threads that compile.


def _is_not_from_orbax(record: logging.LogRecord) -> bool:
    """Orbax logs a traceback from each of its threads for an error that it also raises."""
    return f"{os.sep}orbax{os.sep}checkpoint{os.sep}" not in record.pathname
