"""From a function of one device's rows to a program for all devices, ready for XLA."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax._src.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ood_jax.digests import primitives
from ood_jax.sweep import convolutions, lapack, program_cache, threefry

BY_ROW, EVERYWHERE = PartitionSpec("rows"), PartitionSpec()

# XLA stops at 256-bit vectors unless asked. Processors without wider ones are not affected.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


class SlowWhenBatched(Exception):
    """On CPU, convolutions are fastest with one run per device at a time."""


def on_cpu() -> bool:
    """Whether sweeps run on the CPU."""
    return jax.local_devices()[0].platform == "cpu"


def lower(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    mesh: Mesh,
    *,
    key: Hashable,
    donated: tuple[int, ...] = (),
    is_batched: bool = False,
) -> Callable[[], jax.stages.Compiled]:
    """Traces and lowers on this thread, and returns the compiling, which any thread may do.

    `key` must tell this function and these shapes from all others. The outputs are split by row,
    and must be arrays in plain lists, tuples and dicts.
    """
    split = _split(function, arguments, mesh)
    # Left to XLA, an empty output comes back unsplit, and the next call refuses it.
    jit = functools.partial(jax.jit, out_shardings=NamedSharding(mesh, BY_ROW))
    if not on_cpu():
        return jit(split, donate_argnums=donated).lower(*arguments).compile
    rules: Any = (
        *lapack.rules(mlir),
        *threefry.rules(mlir),
        (jax.lax.conv_general_dilated_p, convolutions.rule(mlir)),
    )

    def trace(jitted: Any, *shapes: Any) -> jax.stages.Traced:
        traced = jitted.trace(*shapes)
        if is_batched and jax.lax.conv_general_dilated_p.name in primitives(traced):
            raise SlowWhenBatched
        return traced

    def export() -> jax.export.Exported:
        leaves, structure = jax.tree.flatten(arguments)
        flat = jit(lambda *given: split(*jax.tree.unflatten(structure, given)))
        trace(flat, *leaves)  # JAX keeps the trace for the export.
        return jax.export.export(flat, _override_lowering_rules=rules)(*leaves)

    if kept := program_cache.kept((key, is_batched), export):
        call = jit(lambda *given: kept.call(*jax.tree.leaves(given)), donate_argnums=donated)
        lowered = call.lower(*arguments)
    else:
        traced = trace(jit(split, donate_argnums=donated), *arguments)
        parameters = mlir.LoweringParameters(override_lowering_rules=rules)
        lowered = traced.lower(_private_parameters=parameters)
    return functools.partial(lowered.compile, _CPU_OPTIONS)


def _split(function: Callable[..., Any], arguments: tuple[Any, ...], mesh: Mesh) -> Any:
    specs = jax.tree.map(lambda shape: shape.sharding.spec, arguments)

    # jaxlib 0.11.2 crashes on an empty input to shard_map. So empty arguments are made anew inside
    # it, and `jit` keeps the function's constants from becoming inputs.
    def or_empty(shape: Any, array: Array | None) -> Array:
        own_shape = shape.sharding.shard_shape(shape.shape)
        return jnp.zeros(own_shape, shape.dtype) if array is None else array

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=BY_ROW, check_vma=False)
    def on_device(*given: Any) -> Any:
        return jax.jit(function)(*jax.tree.map(or_empty, arguments, given))

    def split(*given: Any) -> Any:
        return on_device(*jax.tree.map(lambda array: array if array.size else None, given))

    return split
