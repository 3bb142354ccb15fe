"""Arrays for loaded weights, placed so that the devices of a CPU share one copy."""

import numpy as np

# In bytes. Each device would copy an array that starts anywhere but at a multiple of this.
_ALIGNMENT = 64


def aligned(array: np.ndarray) -> np.ndarray:
    """A float32 copy in row-major order, at an address that JAX can use as it is."""
    memory = np.empty(4 * array.size + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, np.float32, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy
