"""Keeps batched linear algebra from hanging a sweep on CPU with jaxlib before 0.11.1.

There, a batched LAPACK call blocks a thread of XLA's pool until other threads of the pool have done
its matrices. With a device per core every thread can be the one that waits. A single matrix is done
in place, so the batch becomes a loop. The private names used here belong to finished releases.
"""

import math
from typing import Any

import jax
import jaxlib.version
from jax.interpreters import mlir

_PRIMITIVES = (
    *("cholesky_p", "eig_p", "eigh_p", "geqp3_p", "geqrf_p", "hessenberg_p", "lu_p", "ormqr_p"),
    *("householder_product_p", "schur_p", "svd_p", "triangular_solve_p", "tridiagonal_p"),
)


def rules() -> list[tuple[Any, Any]]:
    """CPU lowerings that give LAPACK one matrix at a time, where it needs that."""
    if jaxlib.version.__version_info__ >= (0, 11, 1):
        return []
    from jax._src.lax import linalg

    primitives = [getattr(linalg, name) for name in _PRIMITIVES if hasattr(linalg, name)]
    return [(primitive, _looping_rule(primitive)) for primitive in primitives]


def _looping_rule(primitive: Any) -> Any:
    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        batch = context.avals_in[0].shape[:-2]
        if math.prod(batch) <= 1:
            usual = mlir._platform_specific_lowerings["cpu"][primitive].rule
            return usual(context, *operands, **params)

        def loop(*arrays: jax.Array) -> Any:
            flat = [jax.lax.collapse(array, 0, len(batch)) for array in arrays]
            results = jax.lax.map(lambda matrices: primitive.bind(*matrices, **params), flat)
            return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

        return mlir.lower_fun(loop, primitive.multiple_results)(context, *operands)

    return rule
