"""The process-wide JAX settings that a launcher makes and the library never does."""

import logging
import os

import absl.logging
import jax

from ood_jax.data.readers import caches
from ood_jax.errors import InputError
from ood_jax.files import cache_home
from ood_jax.host_memory import usable_cores
from ood_jax.launch.flags import FLAGS


def configure() -> None:
    """Turns on the compilation cache, makes a CPU device per core, and joins the other hosts."""
    absl.logging.get_absl_logger().addFilter(_is_not_from_orbax)
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_home("compiled")
        # Under JAX's own limit, an entry that a kill left half written stops all caching.
        caches.trim([*folder.glob("*-cache"), *folder.glob("lowered/*")])
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    is_set = jax.config.values["jax_num_cpu_devices"] > 0
    is_set |= "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if FLAGS.cpu_devices or not is_set:
        jax.config.update("jax_num_cpu_devices", FLAGS.cpu_devices or usable_cores())
    _join_hosts()


def _is_not_from_orbax(record: logging.LogRecord) -> bool:
    """Orbax logs a traceback from each of its threads for an error that it also raises."""
    return f"{os.sep}orbax{os.sep}checkpoint{os.sep}" not in record.pathname


def _join_hosts() -> None:
    address, count, index = FLAGS.coordinator, FLAGS.process_count, FLAGS.process_id
    if (address, count, index) == (None, None, None):
        if FLAGS.distributed:
            try:
                jax.distributed.initialize()
            except ValueError as error:
                raise InputError(
                    "--distributed found no TPU slice or Slurm job. Give --coordinator, "
                    f"--process_count and --process_id instead. JAX said: {error}"
                ) from error
        return
    if None in (address, count, index):
        raise InputError("--coordinator, --process_count and --process_id go together.")
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--coordinator must look like HOST:PORT, not {address!r}.")
    if index >= count:
        raise InputError(f"There is no process {index} of {count}: they count from 0.")
    # JAX listens on every interface unless told, which a job on one machine has no need of.
    is_loopback = host in ("localhost", "[::1]") or host.startswith("127.")
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if is_loopback else None,
    )
