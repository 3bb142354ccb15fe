"""Makes the engine round as an accelerator might: python tests/rounding.py [CHECK ...]

As a script, it prints the differences that the tolerances of `ood-jax check` must lie between.
"""

import contextlib
import pathlib
import sys
import tempfile
import threading
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.interpreters import mlir

from ood_jax import cpu
from ood_jax.check.cases import CASES
from ood_jax.check.compare import compare
from ood_jax.check.numbers import Bench

PRODUCTS = lax.dot_general_p, lax.conv_general_dilated_p
# What a GPU may round differently, besides products.
INEXACT = (
    *(lax.reduce_sum_p, lax.div_p, lax.sqrt_p, lax.rsqrt_p, lax.pow_p, lax.exp_p, lax.log_p),
    *(lax.log1p_p, lax.tanh_p, lax.logistic_p, lax.cos_p, lax.erf_inv_p),
)


def by_ulps(x):
    """Up to two units in the last place away, as a hash of the value decides."""
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    moved = bits + (bits * np.uint32(2654435761) >> 16) % 5 - 2
    is_normal = jnp.isfinite(x) & (abs(x) > 1e-30) & (abs(x) < 1e30)
    return jnp.where(is_normal, lax.bitcast_convert_type(moved, x.dtype), x)


def to_tf32(x):
    return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=10)


def _rule(primitive, before=None, after=None):
    usual = (
        mlir._platform_specific_lowerings["cpu"].get(primitive) or mlir._lowerings[primitive]
    ).rule

    def changed(context, change, values, avals):
        def one(value, aval):
            own = context.replace(
                primitive=None, tokens_out=None, avals_in=[aval], avals_out=[aval]
            )
            return mlir.lower_fun(change, multiple_results=False)(own, value)[0]

        pairs = zip(values, avals, strict=True)
        return [one(v, aval) if change and aval.dtype == np.float32 else v for v, aval in pairs]

    def rule(context, *operands, **parameters):
        operands = changed(context, before, operands, context.avals_in)
        return changed(context, after, usual(context, *operands, **parameters), context.avals_out)

    return primitive, rule


@contextlib.contextmanager
def rounded(operands, results=None):
    """This thread's chunks change the operands of products, and the results of functions.

    They use JAX's own convolutions. The check trains its reference on another thread.
    """
    usual, thread = cpu._rules(), threading.current_thread()
    rules = [rule for rule in usual if rule[0] not in PRODUCTS]
    rules += [_rule(primitive, before=operands) for primitive in PRODUCTS]
    rules += [_rule(primitive, after=results) for primitive in INEXACT if results]
    of_threads = {thread: tuple(rules)}
    with mock.patch.object(
        cpu, "_rules", side_effect=lambda *_: of_threads.get(threading.current_thread(), usual)
    ):
        yield


def calibrate(names, folder):
    print("| Check | Two ulps: median, worst, scores | TF32: median, worst, scores |")
    for case in CASES:
        if case.like or (names and case.name not in names):
            continue
        usual, cells = Bench(jax.devices(), None, folder), []
        reference = usual.reference(case) if case.exact else usual.tested(case)
        for changes in ((by_ulps, by_ulps), (to_tf32,)):
            with rounded(*changes):
                tested = Bench(jax.devices(), None, folder).tested(case)
            found = compare(tested, reference, case.arrays, case.scores, case.allowed).found
            cells.append(", ".join(f"{value:.0e}" for value in found))
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        calibrate(sys.argv[1:], pathlib.Path(temporary))
