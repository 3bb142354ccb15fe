"""What a config's runs read and train: rows or pixels, frozen features, or a backbone itself."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from ood_jax.data import Dataset, Rows, Split, Splitter
from ood_jax.data.splits import SmallGroupsSplitter
from ood_jax.errors import InputError, require_number
from ood_jax.nets.mixed import with_precision
from ood_jax.on_disk import OnHost
from ood_jax.pretrained import Backbone, FineTuned
from ood_jax.pytree import Node
from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.data import Groups
from ood_jax.studies.domains.trials.held_out import HeldOut, splitter_of
from ood_jax.studies.shared.backbones import features_of, load_backbone
from ood_jax.studies.shared.models import build_model, reads_quantities
from ood_jax.sweep import SharedData

_SMALL_BYTES = 2**28  # Any device has room for so much.
_INTEGERS = "The inputs are integers, so your model gets them unchanged. Floats are standardised."


class _SplitterBesideWeights(Node):
    splitter: Splitter | SmallGroupsSplitter

    def __call__(self, key: Array, arrays: tuple[Rows, Backbone]) -> Split:
        return self.splitter(key, arrays[0])


class Inputs:
    """Makes each splitter, source and model once, so that the trials which use it share it.

    Features are extracted when they are first needed, so that mistakes show before that.
    """

    def __init__(self, config: Config, dataset: Dataset, groups: Groups) -> None:
        self._config, self.dataset, self._groups = config, dataset, groups
        self.splitter = functools.cache(functools.partial(splitter_of, config, dataset))
        self.source = functools.cache(self._source)
        self.model = functools.cache(self._model)
        self.notes: list[str] = []
        self.backbone: Any = None
        x = dataset.x
        if config.augments and (x.dtype != np.uint8 or x.ndim != 4 or x.shape[-1] not in (1, 3)):
            raise InputError(f"augment needs colour or grey images, not {dataset}.")
        if config.backbone is not None:
            self.backbone, name = load_backbone(config.backbone, x)
            how = "Fine-tuning" if config.fine_tune else "Frozen features of"
            self.notes.append(f"{how} {name}, at {config.side} pixels.")
        if config.augments:
            self.notes.append("Training images are augmented as in DomainBed.")

    @functools.cached_property
    def _rows(self) -> Rows:
        config, dataset = self._config, self.dataset
        x: Any = dataset.x
        if config.is_frozen:
            x = features_of(self.backbone, x, -1, config.side, config.feature_cache)
        # Categories are counted over all rows on the device, so such a table never streams.
        is_large = config.stream or x.nbytes > _SMALL_BYTES
        if is_large and isinstance(x, np.ndarray) and not any(dataset.categories or ()):
            x = OnHost(x)
        rows = Rows.of(
            dataclasses.replace(dataset, x=x), self._groups.of_row, len(self._groups.names)
        )
        # A backbone's features share a scale, and standardising would blow up those that are rare.
        return rows.replace(standardise=not config.is_frozen)

    def _source(self, held_out: HeldOut, marks_small: bool) -> SharedData:
        splitter: Splitter | SmallGroupsSplitter = self.splitter(held_out)
        if marks_small:
            splitter = SmallGroupsSplitter(self.splitter(held_out), self._groups.is_small)
        if self._config.fine_tune:
            return SharedData((self._rows, self.backbone), _SplitterBesideWeights(splitter))
        return SharedData(self._rows, splitter)

    def rows_source(self, held_out: HeldOut) -> SharedData:
        """The source without a backbone's weights, for what does not train them."""
        if self._config.fine_tune:
            return SharedData(self._rows, self.splitter(held_out))
        return self.source(held_out, False)

    def _model(self, outputs: int, **options: Any) -> Any:
        """The model with that many outputs, and these options of a built-in one."""
        config = self._config
        if config.fine_tune:
            if options.pop("hidden"):
                raise InputError(
                    "A fine-tuned backbone has a linear head, so hidden must be unset."
                )
            require_number("dropout", options["dropout"], at_least=0, below=1)
            weightless = self.backbone.replace(variables=None)
            tuned = FineTuned(weightless, outputs, image_size=config.side, **options)
            return with_precision(tuned, config.precision)
        if config.is_frozen:
            shape = self.backbone.network.widths[-1:]
        else:
            shape = self._rows.x.shape[1:] if self._rows.codes is None else self._rows.codes.shape
        has_integers = not config.is_frozen and self._rows.keeps_integers
        inputs = jax.ShapeDtypeStruct((3, *shape), np.int32 if has_integers else np.float32)
        model = build_model(config.model, inputs, outputs, **options)
        if has_integers and not reads_quantities(model) and _INTEGERS not in self.notes:
            self.notes.append(_INTEGERS)
        return with_precision(model, config.precision)
