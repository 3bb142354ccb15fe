"""The reported networks, with their trained variables."""

import dataclasses
import types
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from etils import epath

from ood_jax.studies.shared import kept
from ood_jax.studies.vision.config import MODELS, Config
from ood_jax.studies.vision.report.scores import selected
from ood_jax.studies.vision.trials import About, models
from ood_jax.sweep import Record, Results
from ood_jax.sweep.kept import Place
from ood_jax.sweep.observers import filled


def chosen_runs(results: Results) -> list[tuple[Record, int]]:
    """The runs whose models are kept, each with its last step."""
    return [(one.record, one.step) for setting in selected(results) for one in setting.finished]


def load_model(
    workdir: epath.PathLike,
    model: str | None = None,
    variant: str | None = None,
    seed: int = 0,
    *,
    own: Any = None,
) -> tuple[nn.Module, dict[str, Any]]:
    """A reported network and its variables, from a finished vision sweep.

    `module.apply(variables, images, questions, False)` gives its logits, for images [N, H, W, C]
    from 0 to 1, and for float questions [N, Q, D] or None. If it trained in bfloat16, the module is
    a `nets.MixedPrecision`.

    Args:
        workdir: The sweep's folder or bucket path.
        model: Its name in the report, if the sweep has several.
        variant: The one that it was trained on, if the sweep has several.
        seed: Which seed's.
        own: Your own model's function or FILE.py:NAME, which is not stored.
    """
    results = kept.finished_sweep(workdir, "vision")
    chosen = kept.chosen_run(results, selected(results), {"model": model, "variant": variant}, seed)
    arrays = kept.kept_arrays(workdir, Place(chosen.record.run_id, chosen.step))
    defaults = {field.name: field.default for field in dataclasses.fields(Config)}
    about, config = About.of(results), defaults | results.about["config"]  # It may predate a field.
    built_in = [name for name in config["models"] if name in MODELS]
    given = kept.code_of(chosen.labels["model"], built_in, own)
    batch: Any = [shape and jax.ShapeDtypeStruct(shape, np.float32) for shape in about.inputs]
    settings: Any = types.SimpleNamespace(**config)  # A `Config` would ask for the data again.
    module = models.build(settings, given, tuple(batch), about.classes)
    like = jax.eval_shape(lambda *inputs: module.init(jax.random.key(0), *inputs, False), *batch)
    return module, filled(like, arrays, "variables/")
