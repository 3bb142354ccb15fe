"""Out-of-distribution generalisation research in functional JAX.

The packages hold the library, from the mathematics in `ops` to whole `studies`. The modules beside
them hold what every package may need: errors, files, hashes and progress bars.
"""

import importlib
from types import ModuleType

__version__ = "0.1.0"
__all__ = [
    "algorithms",
    "analysis",
    "data",
    "errors",
    "estimators",
    "nets",
    "ops",
    "pretrained",
    "studies",
    "sweep",
]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, so that `ood_jax.ops` does not pay for pandas and matplotlib.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
