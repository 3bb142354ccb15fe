"""Identifies a user's code by the program that it traces to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from ood_jax.sweep.experiment import Data, Experiment, key_shape, run, shapes_of
from ood_jax.sweep.identity import Describer, digest

_CALLBACKS = ("pure_callback", "io_callback")


class Code(NamedTuple):
    """A run's program. What a host callback computes is beyond the reach of the hash."""

    digest: str
    calls_host: bool


def trace(experiment: Experiment, data: Data) -> Code:
    """Hashes the program that a run traces to, with the arrays that it closes over.

    Editing a user's function, or a helper or global that it reads, changes the hash; renaming a
    variable does not. The platform is fixed so that it is the same on every device.
    """
    # A new function each time, or JAX would reuse a trace from before a global was changed.
    program = jax.jit(lambda *arguments: run(*arguments))
    traced = program.trace(shapes_of(experiment), key_shape(), shapes_of(data))
    jaxprs = list(_nested(traced.jaxpr))
    # JAX 0.12 leaves large constants out of the program's text.
    constants = [Describer()(value) for jaxpr in jaxprs for value in _constants(jaxpr)]
    return Code(
        digest([traced.lower(lowering_platforms=("cpu",)).as_text(), constants]),
        any(eqn.primitive.name in _CALLBACKS for jaxpr in jaxprs for eqn in jaxpr.eqns),
    )


def has_convolutions(traced: jax.stages.Traced) -> bool:
    """Whether a program convolves anywhere."""
    equations = (eqn for jaxpr in _nested(traced.jaxpr) for eqn in jaxpr.eqns)
    return any(eqn.primitive is jax.lax.conv_general_dilated_p for eqn in equations)


def _nested(jaxpr: Any) -> Iterator[Any]:
    yield jaxpr
    for eqn in jaxpr.eqns:
        for param in eqn.params.values():
            for inner in param if isinstance(param, tuple | list) else [param]:
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from _nested(inner)


def _constants(jaxpr: Any) -> list[Any]:
    atoms = [*(atom for eqn in jaxpr.eqns for atom in eqn.invars), *jaxpr.outvars]
    literals = [atom.val for atom in atoms if isinstance(atom, core.Literal) and np.ndim(atom.val)]
    return [*getattr(jaxpr, "consts", ()), *literals]
