"""What decides a run's result, as JSON and as a hash."""

import collections
import dataclasses
import hashlib
import inspect
import json
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.digests import array_bytes, primitives, program_digest, trace_afresh
from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk, known_by
from ood_jax.pytree import described
from ood_jax.sweep import program_cache
from ood_jax.sweep.experiment import Data, Experiment, key_shape, shapes_of, whole_run
from ood_jax.sweep.signature import shapes_key

# JAX settings that change the numbers. An id holds only those that differ from these values, so
# that adding one here changes no id.
_USUAL_SETTINGS = {
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_enable_x64": False,
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
    "jax_random_seed_offset": 0,
    "jax_threefry_partitionable": True,
}
_MAX_LISTED_VALUES = 16
_CODE = ("code", "observer")


class Describer:
    """Turns settings and data into JSON values, and notes whether any code from outside came up.

    Describers that are given the same `checksums` read each array once between them. Without
    `may_read`, an array on disk has no checksum unless it is known already.
    """

    def __init__(self, checksums: dict[int, Any] | None = None, may_read: bool = True) -> None:
        self.met_foreign_code = self.met_unread_data = False
        self._may_read = may_read
        self._checksums = {} if checksums is None else checksums

    def __call__(self, value: Any) -> Any:
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array | OnDisk) or _is_constant(value):
            if id(value) not in self._checksums:
                # The array is kept, so that its id is not reused.
                self._checksums[id(value)] = value, self._array(known_by(value))
            return self._checksums[id(value)][1]
        if isinstance(value, Mapping):
            return {str(name): self(item) for name, item in value.items()}
        if isinstance(value, list) or type(value) is tuple:
            return [self(item) for item in value]
        return self._object(value)

    def _array(self, array: Any) -> Any:
        if isinstance(array, OnDisk) and math.prod(array.shape) > _MAX_LISTED_VALUES:
            known = array.checksum(self._may_read)
            self.met_unread_data |= known is None
            return {"shape": list(array.shape), "dtype": array.dtype.name, "sha256": known}
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array, order="C")
        if array.size <= _MAX_LISTED_VALUES and array.dtype.kind in "biuf":
            return self(array.tolist())
        content = ascii(array.tolist()).encode() if array.dtype == object else array_bytes(array)
        checksum = hashlib.sha256(content).hexdigest()
        return {"shape": list(array.shape), "dtype": array.dtype.name, "sha256": checksum}

    def _object(self, value: Any) -> Any:
        # A method or a wrapper has the same name whichever object it stands for.
        if inspect.ismethod(value):
            return {"method": value.__name__, "of": self(value.__self__)}
        wrapped = getattr(value, "__wrapped__", None)
        if wrapped is not None and not inspect.isfunction(wrapped):
            return {"wrapper": type(value).__name__, "of": self(wrapped)}
        named = value if hasattr(value, "__qualname__") else type(value)
        if not str(getattr(named, "__module__", "")).startswith("ood_jax."):
            self.met_foreign_code = True
        if named is value:
            return named.__qualname__
        if dataclasses.is_dataclass(value):
            parts = described(value)
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            parts = value._asdict()
        elif not jax.tree_util.all_leaves([value]):
            parts = {"leaves": jax.tree.leaves(value)}
        else:
            # What such an object does to a run shows in the hash of its trace.
            return str(getattr(value, "name", named.__qualname__))
        return {"type": named.__qualname__, **self(parts)}


def _is_constant(value: Any) -> bool:
    """Whether it is one of the array wrappers in which a trace keeps its constants."""
    return type(value).__module__.startswith("jax.") and hasattr(value, "__array__")


class Code(NamedTuple):
    """The program that a run traces to, whether its code is ours, the user's or a library's."""

    digest: str
    primitives: Mapping[str, int]
    metrics: dict[str, list[int]]  # The shape of each in a record.

    @property
    def calls_host(self) -> bool:
        """Whether it has a host callback, whose code is beyond the reach of the hash."""
        return "pure_callback" in self.primitives or "io_callback" in self.primitives

    def after(self, generation: "Code") -> "Code":
        """This code, on the data that other code generates."""
        counts = collections.Counter(self.primitives) + collections.Counter(generation.primitives)
        return Code(digest([generation.digest, self.digest]), counts, self.metrics)


def trace(experiment: Experiment, data: Data, is_observed: bool = False) -> Code:
    """Hashes the program that a run traces to on data of these shapes, with its constants.

    An edit to any function that the run calls, or to a global that it reads, changes the hash.
    """
    shapes = shapes_of(experiment), key_shape(), shapes_of(data)

    def run_without_names(experiment: Experiment, key: Any, data: Data) -> Any:
        state, metrics, unrecorded = whole_run(experiment, key, data, is_observed)
        return jax.tree.leaves(state), metrics, unrecorded

    def describe() -> Code:
        traced = trace_afresh(run_without_names, *shapes)
        metrics = {name: _listed(leaf.shape) for name, leaf in traced.out_info[0][1].items()}
        return Code(program_digest(traced), primitives(traced), metrics)

    return remembered((shapes_key(shapes[0], shapes[2]), is_observed), describe)


def remembered(key: Hashable, describe: Callable[[], Code]) -> Code:
    """What `describe` gives, from the launchers' cache if that is on."""
    content = program_cache.kept(key, "json", lambda: json.dumps(describe()).encode())
    return Code(*json.loads(content)) if content else describe()


def _listed(shape: tuple[int, ...]) -> list[int]:
    """The shape of an array as nested lists, which end at an empty axis."""
    return list(shape[: shape.index(0) + 1] if 0 in shape else shape)


def jax_settings() -> dict[str, Any]:
    """The JAX settings that change results, where they are not as usual."""
    current = {name: getattr(jax.config, name, usual) for name, usual in _USUAL_SETTINGS.items()}
    if (generator := current["jax_default_prng_impl"]) in ("rbg", "unsafe_rbg"):
        raise InputError(
            f"Under vmap, the {generator} generator's numbers depend on a run's neighbours. Set "
            "jax_default_prng_impl to threefry2x32."
        )
    return {name: value for name, value in current.items() if value != _USUAL_SETTINGS[name]}


def digest(value: Any) -> str:
    """An 80-bit hash of a JSON value, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def settings_id(config: Mapping[str, Any]) -> str:
    """A hash of what a trial was asked to do, whatever code did it."""
    return digest({name: value for name, value in config.items() if name not in _CODE})


def mixed_id(trial_id: str) -> str:
    """The id for a trial's runs that other code began, so that they never pass for its own."""
    return digest([trial_id, "mixed"])


def run_id(trial_id: str, seed: int) -> str:
    """The id of a trial's run on one seed."""
    return f"{trial_id}-{seed}"
