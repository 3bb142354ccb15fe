"""Orbax, set up so that each host saves its own runs."""

import asyncio
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from orbax.checkpoint import type_handlers


class _OwnArrays(type_handlers.NumpyHandler):
    """Orbax takes a NumPy array to be the same on all hosts, and writes it on host 0 alone."""

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> Sequence[Any]:
        # Every write ends before a failure is raised, so that none outlives the event loop.
        for outcome in await asyncio.gather(*map(_write, values, infos), return_exceptions=True):
            if outcome is not None:
                raise outcome
        return []


async def _write(array: np.ndarray, info: Any) -> None:
    await info.await_path_creation()
    spec = type_handlers.get_json_tspec_write(
        info, True, array.shape, array.shape, array.dtype, process_index=jax.process_index()
    )
    store = await tensorstore.open(spec, create=True, open=True, context=info.ts_context)
    await store.write(array)


def checkpointer(name: str) -> Any:
    """Saves and restores a tree of NumPy arrays, and waits for no other host."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=name
    )
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone,
        type_handler_registry=type_handlers.create_type_handler_registry(
            (np.ndarray, _OwnArrays()),
            # It saves no such array, but warns if it has no handler for one.
            (jax.Array, type_handlers.ArrayHandler(array_metadata_store=None)),
        ),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
