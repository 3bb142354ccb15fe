"""The base of pytree dataclasses that users subclass."""

import dataclasses
import inspect
from typing import Any

from flax import struct

from ood_jax.errors import InputError

_TYPE_FIELD = "_type"
DERIVED = {"derived": True}  # The metadata of a `derived_field`.


class Node(struct.PyTreeNode):
    """A frozen pytree dataclass whose structure differs from that of every other class.

    JAX 0.10 takes two dataclasses with as many leaves and equal static fields for the same
    structure, so a jitted function now and then runs one with the other's code. A hidden static
    field that holds the class keeps them apart.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        annotations = inspect.get_annotations(cls)
        for field in fields_of(cls):
            # A dataclass would ignore the value, and keep the inherited default.
            if field.name in vars(cls) and field.name not in annotations:
                kind = getattr(field.type, "__name__", field.type)
                raise InputError(
                    f"{cls.__name__} sets the field {field.name} without a type, which has no "
                    f"effect. Write `{field.name}: {kind} = ...`."
                )
        cls.__annotations__ = {**annotations, _TYPE_FIELD: Any}
        setattr(cls, _TYPE_FIELD, derived_field(cls))
        super().__init_subclass__(**options)


def derived_field(default: Any) -> Any:
    """A static field that follows from the others, and so is no part of a value's description."""
    return struct.field(False, default=default, kw_only=True, repr=False, metadata=DERIVED)


def added_field(default: Any) -> Any:
    """A static field that stored runs predate. At its default, it is no part of a description."""
    return struct.field(False, default=default, metadata={"added": True})


def described(value: Any) -> dict[str, Any]:
    """The values that describe a dataclass, by field."""
    return {
        field.name: getattr(value, field.name)
        for field in fields_of(value)
        if not (field.metadata.get("added") and getattr(value, field.name) == field.default)
    }


def fields_of(value: Any) -> list[dataclasses.Field]:
    """A dataclass's fields, without the derived ones."""
    return [field for field in dataclasses.fields(value) if not field.metadata.get("derived")]
