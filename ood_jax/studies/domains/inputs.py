"""What a config's runs read and train: rows or pixels, frozen features, or a backbone itself."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from ood_jax.algorithms import Learner, LearnerState
from ood_jax.data import Rows, Sampler, Split, Splitter
from ood_jax.data.splits import SmallGroupsSplitter
from ood_jax.errors import InputError, require_number
from ood_jax.pretrained import Backbone, FineTuned
from ood_jax.pytree import Node
from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.experiment import DomainExperiment
from ood_jax.studies.shared.backbones import features_of, load_backbone
from ood_jax.studies.shared.config import evaluation_interval
from ood_jax.studies.shared.models import build_model, reads_quantities
from ood_jax.sweep import Experiment, SharedData
from ood_jax.sweep.experiment import Metrics, Step

Data = tuple[tuple[Rows, Backbone], Split]
_INTEGERS = "The inputs are integers, so your model gets them unchanged. Floats are standardised."


class FineTuningExperiment(Experiment):
    """A `DomainExperiment` on a `FineTuned` model whose weights come with the data.

    In the model itself they would be compiled into every program.
    """

    inner: DomainExperiment

    def init(self, key: Array, data: Data) -> LearnerState:
        experiment, rest = self._with_weights(data)
        return experiment.init(key, rest)

    def advance(
        self, key: Array, state: LearnerState, data: Data, start: Step, stop: Step
    ) -> LearnerState:
        experiment, rest = self._with_weights(data)
        return experiment.advance(key, state, rest, start, stop)

    def evaluate(self, key: Array, state: LearnerState, data: Data) -> Metrics:
        experiment, rest = self._with_weights(data)
        return experiment.evaluate(key, state, rest)

    def _with_weights(self, data: Data) -> tuple[DomainExperiment, tuple[Rows, Split]]:
        ((rows, backbone), split), learner = data, self.inner.learner
        model: Any = learner.model
        learner = learner.replace(model=model.clone(backbone=backbone))
        return self.inner.replace(learner=learner), (rows, split)


class _SplitterBesideWeights(Node):
    splitter: Splitter | SmallGroupsSplitter

    def __call__(self, key: Array, arrays: tuple[Rows, Backbone]) -> Split:
        return self.splitter(key, arrays[0])


class Inputs:
    """Features are extracted when they are first needed, so that mistakes show before that."""

    def __init__(self, config: Config, group: np.ndarray, n_groups: int) -> None:
        self._config, self._groups = config, (group, n_groups)
        self.notes: list[str] = []
        x = config.dataset.x
        if config.augments and (x.dtype != np.uint8 or x.ndim != 4 or x.shape[-1] not in (1, 3)):
            raise InputError(f"augment needs colour or grey images, not {config.dataset}.")
        if config.backbone is not None:
            self._backbone, name = load_backbone(config.backbone, config.dataset.x)
            how = "Fine-tuning" if config.fine_tune else "Frozen features of"
            self.notes.append(f"{how} {name}, at {config.side} pixels.")
        if config.augments:
            self.notes.append("Training images are augmented as in DomainBed.")

    @functools.cached_property
    def _rows(self) -> Rows:
        config, dataset = self._config, self._config.dataset
        if config.is_frozen:
            x = features_of(self._backbone, dataset.x, -1, config.side, config.feature_cache)
        else:
            x = np.asarray(dataset.x)
        rows = Rows.of(dataclasses.replace(dataset, x=x), *self._groups)
        # A backbone's features share a scale, and standardising would blow up those that are rare.
        return rows.replace(standardise=not config.is_frozen)

    def source(self, splitter: Splitter | SmallGroupsSplitter) -> SharedData:
        """The data of the runs with this splitter."""
        if self._config.fine_tune:
            return SharedData((self._rows, self._backbone), _SplitterBesideWeights(splitter))
        return SharedData(self._rows, splitter)

    def model(self, outputs: int, **options: Any) -> Any:
        """The model with that many outputs, and these options of a built-in one."""
        config = self._config
        if config.fine_tune:
            if options.pop("hidden"):
                raise InputError(
                    "A fine-tuned backbone has a linear head, so hidden must be unset."
                )
            require_number("dropout", options["dropout"], at_least=0, below=1)
            weightless = self._backbone.replace(variables=None)
            return FineTuned(weightless, outputs, image_size=config.side, **options)
        if config.is_frozen:
            shape = self._backbone.network.widths[-1:]
        else:
            shape = self._rows.x.shape[1:] if self._rows.codes is None else self._rows.codes.shape
        has_integers = not config.is_frozen and self._rows.keeps_integers
        inputs = jax.ShapeDtypeStruct((3, *shape), np.int32 if has_integers else np.float32)
        model = build_model(config.model, inputs, outputs, **options)
        if has_integers and not reads_quantities(model) and _INTEGERS not in self.notes:
            self.notes.append(_INTEGERS)
        return model

    def experiment(self, learner: Learner, sampler: Sampler) -> Experiment:
        """One run of the config's length."""
        steps, every = self._config.steps, self._config.eval_every
        length = {"steps": steps, "eval_every": evaluation_interval(every, steps)}
        run = DomainExperiment(learner, sampler, **length)
        return FineTuningExperiment(run, **length) if self._config.fine_tune else run
