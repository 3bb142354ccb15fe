"""Lowerings for the CPU, where XLA's own are slow or can hang.

They are installed through private names of JAX, and every use of such a name belongs here. The
package is imported only when a sweep compiles for a CPU. If a name has moved, JAX's own lowerings
are used, which compute the same.
"""

import warnings
from typing import Any

import jax

# XLA stops at 256-bit vectors unless asked. Processors without wider ones are not affected.
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def lower(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """The program with our lowerings, or with JAX's own and a warning."""
    try:
        from jax.interpreters import mlir

        from ood_jax.sweep.cpu import convolutions, lapack

        rules: Any = ((jax.lax.conv_general_dilated_p, convolutions.rule), *lapack.rules())
        parameters = mlir.LoweringParameters(override_lowering_rules=rules)
        return traced.lower(_private_parameters=parameters)
    except (AttributeError, ImportError, LookupError, TypeError) as error:
        lowered = traced.lower()  # An error in the program itself comes again here.
        warnings.warn(
            f"ood_jax's CPU lowerings do not fit JAX {jax.__version__}, so convolutions may be "
            f"much slower. The cause is {error!r}.",
            stacklevel=1,
        )
        return lowered
