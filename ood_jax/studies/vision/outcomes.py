"""From records to accuracies by variant, model and seed."""

import operator

import numpy as np

from ood_jax.analysis.draws import best_draws
from ood_jax.data.tasks.clevr import OBJECTS
from ood_jax.studies.vision.config import STRICT
from ood_jax.sweep import Results

# Values [seeds] by variant, model or rule, and metric. NaN stands for no result.
Scores = dict[tuple[str, str, str], np.ndarray]

_SUBSETS = (
    *("all", "relational", "non_relational", "held_out", "held_out_shape"),
    *("same", "other_colour", "shape_only", *(f"digits_{count}" for count in range(1, 6))),
)


class Outcomes:
    """The last step of the draw that validates best, for each variant and model.

    Attributes:
        runs: That draw's records by seed, or None where it is missing or diverged.
        draws: Which draw that is.
        diverged: Its diverged runs.
        scores: The models' accuracies. A subset without a question has none.
        baselines: Those of the task's rules.
    """

    def __init__(self, results: Results) -> None:
        self.seeds = len(results.seeds)
        best = best_draws(results, operator.itemgetter("variant", "model"), "validation_accuracy")
        self.variants = [*dict.fromkeys(variant for variant, _ in best)]
        self.models = [*dict.fromkeys(model for _, model in best)]
        self.runs = {key: draw.runs for key, draw in best.items()}
        self.draws = {key: draw.labels["draw"] for key, draw in best.items()}
        self.diverged = {key: draw.diverged for key, draw in best.items()}
        self.scores: Scores = {}
        self.baselines: Scores = {}
        for variant, model in best:
            self._score(variant, model)
        for suffix in ("", STRICT):
            self._average([name + suffix for name in OBJECTS], "all" + suffix)

    @property
    def metrics(self) -> list[str]:
        """The test accuracies that some run has."""
        found = {metric for _, _, metric in self.scores}
        return [name for name in map(metric_name, _SUBSETS) if name in found]

    def _score(self, variant: str, model: str) -> None:
        def put(scores: Scores, name: str, metric: str, seed: int, value: float) -> None:
            scores.setdefault((variant, name, metric), np.full(self.seeds, np.nan))[seed] = value

        put(self.scores, model, "test_accuracy", 0, np.nan)
        for seed, run in enumerate(self.runs[variant, model]):
            last = {name: values[-1] for name, values in run.metrics.items()} if run else {}
            for name, value in last.items():
                kind, *rule, subset = name.split("/") if "/" in name else (name, "")
                if kind in ("train_accuracy", "validation_accuracy"):
                    put(self.scores, model, kind, seed, value)
                elif kind in ("correct", "guessed") and (asked := last[f"asked/{subset}"]):
                    scores, who = (self.baselines, rule[0]) if rule else (self.scores, model)
                    put(scores, who, metric_name(subset), seed, value / asked)

    def _average(self, variants: list[str], name: str) -> None:
        """Adds each seed's mean over these variants, if all were run, as in Table 4.2."""
        if not set(variants) <= set(self.variants):
            return
        self.variants.append(name)
        for model in self.models:
            self.diverged[name, model] = sum(self.diverged[each, model] for each in variants)
        for scores in (self.scores, self.baselines):
            for who, metric in dict.fromkeys(key[1:] for key in scores):
                parts = [scores.get((variant, who, metric)) for variant in variants]
                if len(found := [part for part in parts if part is not None]) == len(parts):
                    scores[name, who, metric] = np.mean(found, axis=0)


def metric_name(subset: str) -> str:
    """The name in summary.csv of the accuracy on a subset of the test questions."""
    return "test_accuracy" if subset == "all" else f"test_accuracy_{subset}"
