"""A guess, before compiling, at the memory that one run needs while it trains."""

import math
from typing import Any

import jax
from jax.extend import core

from ood_jax.sweep.experiment import initial_state, key_shape, run_interval, shapes_of
from ood_jax.sweep.groups import Program


def footprint(program: Program) -> int:
    """The most bytes that are alive at once in the trace of an interval, apart from its data.

    The compiler fuses many of those arrays away, so the guess is usually too high.
    """

    def interval(experiment: Any, key: Any, data: Any) -> Any:
        state = initial_state(experiment, key, data)
        return run_interval(experiment, key, state, data, 0, 1, program.is_observed)

    shapes = shapes_of(program.example), key_shape(), program.family.data_shapes
    return _peak(jax.make_jaxpr(lambda *given: jax.tree.leaves(interval(*given)))(*shapes).jaxpr)


def size_in_bytes(shapes: Any) -> int:
    """That of all the arrays with these shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _peak(jaxpr: Any) -> int:
    """Each array lives from the equation that makes it to the last that reads it."""
    last_read = {id(v): at for at, eqn in enumerate(jaxpr.eqns) for v in eqn.invars}
    last_read |= {id(v): len(jaxpr.eqns) for v in jaxpr.outvars}
    freed, alive, peak = [0] * (len(jaxpr.eqns) + 1), 0, 0
    for at, eqn in enumerate(jaxpr.eqns):
        inside = max(map(_peak, core.jaxprs_in_params(eqn.params)), default=0)
        made = {id(v): size_in_bytes(v.aval) for v in eqn.outvars if hasattr(v.aval, "dtype")}
        peak = max(peak, alive + max(inside, sum(made.values())))
        for name, size in made.items():
            freed[last_read.get(name, at)] += size
        alive += sum(made.values()) - freed[at]
    return peak
