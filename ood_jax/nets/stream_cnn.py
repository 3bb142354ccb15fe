"""The network that the GLS stream learner is compared with."""

import flax.linen as nn
from jax import Array

from ood_jax.nets.layers import FAN_IN_UNIFORM, dense

_LEAST_UNPADDED_SIDE = 22


class StreamCNN(nn.Module):
    """x[N, H, W, C] -> [N, outputs]: four convolutions, then dense layers of 680 and 280.

    The convolutions have 10, 20, 40 and 64 channels, and kernels of 5, 5, 3 and 5. We pool 2x2
    after the second, and pad only images under 22 pixels. Other inputs get the dense layers alone.
    Laleh, "Rethinking Continual Learning Approach and Study Out-Of-distribution Generalization
    Algorithms", 2023, section 2.4.
    """

    outputs: int

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if x.ndim == 4:
            padding = "VALID" if min(x.shape[1:3]) >= _LEAST_UNPADDED_SIDE else "SAME"
            for width, side in ((10, 5), (20, 5), (40, 3), (64, 5)):
                layer = nn.Conv(width, (side, side), padding=padding, kernel_init=FAN_IN_UNIFORM)
                x = nn.relu(layer(x))
                x = nn.max_pool(x, (2, 2), (2, 2), padding) if width == 20 else x
        x = x.reshape(len(x), -1)
        for width in (680, 280):
            x = nn.relu(dense(width)(x))
        return dense(self.outputs)(x)
