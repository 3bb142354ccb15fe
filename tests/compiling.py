"""`jax.jit` for programs that take far less time to run than to optimise."""

import contextlib
import functools
import os

import jax

# This halves the time to compile. A run of the suite under XLA's own defaults keeps those.
_MAY_CHANGE = "xla_backend_optimization_level" in os.environ.get("XLA_FLAGS", "")
_OPTIONS = {"xla_backend_optimization_level": 0} if _MAY_CHANGE else None

quick_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)


@contextlib.contextmanager
def unoptimised():
    """The same for all that a block or a decorated test compiles, such as a sweep."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", before or _MAY_CHANGE)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)
