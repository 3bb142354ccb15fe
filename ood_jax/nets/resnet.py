"""The ImageNet ResNets, laid out so that published weights fit."""

import functools
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from ood_jax.nets.layers import HE_NORMAL, batch_norm, conv
from ood_jax.ops.recomputation import RECOMPUTING

# The blocks of each stage, and whether they are bottlenecks, by the number of layers.
RESNETS = {
    18: ((2, 2, 2, 2), False),
    34: ((3, 4, 6, 3), False),
    50: ((3, 4, 6, 3), True),
    101: ((3, 4, 23, 3), True),
    152: ((3, 8, 36, 3), True),
}
# The stem and the first stage have two fifths of ResNet-50's activations, and a fifth of its
# products. Where that stage's map of one image has this many values, as it has from 182 pixels, an
# accelerator's backward pass computes them again, once the later stages' are freed.
RECOMPUTED_VALUES = 2**19


class _Unit(nn.Module):
    """A convolution and its batch norm."""

    width: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        # Flax's "SAME" in place of this padding would move the published logits by up to 7.
        x = conv(self.width, self.stride, self.size, bias=False, initial=HE_NORMAL, name="conv")(x)
        return batch_norm(x, train, name="norm")


class _Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width, stride = self.width, self.stride
        units = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            units = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
        y = x
        for index, unit in enumerate(units):
            y = _Unit(*unit, name=f"unit{index}")(nn.relu(y) if index else y, train)
        if stride > 1 or x.shape[-1] != width:
            x = _Unit(width, 1, stride, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """From images [N, H, W, 3] to [N, outputs], by blocks `x <- relu(x + F(x))` in four stages.

    He et al., "Deep Residual Learning for Image Recognition", 2016. A bottleneck has its stride on
    the 3x3 convolution, as the published weights do. `ResNet.of(50)` is ResNet-50.

    Attributes:
        depths: The blocks of each stage.
        bottleneck: Whether F is three convolutions, of which the last has four times the channels.
        outputs: How many logits an image gets. With 0 there is no head, and the result is the last
            stage's mean.
        width: The channels of the stem, which double with each stage.
    """

    depths: tuple[int, ...]
    bottleneck: bool
    outputs: int = 1000
    width: int = 64

    @classmethod
    def of(cls, layers: int, outputs: int = 1000) -> "ResNet":
        """One of the paper's networks, without weights.

        Args:
            layers: 18, 34, 50, 101 or 152.
            outputs: How many logits an image gets, or 0 for no head.

        Returns:
            The module. `pretrained.load_resnet` gives one with published weights.
        """
        return cls(*RESNETS[layers], outputs)

    @property
    def widths(self) -> tuple[int, ...]:
        """The channels that each stage gives."""
        first = self.width * (4 if self.bottleneck else 1)
        return tuple(first * 2**stage for stage in range(len(self.depths)))

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        features = self.stages(x, train)[-1].mean(axis=(1, 2))
        return nn.Dense(self.outputs, name="head")(features) if self.outputs else features

    def stages(self, x: Array, train: bool = False) -> list[Array]:
        """Runs the network without its head. Call it by `apply(variables, x, method="stages")`.

        Args:
            x: Normalised images, [N, H, W, 3].
            train: Whether batch norm uses and updates the batch's statistics.

        Returns:
            Each stage's map, from `[N, H / 4, W / 4, widths[0]]` to
                `[N, H / 32, W / 32, widths[3]]`.
        """
        return self._span(x, range(len(self.depths)), train)

    @nn.compact
    def _span(self, x: Array, indices: range, train: bool = False) -> list[Array]:
        """The maps of these stages, from the images or from the map of the stage before."""

        def stage(index: int, x: Array) -> Array:
            for block in range(self.depths[index]):
                options = self.widths[index], 2 if index and not block else 1, self.bottleneck
                x = _Block(*options, name=f"block{index}_{block}")(x, train)
            return x

        def first(_: nn.Module, x: Array) -> Array:
            x = nn.relu(_Unit(self.width, 7, 2, name="stem")(x, train))
            return stage(0, nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))

        is_large = x.shape[1] * x.shape[2] // 16 * self.widths[0] >= RECOMPUTED_VALUES
        recomputes = is_large and RECOMPUTING.value and not self.is_initializing()
        opening, maps = nn.remat(first) if recomputes else first, [x]
        for index in indices:
            maps.append(stage(index, maps[-1]) if index else opening(self, x))
        return maps[1:]

    @nn.nowrap
    def means_in_blocks(self, variables: Any, x: Array, blocks: int) -> list[Array]:
        """Each stage's mean over the positions, with the first half of the stages run in blocks.

        Those stages have large maps, of which only a few stay in a CPU's cache. The later stages
        have large kernels, which are better read once for all images.

        Args:
            variables: The weights and the batch statistics.
            x: Normalised images, [N, H, W, 3].
            blocks: Into how many blocks to cut the images. It must divide N.

        Returns:
            An array `[N, widths[stage]]` for each stage.
        """

        def through(indices: range, x: Array) -> tuple[Array, list[Array]]:
            maps: Any = self.apply(variables, x, indices, method="_span")
            return [x, *maps][-1], [one.mean(axis=(1, 2)) for one in maps]

        stages = range(len(self.depths))
        early = functools.partial(through, stages[: len(stages) // 2])
        found = jax.lax.map(early, x.reshape(blocks, -1, *x.shape[1:]))
        x, means = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), found)
        return means + through(stages[len(stages) // 2 :], x)[1]
