"""Which pytrees can share a compilation, and how their leaves are stacked for it."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk

_ARRAYS = np.ndarray | np.generic | jax.Array


class _Address(int):
    """Stands for an unhashable value, and must not reach a key that outlives the process."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("An address means nothing to another process.")


def flatten(tree: Any, what: str) -> tuple[list[Any], Hashable]:
    """A tree's leaves, and a key that is equal for trees that can share a compilation."""
    leaves, treedef = jax.tree.flatten(tree)
    return leaves, (static_key(treedef), *(_kind(leaf, what) for leaf in leaves))


def shapes_key(*shapes: Any) -> Hashable:
    """All that a trace can see of trees with these shapes."""
    leaves, treedef = jax.tree.flatten(shapes)
    return static_key(treedef), *((leaf.shape, leaf.dtype, leaf.weak_type) for leaf in leaves)


def static_key(treedef: Any) -> Hashable:
    """Stricter than the treedef, to which 1 is 1.0 and a static dict has no order."""
    if (node := treedef.node_data()) is None:
        return None
    return node[0], _exact(node[1]), *map(static_key, treedef.children())


def stack(treedef: Any, members: Sequence[Sequence[Any]]) -> Any:
    """One pytree with leaves [members, ...], from each member's leaves."""
    columns = (np.asarray(column) for column in zip(*members, strict=True))
    return treedef.unflatten([c.astype(jax.dtypes.canonicalize_dtype(c.dtype)) for c in columns])


def _exact(value: Any) -> Any:
    if value is None or type(value) is str:
        return value
    if isinstance(value, np.ndarray | jax.Array):
        raise InputError("A static field holds an array. Make the field traced, or use a tuple.")
    if isinstance(value, tuple | list):
        return type(value), *map(_exact, value)
    if isinstance(value, Mapping):
        return type(value), *map(_exact, value.items())
    if isinstance(value, set):
        return set, frozenset(map(_exact, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), *(_exact(getattr(value, f.name)) for f in dataclasses.fields(value))
    return type(value), value if isinstance(value, Hashable) else _Address(id(value))


def _kind(leaf: Any, what: str) -> Any:
    if isinstance(leaf, OnDisk):
        return _Address(id(leaf))  # A streamed program is bound to the array that it reads.
    if isinstance(leaf, _ARRAYS) and _is_numeric(leaf.dtype):
        _require_no_overflow(leaf, leaf.dtype, what)
        return leaf.dtype, leaf.shape, getattr(leaf, "weak_type", False)
    if isinstance(leaf, int | float):
        _require_no_overflow(leaf, np.dtype(int if isinstance(leaf, int) else float), what)
        return type(leaf)
    raise InputError(
        f"The {what} holds a {type(leaf).__name__} that cannot be traced: {leaf!r:.60}. "
        "Use numbers or numeric arrays, or mark the field struct.field(pytree_node=False)."
    )


def _is_numeric(dtype: Any) -> bool:
    return dtype == np.bool_ or jax.dtypes.issubdtype(dtype, np.number)


def _require_no_overflow(leaf: Any, dtype: np.dtype, what: str) -> None:
    if dtype.kind in "iu" and dtype.itemsize == 8 and np.size(leaf):
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(dtype))
        for value in (int(np.min(leaf)), int(np.max(leaf))):
            if not limits.min <= value <= limits.max:
                raise InputError(
                    f"The {what} holds {value:,}, which does not fit JAX's {limits.dtype}. "
                    "Use a float or a wider type; 64 bits need JAX_ENABLE_X64=1."
                )
