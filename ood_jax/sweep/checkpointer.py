"""Orbax, set up so that each host saves its own runs.

It is imported only when needed, since it takes seconds to load and adds settings to JAX.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def checkpointer(name: str) -> Any:
    """Saves and restores a tree of NumPy arrays, and waits for no other host."""
    import orbax.checkpoint as ocp
    from orbax.checkpoint import type_handlers

    class OwnArrays(type_handlers.NumpyHandler):
        """Orbax takes a NumPy array to be the same on all hosts, and writes it on host 0 alone."""

        async def serialize(
            self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
        ) -> Sequence[Any]:
            # Every write ends before a failure is raised, so that none outlives the event loop.
            outcomes = await asyncio.gather(*map(_write, values, infos), return_exceptions=True)
            for failure in filter(None, outcomes):
                raise failure
            return []

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=name
    )
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone,
        type_handler_registry=type_handlers.create_type_handler_registry(
            (np.ndarray, OwnArrays()),
            # It saves no such array, but warns if it has no handler for one.
            (jax.Array, type_handlers.ArrayHandler(array_metadata_store=None)),
        ),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


async def _write(array: np.ndarray, info: Any) -> None:
    import tensorstore
    from orbax.checkpoint import type_handlers

    await info.await_path_creation()
    spec = type_handlers.get_json_tspec_write(
        info, True, array.shape, array.shape, array.dtype, process_index=jax.process_index()
    )
    store = await tensorstore.open(spec, create=True, open=True, context=info.ts_context)
    await store.write(array)
