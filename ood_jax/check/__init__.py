"""`ood-jax check`: whether this machine's devices give the right numbers, and how fast.

`cases` says what is trained, `values` gets the numbers, `compare` measures their differences and
`numbers` gives the verdicts. `speed` times the devices, `machine` describes them, and `report`
writes it all down. See docs/check.md.
"""

from ood_jax.check.driver import REPORT_FILE, check
from ood_jax.check.report import Findings

__all__ = ["REPORT_FILE", "Findings", "check"]
