"""The hints by which a step takes the form that is fastest where it will run.

The engine gives them when it compiles. Each such form computes what the usual one does, up to
rounding. A run's id is traced without them. A run's data and first state are traced without
`FUSING`, since the engine must know their structure before it compiles.
"""

import jax

# `with FUSING(True)` sets a hint. JAX keys its traces by it, as it would not by a plain global.
FUSING = jax.make_user_context(False)  # On a GPU, where a step should launch few kernels.
SHARING = jax.make_user_context(False)  # On a CPU, where several runs multiply the same rows.
