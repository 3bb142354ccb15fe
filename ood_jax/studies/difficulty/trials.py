"""Each task's two trials: its own environments, and random ones of the same sizes."""

from typing import Any

import numpy as np

from ood_jax.studies.difficulty.config import Config
from ood_jax.studies.difficulty.data import Task, load
from ood_jax.studies.difficulty.experiment import Environments, FeatureRows, ProbeExperiment
from ood_jax.studies.shared.backbones import features_of, load_backbone
from ood_jax.studies.shared.config import evaluation_interval
from ood_jax.studies.shared.inspection import overview
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import SharedData, Trial
from ood_jax.sweep.trials import require_run_count

_ROWS_AT_ONCE = 4096
# The least variance that a feature is scaled by, as a share of its stage's mean variance. One that
# hardly ever fires in training would otherwise swamp the others on the held-out rows.
_VARIANCE_FLOOR = 0.01


def plan(config: Config) -> Plan:
    """A trial trains all of a task's probes."""
    made = _Plan(config)
    return Plan(made.trials, made.about)


class _Plan:
    def __init__(self, config: Config) -> None:
        name, dataset, found, small = load(config)
        require_run_count(2 * len(found), config.seeds)
        backbone, backbone_name = load_backbone(config.backbone, dataset.x)
        self._config, self._dataset, self._widths = config, dataset, backbone.network.widths
        stages = range(len(self._widths))
        x = features_of(backbone, dataset.x, stages, config.image_size, config.feature_cache)
        official = dataset.official
        is_grouped = official is not None and bool(official.groups)
        self._groups = len(dataset.group_names) if is_grouped else 1
        self._rows = FeatureRows(x, dataset.y, dataset.group if is_grouped else 0 * dataset.y)
        self.trials = [trial for task in found for trial in self._trials(task)]
        self.about = {
            "name": name,
            "backbone": backbone_name,
            "official": official and official._asdict(),
            "tasks": {task.name: self._describe(task) for task in found},
            "small_environments": small,
            "notes": dataset.notes,
            "overview": overview(dataset),
        }

    def _trials(self, task: Task) -> list[Trial]:
        config, sizes = self._config, _sizes(task)
        updates = config.epochs * -(-sizes[:-1] // config.batch_size)
        steps = config.steps or int(updates.max())
        experiment = ProbeExperiment(
            np.full(len(updates), steps) if config.steps else updates,
            *self._scaling(np.flatnonzero(task.parts < len(task.envs))),
            learning_rate=float(config.learning_rate),
            weight_decay=float(config.weight_decay),
            optimiser=config.optimiser,
            batch_size=config.batch_size,
            widths=self._widths,
            classes=len(self._dataset.class_names or ()),
            groups=self._groups,
            steps=steps,
            eval_every=evaluation_interval(config.eval_every, steps),
        )
        return [
            Trial(
                experiment,
                SharedData(self._rows, Environments(task.parts, sizes, np.asarray(at_random))),
                {"task": task.name, "environments": "random" if at_random else "own"},
            )
            for at_random in (False, True)
        ]

    def _scaling(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's offset and factor, from these rows alone."""
        x = self._rows.x
        if not self._config.standardise:
            return np.zeros_like(x[0]), np.ones_like(x[0])
        pieces = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
        mean = np.sum([x[piece].sum(axis=0, dtype=float) for piece in pieces], axis=0) / len(rows)
        variance = np.sum([((x[p] - mean) ** 2).sum(axis=0) for p in pieces], axis=0) / len(rows)
        stages = np.split(variance, np.cumsum(self._widths[:-1]))
        floored = np.concatenate([stage.clip(_VARIANCE_FLOOR * stage.mean()) for stage in stages])
        factor = np.where(floored > 0, floored, 1) ** -0.5
        return mean.astype(np.float32), factor.astype(np.float32)

    def _describe(self, task: Task) -> dict[str, Any]:
        dataset, sizes = self._dataset, _sizes(task).tolist()
        classes = [len(np.unique(dataset.y[task.parts == part])) for part in range(len(task.envs))]
        names = [dataset.env_names[env] for env in task.envs]
        return {"environments": names, "rows": sizes[:-1], "classes": classes, "scored": sizes[-1]}


def _sizes(task: Task) -> np.ndarray:
    return np.bincount(task.parts, minlength=len(task.envs) + 1)[: len(task.envs) + 1]
