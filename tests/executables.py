"""Lets a test reuse a program that was just compiled, since many tests launch a sweep twice."""

import collections
import hashlib
import inspect
import threading

import jax
from jax._src import compiler

# Each holds memory maps, of which a process may have only so many.
MOST_KEPT = 128
_PARAMETERS = ["backend", "module", "executable_devices", "options", "host_callbacks"]


def remembering(compile_and_load):
    """JAX's call of XLA, which gives the same executable for the same text, options and devices."""
    kept, lock = collections.OrderedDict(), threading.Lock()

    def call(backend, module, devices, options, callbacks):
        is_cached = jax.config.values["jax_compilation_cache_dir"]
        if callbacks or is_cached or getattr(backend, "platform", None) != "cpu":
            return compile_and_load(backend, module, devices, options, callbacks)
        text = module.operation.get_asm(enable_debug_info=False).encode()
        key = hashlib.sha256(text).digest(), options.SerializeAsString(), *devices
        with lock:
            found = kept.pop(key, None)
        found = found or compile_and_load(backend, module, devices, options, callbacks)
        with lock:
            kept[key] = found
            if len(kept) > MOST_KEPT:
                kept.popitem(last=False)
        return found

    return call


def reuse(patch):
    """Does nothing on a version of JAX whose private function has changed."""
    usual = getattr(compiler, "backend_compile_and_load", None)
    if usual and [*inspect.signature(usual).parameters] == _PARAMETERS:
        patch.setattr(compiler, "backend_compile_and_load", remembering(usual))
