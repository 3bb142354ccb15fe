"""The hint by which a step takes the form that a GPU runs in the fewest kernels.

The engine gives it when it compiles for a GPU. Each such form computes what the usual one does, up
to rounding. A run's id and the programs of other platforms are traced without it. So are a run's
data and first state, whose structure the engine must know before it compiles.
"""

import jax

# `with FUSING(True)` sets it. JAX keys its traces by it, as it would not by a plain global.
FUSING = jax.make_user_context(False)
