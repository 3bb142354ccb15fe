"""Identifies the code of a run, ours and the user's, by the program that it traces to."""

import json
from typing import Any, NamedTuple

import jax

from ood_jax.digests import primitives, program_digest, trace_afresh
from ood_jax.sweep import program_cache
from ood_jax.sweep.experiment import Data, Experiment, key_shape, run, shapes_of
from ood_jax.sweep.signature import shapes_key

_CALLBACKS = {"pure_callback", "io_callback"}


class Code(NamedTuple):
    """A run's program. What a host callback computes is beyond the reach of the hash."""

    digest: str
    calls_host: bool
    metrics: dict[str, list[int]]  # The shape of each in a record.


def trace(experiment: Experiment, data: Data) -> Code:
    """Hashes the program that a run traces to, with the arrays that it closes over.

    An edit to any function that the run calls, or to a global that it reads, changes the hash.
    """
    shapes = shapes_of(experiment), key_shape(), shapes_of(data)

    def describe() -> bytes:
        traced = trace_afresh(_run_without_names, *shapes)
        metrics = {name: _listed(leaf.shape) for name, leaf in traced.out_info[0][1].items()}
        calls_host = bool(primitives(traced) & _CALLBACKS)
        return json.dumps([program_digest(traced), calls_host, metrics]).encode()

    key = shapes_key(shapes[0], shapes[2])
    return Code(*json.loads(program_cache.kept_bytes(key, "json", describe) or describe()))


def _listed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of an array as nested lists, which end at an empty axis."""
    return shape[: shape.index(0) + 1] if 0 in shape else shape


def _run_without_names(*arguments: Any) -> Any:
    state, metrics = run(*arguments)
    return jax.tree.leaves(state), metrics
