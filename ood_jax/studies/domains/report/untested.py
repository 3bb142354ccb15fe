"""What a report shows if `test_envs=none` left nothing to test: validation figures alone."""

from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Plot, Score, Scores, Table
from ood_jax.data.splits import TRAIN, VALIDATION
from ood_jax.studies.domains.config import NO_TEST
from ood_jax.studies.domains.report.page import Page
from ood_jax.studies.domains.report.scores import KEYS, Figures, is_in_warm_up
from ood_jax.studies.domains.report.selection import Selected
from ood_jax.studies.domains.trials import About
from ood_jax.studies.domains.trials.rules import Part


def untested_figures(
    selected: dict[tuple[str, str], list[Selected]], about: About, seeds: list[int]
) -> Figures:
    """The chosen runs' scores on validation and training rows. Their `test_env` is `none`."""
    scores: list[Score] = []
    in_warm_up: dict[tuple[Any, ...], np.ndarray] = {}
    for method, (one,) in selected.items():
        key = *method, NO_TEST
        in_warm_up[key] = one.setting.by_seed(is_in_warm_up) > 0
        metrics = {
            f"validation_{about.unit}": _part(one, about, VALIDATION, one.test.validated).mean(),
            f"train_{about.unit}": _part(one, about, TRAIN, one.test.trained).mean(),
        }
        scores += [_score(one, key, *item) for item in metrics.items()]
    return Figures(
        Scores(KEYS, seeds, scores), Scores((*KEYS, "group", "rows"), seeds, []), in_warm_up
    )


class UntestedPage(Page):
    """What there is to show of one rule, without test rows."""

    def headlines(self) -> list[Table]:
        """The means over the environments."""
        names = (f"{part}_{self._about.unit}" for part in ("validation", "train"))
        headings = {name: name.replace("_", " ") for name in names}
        caption = (
            "Nothing was held out, so there is no test. Validation rows come from the environments "
            "that trained, and they chose the model, so their score says little of a new "
            f"environment. {self._extent()} Selected: {self._about.rule_text(self._rule)}."
        )
        cells = self._scores.pivot(["algorithm"], "metric", headings, spec=self._spec)
        return [self._table(f"Validation {self._unit}", caption, cells)]

    def details(self) -> list[Table]:
        """Each environment's validation score."""
        about, envs = self._about, self._about.tests[0].validated

        def text(one: Selected, env: int) -> str:
            values = _part(one, about, VALIDATION, [env]).mean()
            return _score(one, (), about.unit, values).text(self._config["seeds"], self._spec)

        cells = [[a, *(text(one, env) for env in envs)] for a, (one,) in self._selected.items()]
        frame = pd.DataFrame(cells, columns=["algorithm", *(about.environments[e] for e in envs)])
        title = f"Validation {self._unit} of each environment"
        return [self._table(title, "On the rows that chose the model.", frame)] if envs else []

    def plots(self) -> list[Plot]:
        """None, as all are of test rows."""
        return []


def _part(selected: Selected, about: About, part: int, envs: Any) -> Part:
    shape = 3, *about.cells
    return Part(*(selected.setting.at(name, shape)[:, part, envs] for name in ("total", "rows")))


def _score(selected: Selected, key: tuple[Any, ...], metric: str, values: np.ndarray) -> Score:
    setting = selected.setting
    early = sum(map(is_in_warm_up, setting.finished))
    absent = "no rows" if setting.finished else None if setting.draws else "n/a"
    mark = f" [{early} in warm-up]" if early else ""
    return Score(key, metric, values, sum(selected.diverged.values()), absent, mark)
