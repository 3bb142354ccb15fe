"""The private state of `jax.distributed`, which has no public way to reach its key-value store."""

import contextlib
from typing import Any

_CALLS = "set", "set_bytes", "dir_get", "try_get_bytes", "delete"


def store() -> tuple[Any, int, int] | None:
    """The service's client, this process's number there, and the count; or None if they moved."""
    with contextlib.suppress(AttributeError, ImportError):
        state = _state()
        if all(hasattr(state.client, f"key_value_{call}") for call in _CALLS):
            return state.client, state.process_id, state.num_processes
    return None


def cache_on_every_host() -> None:
    """JAX writes compiled programs on process 0 alone, which has not compiled what the others do.

    Call it once the back ends have started. They then know their process, and JAX reads this number
    only for its cache and for programs that span hosts, of which a sweep has none.
    """
    with contextlib.suppress(AttributeError, ImportError):
        _state().process_id = 0


def _state() -> Any:
    from jax._src import distributed

    return distributed.global_state
