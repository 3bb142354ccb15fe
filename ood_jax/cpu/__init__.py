"""Lowerings for the CPU, where XLA's own are slow or can hang.

They are installed through private names of JAX, and every use of such a name belongs in this
package. Its modules are imported only to compile for a CPU or to join several hosts. If a name has
moved, JAX's own lowerings are used, which compute the same.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from ood_jax.host_memory import usable_cores

COMPILER_OPTIONS: dict[str, Any] = {
    # XLA stops at 256-bit vectors unless asked. Processors without wider ones are not affected.
    "xla_cpu_prefer_vector_width": 512,
    # Every core has runs of its own, so handing a run's kernels to other threads only costs time.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# With a device on every core, a kernel that is cut up for several threads only compiles slower.
_UNDIVIDED = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# What a name raises that has moved, or that takes other arguments.
_MOVED = AttributeError, ImportError, LookupError, TypeError


def lower(traced: jax.stages.Traced, blocks: int = 1) -> jax.stages.Lowered:
    """The program with our lowerings, or with JAX's own and a warning.

    `blocks` says into how many blocks the program itself cuts a batch of images.
    """
    try:
        from jax.interpreters import mlir

        parameters = mlir.LoweringParameters(override_lowering_rules=_rules(blocks))
        return traced.lower(_private_parameters=parameters)
    except _MOVED as error:
        lowered = traced.lower()  # An error in the program itself comes again here.
        warnings.warn(
            f"ood_jax's CPU lowerings do not fit JAX {jax.__version__}, so convolutions and "
            f"compiling may be much slower. The cause is {error!r}.",
            stacklevel=1,
        )
        return lowered


def build(lowered: jax.stages.Lowered, devices: int = 1) -> jax.stages.Compiled:
    """A program for so many devices, with our options, or with none if XLA no longer knows one."""
    options = COMPILER_OPTIONS | (_UNDIVIDED if devices >= usable_cores() else {})
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        if not any(name in str(error) for name in options):
            raise
        return lowered.compile()


def jit(function: Callable[..., Any], blocks: int = 1) -> Callable[..., Any]:
    """`jax.jit`, with our lowerings on a CPU. It is for the outermost call, outside any trace."""
    # A new function, so that JAX reuses no trace of code whose globals may have changed.
    jitted, programs = jax.jit(functools.partial(function)), {}

    def call(*arguments: Any) -> Any:
        if jax.local_devices()[0].platform != "cpu":
            return jitted(*arguments)
        traced = jitted.trace(*arguments)
        places = tuple(getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(arguments))
        if (key := (traced.jaxpr, places)) not in programs:
            devices = max((place.num_devices for place in places if place), default=1)
            programs[key] = build(lower(traced, blocks), devices)
        return programs[key](*arguments)

    return call


def apart(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`function(*arrays)`, in kernels of its own.

    XLA otherwise repeats a cheap-looking result in each kernel that reads it, and on a CPU it drops
    `optimization_barrier` before it decides that.
    """
    return set_xla_metadata(jax.jit(function)(*arrays), inlineable="false")


def cached(
    function: Callable,
    arguments: tuple,
    out_shardings: Any,
    kept: Callable[[Callable[[], bytes]], bytes | None],
) -> Callable:
    """The function as a cache keeps it, already lowered; or else the function itself.

    `kept(make)` gives what `make` gave for this function and these shapes, or None. The outputs
    must be arrays in plain lists, tuples and dicts.
    """
    leaves, structure = jax.tree.flatten(arguments)

    def of_leaves(*given: Any) -> Any:
        return function(*jax.tree.unflatten(structure, given))

    def export() -> bytes:
        flat = jax.jit(of_leaves, out_shardings=out_shardings)
        exported = jax.export.export(flat, _override_lowering_rules=_rules())(*leaves)
        return bytes(exported.serialize())

    try:
        content = kept(export)
    except (NotImplementedError, ValueError, *_MOVED):
        # JAX cannot export every program. Any other error comes again when the caller lowers it.
        return function
    if content is None:
        return function
    # Also the first time, so that JAX's cache knows the program as a later launch will have it.
    program = jax.export.deserialize(bytearray(content))
    return lambda *given: program.call(*jax.tree.leaves(given))


def _rules(blocks: int = 1) -> Any:
    from ood_jax.cpu import convolutions, lapack, pooling, products, selection, threefry

    modules = lapack, pooling, products, selection, threefry
    others = (rule for module in modules for rule in module.rules())
    return (jax.lax.conv_general_dilated_p, functools.partial(convolutions.rule, blocks)), *others
