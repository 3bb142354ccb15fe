"""The hint by which a network computes activations again, rather than keep them for its gradient.

The engine gives it when it compiles for an accelerator, where memory is scarcer than arithmetic. A
run's id and a CPU's programs are traced without it.
"""

import jax

# `with RECOMPUTING(True)` sets it. JAX keys its traces by it, as it would not by a plain global.
RECOMPUTING = jax.make_user_context(False)
