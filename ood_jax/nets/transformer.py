"""One transformer encoder for images and for text, laid out so that published weights fit."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from ood_jax.errors import InputError
from ood_jax.nets.transformer_layer import attend_in_turn, dense, layer, norm
from ood_jax.ops.packing import pack_sequences
from ood_jax.ops.sharding import split_batch

_STAGES = 4
_NORMAL = nn.initializers.normal(0.02)
# Packed rows pass through the layers in so many parts, of which the empty ones are skipped. In
# training, each part also costs a sum of all the gradients.
_PARTS_IN_TRAINING, _PARTS = 8, 32
# The backward pass keeps the dense layers' outputs, and computes the rest again.
_checkpoint = functools.partial(
    jax.checkpoint,
    prevent_cse=False,
    policy=jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
)


class Transformer(nn.Module):
    """Images [N, H, W, 3], or {"ids": [N, T], "mask": [N, T]} -> logits [N, outputs].

    Each layer is `x <- x + attention(x)`, then `x <- x + network(x)` (Vaswani et al., "Attention Is
    All You Need", 2017). With a `patch` it is the ViT of Dosovitskiy et al., "An Image is Worth
    16x16 Words: Transformers for Image Recognition at Scale", 2021, which normalises before each
    branch and at the end. Without, it is the BERT of Devlin et al., "BERT: Pre-training of Deep
    Bidirectional Transformers for Language Understanding", 2019, which normalises at the start and
    after each sum.

    Attributes:
        layers: How many layers there are.
        width: The features of a token.
        heads: How many attention heads each layer has.
        hidden: The width inside each layer's network.
        positions: The most tokens of a text; or the patches along a side of the training images.
            Images of another size get their position vectors by bicubic interpolation.
        patch: A patch's side in pixels, or 0 for text. Pixels that fill no patch are ignored.
        vocabulary: How many ids there are.
        pooling: How the tokens become one vector: "first", "mean" or "max".
        activation: "gelu", "gelu_tanh" or "relu".
        epsilon: What the layer norms add to the variance.
        layer_scale: Whether each branch ends in a learnt factor per feature, as in DINOv2.
        outputs: How many logits a row gets. With 0 there is no head, and the result is the pooled
            vector.
        dropout: The rate on each branch's result, in training.
    """

    layers: int
    width: int
    heads: int
    hidden: int
    positions: int
    patch: int = 0
    vocabulary: int = 0
    pooling: str = "first"
    activation: str = "gelu"
    epsilon: float = 1e-12
    layer_scale: bool = False
    outputs: int = 0
    dropout: float = 0.0

    @property
    def widths(self) -> tuple[int, ...]:
        """The features that each of the `stages` gives."""
        return (self.width,) * _STAGES

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape, by its path. Those of the layers are stacked."""
        width, hidden = self.width, self.hidden
        kernels = {"qkv": (width, 3 * width), "out": (width, width)}
        kernels |= {"up": (width, hidden), "down": (hidden, width)}
        each: dict[str, tuple[int, ...]] = {}
        for name, shape in kernels.items():
            each |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
        for branch in ("attention", "network"):
            each |= {f"{branch}_norm/scale": (width,), f"{branch}_norm/bias": (width,)}
            each |= {f"{branch}_gain/scale": (width,)} if self.layer_scale else {}
        shapes = {f"layers/{path}": (self.layers, *shape) for path, shape in each.items()}
        shapes |= {"norm/scale": (width,), "norm/bias": (width,)}
        if self.patch:
            shapes |= {"patches/kernel": (self.patch, self.patch, 3, width), "first": (width,)}
            shapes |= {"patches/bias": (width,), "places": (1 + self.positions**2, width)}
        else:
            shapes |= {"words": (self.vocabulary, width), "places": (self.positions, width)}
        if self.outputs:
            shapes |= {"head/kernel": (width, self.outputs), "head/bias": (self.outputs,)}
        return shapes

    def setup(self) -> None:
        def draw(key: Array, name: str) -> Any:
            own = {path: s for path, s in self.shapes.items() if path.partition("/")[0] == name}
            starts = {"scale": nn.initializers.ones, "bias": nn.initializers.zeros}
            drawn = {
                path: starts.get(path.rpartition("/")[2], _NORMAL)(own_key, shape)
                for own_key, (path, shape) in zip(
                    jax.random.split(key, len(own)), own.items(), strict=True
                )
            }
            return traverse_util.unflatten_dict(drawn, sep="/")[name]

        names = dict.fromkeys(path.partition("/")[0] for path in self.shapes)
        self.weights = {name: self.param(name, draw, name) for name in names}

    def __call__(self, x: Any, train: bool = False) -> Array:
        tokens = self.tokens(x, train)
        pooled = self._pooled(tokens, self._members(x, tokens))
        return dense(self.weights["head"], pooled) if self.outputs else pooled

    def tokens(self, x: Any, train: bool = False) -> Array:
        """Each token's last state, before any pooling.

        Texts are packed into as few rows as will hold them, and the other rows are not computed.

        Args:
            x: Normalised images [N, H, W, 3], or a dict of "ids" and "mask", both [N, T].
            train: Whether dropout is on.

        Returns:
            The states, [N, T, width]. What stands on padding has no meaning.
        """
        key = self.make_rng("dropout") if train and self.dropout else None
        if self.patch:
            return _encode(self, self._patches(x), None, key)
        sequence, position, places = pack_sequences(mask := self._mask(x))
        count = len(mask)
        rows = -(-count // (_PARTS_IN_TRAINING if train else _PARTS))
        words = self._words(jnp.asarray(x["ids"])[sequence, position], position)

        def in_parts(array: Array, filler: int) -> Array:
            padding = [(0, -count % rows)] + [(0, 0)] * (array.ndim - 1)
            padded = jnp.pad(array, padding, constant_values=filler)
            return padded.reshape(-1, rows, *array.shape[1:])

        def encode(words: Array, sequence: Array, number: Array) -> Array:
            own_key = None if key is None else jax.random.fold_in(key, number)
            allowed = sequence[:, :, None] == sequence[:, None, :]
            return _encode(self, split_batch(words), allowed, own_key)

        @_checkpoint
        def unless_empty(part: tuple[Array, Array, Array]) -> Array:
            return jax.lax.cond(part[1].max() >= 0, encode, lambda words, *_: words, *part)

        parts = in_parts(words, 0), in_parts(sequence, -1), jnp.arange(-(-count // rows))
        return jax.lax.map(unless_empty, parts).reshape(-1, self.width)[places]

    def stages(self, x: Any) -> list[Array]:
        """The mean token after each quarter of the layers, with dropout off.

        The last is pooled in the network's own way instead. Padding is computed like any token, so
        give it texts of like lengths, or several texts in each row.

        Args:
            x: Normalised images [N, H, W, 3], or a dict of "ids" and "mask", both [N, T]. In place
                of the mask, "lengths" [N, S] says that each row holds S texts, one after another.

        Returns:
            Four arrays [N, width], or with "lengths", [N S, width].
        """
        tokens, members, allowed = self._embedded(x)
        depths = [-(-self.layers * stage // _STAGES) for stage in range(1, _STAGES)]

        def through(number: Any, tokens: Array, wanted: int | None = None) -> Array:
            weights = jax.tree.map(lambda leaf: jnp.asarray(leaf)[number], self.weights["layers"])
            return layer(self, weights, tokens, allowed, attend=attend_in_turn, wanted=wanted)

        @_checkpoint
        def advance(tokens: Array, number: Array) -> tuple[Array, Array]:
            tokens = through(number, tokens)
            return tokens, _mean(tokens, members)

        # Where only an image's first token is read, the last layer need compute no other.
        is_cut = bool(self.patch) and self.pooling == "first" and depths[-1] < self.layers
        last, means = jax.lax.scan(advance, tokens, jnp.arange(self.layers - is_cut))
        last = self._finished(through(-1, last, 1) if is_cut else last)
        return [*(means[depth - 1] for depth in depths), self._pooled(last, members)]

    def _embedded(self, x: Any) -> tuple[Array, Array, Array | None]:
        """The tokens [N, T, width], those of each text [N, S, T], and what each token may read."""
        if self.patch:
            tokens = self._patches(x)
            return tokens, self._members(x, tokens), None
        ids = jnp.asarray(x["ids"])
        places = jnp.arange(ids.shape[1])
        if "lengths" not in x:
            members = self._members(x, ids)
            return self._words(ids, places), members, members
        self._require_length(ids.shape[1])
        stops = jnp.cumsum(x["lengths"], axis=1)[..., None]
        starts = stops - x["lengths"][..., None]
        members, text = (starts <= places) & (places < stops), (stops <= places).sum(axis=1)
        words = self._words(ids, places - (members * starts).sum(axis=1))
        return words, members, text[:, :, None] == text[:, None]

    def _finished(self, tokens: Array) -> Array:
        return norm(self.weights["norm"], tokens, self.epsilon) if self.patch else tokens

    def _members(self, x: Any, tokens: Array) -> Array:
        """Which of the tokens [N, T, ...] belong to each row's one image or text, [N, 1, T]."""
        return (jnp.ones(tokens.shape[:2], bool) if self.patch else self._mask(x))[:, None]

    def _mask(self, x: Any) -> Array:
        self._require_length(x["ids"].shape[1])
        return jnp.asarray(x["mask"], bool)

    def _require_length(self, length: int) -> None:
        if length > self.positions:
            raise InputError(f"This network takes {self.positions} tokens at most, not {length}.")

    def _words(self, ids: Array, positions: Array) -> Array:
        words, places = (jnp.asarray(self.weights[name]) for name in ("words", "places"))
        return norm(self.weights["norm"], words[ids] + places[positions], self.epsilon)

    def _patches(self, images: Array) -> Array:
        side, places, patches = self.patch, self.weights["places"], self.weights["patches"]
        count, rows, columns = len(images), images.shape[1] // side, images.shape[2] // side
        if not rows or not columns:
            raise InputError(f"An image needs at least {side} pixels a side to fill one patch.")
        grid = images[:, : rows * side, : columns * side].reshape(count, rows, side, columns, -1)
        x = grid.swapaxes(2, 3).reshape(count, rows * columns, -1)
        x = x @ patches["kernel"].reshape(-1, self.width) + patches["bias"]
        own = places[1:].reshape(self.positions, self.positions, self.width)
        if (rows, columns) != own.shape[:2]:
            down, across = (_bicubic(self.positions, new) for new in (rows, columns))
            own = jnp.einsum("ri,cj,ijd->rcd", down, across, own, precision="highest")
        first = jnp.broadcast_to(self.weights["first"] + places[0], (count, 1, self.width))
        return jnp.concatenate([first, x + own.reshape(-1, self.width)], axis=1)

    def _pooled(self, tokens: Array, members: Array) -> Array:
        """A vector for each text of `members[N, S, T]`, [N S, width]."""
        if self.patch and self.pooling == "first":
            return tokens[:, 0]
        if self.pooling == "mean":
            return _mean(tokens, members)
        if self.pooling == "max":
            pooled = jnp.where(members[..., None], tokens[:, None], -jnp.inf).max(axis=2)
        else:
            pooled = jnp.take_along_axis(tokens, members.argmax(axis=2)[..., None], axis=1)
        return jnp.where(members.any(axis=2, keepdims=True), pooled, 0).reshape(-1, self.width)


def _encode(network: Transformer, x: Array, allowed: Array | None, key: Array | None) -> Array:
    """x[N, T, width] after the layers. `allowed[N, T, T]` says which tokens each may read."""

    @_checkpoint
    def advance(x: Array, own: Any) -> tuple[Array, None]:
        return layer(network, own[0], x, allowed, own[1]), None

    keys = None if key is None else jax.random.split(key, network.layers)
    return network._finished(jax.lax.scan(advance, x, (network.weights["layers"], keys))[0])


def _mean(tokens: Array, members: Array) -> Array:
    """Of each text of `members[N, S, T]`, [N S, width]."""
    counts = jnp.maximum(jnp.count_nonzero(members, axis=2, keepdims=True), 1)
    totals = jnp.matmul(members.astype(tokens.dtype), tokens, precision="highest")
    return (totals / counts).reshape(-1, tokens.shape[-1])


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix [new, old] of PyTorch's bicubic resizing, whose kernel is not `jax.image`'s."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    far = np.abs(taps - centres[:, None])
    inner, outer = (1.25 * far - 2.25) * far**2 + 1, -0.75 * (far - 1) * (far - 2) ** 2
    matrix = np.zeros((new, old), np.float32)
    places = np.arange(new)[:, None], taps.clip(0, old - 1)
    np.add.at(matrix, places, np.where(far <= 1, inner, outer))
    return matrix
