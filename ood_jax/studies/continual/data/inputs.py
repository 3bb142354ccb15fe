"""From rows as they were read to what learners get, in the same way in training and afterwards."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.algorithms import FineTuning, StreamingLDA, StreamLearner
from ood_jax.data import Dataset
from ood_jax.data.readers.images.pixels import channels_last
from ood_jax.data.readers.images.sources import ImageArray
from ood_jax.data.tables.encoder import one_hot_columns
from ood_jax.errors import InputError, some
from ood_jax.pretrained import Backbone
from ood_jax.pretrained.features import text_features
from ood_jax.studies.continual.config import Config
from ood_jax.studies.shared.backbones import (
    backbones_tokenizer,
    features_of,
    last_features,
    load_backbone,
    tokenized,
)
from ood_jax.studies.shared.new_rows import Layout

_DARK = 32
# Beyond so many spans from the middle of its range, a value grows as its logarithm.
_LINEAR_SPANS = 4


class Inputs(NamedTuple):
    """How a row becomes a learner's input.

    Attributes:
        layout: How rows are read.
        image_size: The side that arrays of images are resized to, if any.
        backbone: Any whose features stand for the images, or follow the columns beside a text.
        limits: If inputs are scaled, the value that becomes 0 and the span, [2, ...].
        is_seen: For a table, whether training had each of its one-hot columns, [D].
        is_open: Whether `limits` are those of the stream's opening, which later rows may exceed.
    """

    layout: Layout
    image_size: int | None
    backbone: Backbone | None = None
    limits: np.ndarray | None = None
    is_seen: np.ndarray | None = None
    is_open: bool = False

    def __call__(self, x: np.ndarray, texts: np.ndarray | None = None) -> np.ndarray:
        """The learners' inputs [N, ...], for the rows and any texts that `read_new` gave."""
        if self.backbone and self.backbone.tokenizer and texts is not None:
            features = text_features(self.backbone, tokenized(self.backbone.tokenizer, texts)[0])
            return self.scaled(np.hstack([self.unscaled(x, []), features]))
        if self.backbone:
            return self.scaled(np.asarray(last_features(self.backbone, x)))
        return self.scaled(self.unscaled(x, []))

    def unscaled(self, x: np.ndarray, notes: list[str]) -> np.ndarray:
        """Images with their channels last and at their size, and a table with one-hot columns."""
        if x.ndim in (3, 4):
            x = x[..., None] if x.ndim == 3 else channels_last(x, notes)
        if x.ndim == 4 and self.image_size and x.shape[1:3] != (self.image_size,) * 2:
            x = ImageArray(x, self.image_size).read(np.arange(len(x)))[..., : x.shape[-1]]
        if x.dtype == np.uint8:
            return x
        x = x.astype(np.float32, copy=False)
        if not x.size:  # A text without other columns.
            return x
        if self.layout.categories is not None:
            x = one_hot_columns(x, self.layout.categories)
        if (is_missing := np.isnan(x).reshape(len(x), -1)).any():
            fix = "Fill or remove them."
            if encoder := self.layout.encoder:
                names = some(np.array(encoder.feature_names)[is_missing.any(axis=0)].tolist())
                fix = f"Fill or remove them, or train without these columns: {names}."
            raise InputError(
                f"{is_missing.any(axis=1).sum():,} of {len(x):,} rows hold NaN or a missing "
                f"number. {fix}"
            )
        return x

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """The range becomes 0 to 1. Other values become its nearer end, unless it `is_open`."""
        if self.limits is None:
            return x
        x = (x.astype(np.float32, copy=False) - self.limits[0]) / self.limits[1]
        if not self.is_open:
            return x.clip(0, 1)
        # An input that hardly varied at first must not drown the others later.
        far = x[is_far := np.abs(x - 0.5) > _LINEAR_SPANS] - 0.5
        x[is_far] = 0.5 + np.copysign(_LINEAR_SPANS * (1 + np.log(abs(far) / _LINEAR_SPANS)), far)
        return x

    def clipped(self, scaled: np.ndarray) -> np.ndarray:
        """Scaled inputs for a learner that needs values from 0 to 1."""
        return scaled.clip(0, 1) if self.is_open else scaled


def takes_any_value(kind: type[StreamLearner]) -> bool:
    """Whether such a learner gets inputs that are not `clipped`. Any other may use a neuron."""
    return issubclass(kind, FineTuning | StreamingLDA)


def fit_inputs(
    config: Config,
    dataset: Dataset,
    train: np.ndarray,
    opening: int,
    bounded: Sequence[str],
    notes: list[str],
) -> tuple[Inputs, np.ndarray]:
    """Decides how rows become inputs, from the training rows alone.

    Args:
        config: The study's.
        dataset: All rows, as they were read.
        train: The positions of the training rows, in the order of the stream.
        opening: How many of them, from the first, give the inputs their ranges.
        bounded: The learners that need inputs from 0 to 1.
        notes: Gets what the user should know.

    Returns:
        The preparation, and what it makes of every row, [N, ...].
    """
    layout = Layout.of(dataset, config.image_column, config.white_level)
    if config.max_tokens is not None and dataset.texts is None:
        raise InputError("max_tokens is for text, and this data has none. Set text_column.")
    if config.backbone is not None:
        inputs, x = _frozen(config, dataset, layout, notes)
    elif dataset.texts is not None:
        raise InputError("This data is text, so it needs a backbone. Set one, such as minilm.")
    else:
        inputs = Inputs(layout, config.image_size)
        x = inputs.unscaled(np.asarray(dataset.x), notes)
    if config.scale or inputs.backbone or dataset.categories is not None:
        own = x[train].astype(np.float32, copy=False)
        is_seen = None if dataset.categories is None else own.any(axis=0)
        limits, is_open = _limits(own, opening), opening < len(train)
        inputs = inputs._replace(limits=limits, is_seen=is_seen, is_open=is_open)
        x = inputs.scaled(x)
        notes.append(_scaling_note(x, train, opening))
    elif x.dtype == np.uint8 and x.max() < _DARK:
        raise InputError(
            f"uint8 is read as grey levels up to 255, and the largest here is {x.max()}. Set "
            "scale=true."
        )
    elif x.dtype != np.uint8 and bounded and not 0 <= x.min() <= x.max() <= 1:
        raise InputError(
            f"{bounded[0]} needs values from 0 to 1, and the inputs go from {x.min():g} to "
            f"{x.max():g}. Set scale=true, or give images as uint8."
        )
    return inputs, x


def _scaling_note(x: np.ndarray, train: np.ndarray, opening: int) -> str:
    if opening == len(train):
        return "Each input was scaled to [0, 1] by its range in all tasks' training rows."
    outside = np.mean(abs(x[train[opening:]] - 0.5) > 0.5)
    return (
        f"Each input was scaled to [0, 1] by its range in the {opening:,} training rows of the "
        f"first domain or class. Of the later training values, {outside:.1%} lie outside that "
        "range. Only the networks, slda and random_features can tell them from 0 and 1."
    )


def _limits(x: np.ndarray, opening: int) -> np.ndarray:
    """`Inputs.limits`, so that no row of x[N, ...] past the opening depends on a later row.

    An input that is constant in the opening stays 0 until it first changes, and that value is 1.
    """
    low, span = x[:opening].min(axis=0), np.ptp(x[:opening], axis=0)
    change = np.take_along_axis(x, (x != low).argmax(axis=0)[None], axis=0)[0] - low
    return np.stack([low, np.select([span > 0, change != 0], [span, change], np.float32(1))])


def _frozen(
    config: Config, dataset: Dataset, layout: Layout, notes: list[str]
) -> tuple[Inputs, np.ndarray]:
    """The same before any scaling, for the backbone's features of the images or the texts."""
    backbone, name = load_backbone(config.backbone, dataset.x, dataset.texts)
    every, side, cache = np.arange(len(dataset.y)), config.side, config.feature_cache
    if dataset.texts is None:
        notes.append(f"Every learner reads the frozen features of {name}, at {side} pixels.")
        layout = dataclasses.replace(layout, shape=(side, side, 3), framing=backbone.framing)
        features = features_of(backbone, dataset.x, -1, side, cache)
        return Inputs(layout, None, backbone), features.read(every)
    tokenizer = backbones_tokenizer(backbone, config.max_tokens)
    tokens, note = tokenized(tokenizer, dataset.texts)
    notes += [f"Every learner reads the frozen features of {name}, after any other columns.", note]
    inputs = Inputs(layout, None, backbone.replace(tokenizer=tokenizer))
    columns = inputs.unscaled(np.asarray(dataset.x), notes)
    return inputs, np.hstack([columns, features_of(backbone, tokens, -1, side, cache).read(every)])
