"""The figures and tables of the metrics that a config adds to the main one."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Score, Setting, Table
from ood_jax.analysis.scores import pivot
from ood_jax.analysis.statistics import mean_of_defined
from ood_jax.data.splits import TEST, VALIDATION
from ood_jax.errors import some
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, NO_TEST
from ood_jax.studies.domains.experiment.measures import BY_ENV, BY_GROUP
from ood_jax.studies.domains.report.scores import Figures
from ood_jax.studies.domains.report.selection import Selected
from ood_jax.studies.domains.trials import About

Chosen = dict[tuple[str, str], list[Selected]]


def with_metrics(figures: Figures, selected: Chosen, about: About) -> Figures:
    """The figures with `test_NAME` and `validation_NAME` after each setting's own."""
    if not about.metrics:
        return figures
    envs, scores, groups = len(about.environments), [], []

    @functools.cache
    def recorded(method: tuple[str, str], name: str, key: str = BY_ENV) -> dict[int, np.ndarray]:
        """By tested environment, or -1 if there is none: its run's values [seeds, 3, D, ...]."""
        shape = (3, envs) if key == BY_ENV else (3, envs, len(about.groups))
        found = ((one.test, _at(one.setting, key.format(name), shape)) for one in selected[method])
        return {env: values for test, values in found for env in test.tested or [-1]}

    def on_test(method: tuple[str, str], name: str, tested: list[int]) -> np.ndarray:
        return np.stack([recorded(method, name)[env][:, TEST, env] for env in tested], axis=1)

    @functools.cache
    def counts(name: str, column: str) -> np.ndarray:
        """[seeds, environments]. A mean leaves out only what is undefined for every method."""
        every = [on_test(method, name, about.tested[column]) for method in selected]
        return np.asarray(~np.isnan(every).all(axis=0))

    validated = {env: list(test.validated) for test in about.tests for env in test.tested or [-1]}
    for key, rows in _by_key(figures.scores.rows).items():
        method, tested = key[:2], about.tested.get(key[2]) or [-1]
        like = next(row for row in rows if row.metric.endswith(about.unit))
        scores += rows
        for name in about.metrics:
            absent = like.absent if np.isnan(like.values).all() else "undefined"
            settings = [one.setting for one in selected[method] if one.setting.finished]
            if not all(setting.records(BY_ENV.format(name)) for setting in settings):
                absent = "not recorded"
            score = like._replace(absent=absent)
            is_whole = np.where(np.isnan(like.values), np.nan, 1)
            if tested != [-1]:
                values, is_counted = on_test(method, name, tested), counts(name, key[2])
                count = is_counted.sum(axis=1)
                mean = values.sum(axis=1, where=is_counted) / np.where(count, count, np.nan)
                least = min(count[~np.isnan(mean * is_whole)], default=len(tested))
                mark = f" [{least} of {len(tested)} environments]" * int(least < len(tested))
                test = score._replace(metric=f"test_{name}", mark=like.mark + mark)
                scores.append(test._replace(values=mean * is_whole))
            runs = (recorded(method, name)[env][:, VALIDATION, validated[env]] for env in tested)
            mean = mean_of_defined(np.stack([*map(mean_of_defined, runs)], axis=1))
            scores.append(score._replace(metric=f"validation_{name}", values=mean * is_whole))

    for row in figures.groups.rows:
        groups.append(row)
        env, group = about.environments.index(row.key[2]), about.groups.index(row.key[3])
        for name in (name for name, metric in about.metrics.items() if not metric.compares_groups):
            values = recorded(row.key[:2], name, BY_GROUP)[env][:, TEST, env, group]
            groups.append(row._replace(metric=f"test_{name}", values=values, absent="undefined"))
    return figures._replace(
        scores=dataclasses.replace(figures.scores, rows=scores),
        groups=dataclasses.replace(figures.groups, rows=groups),
    )


def metric_table(name: str, rule: str, figures: Figures, about: About) -> Table:
    """A metric by test environment, and on validation rows."""
    metric, scores = about.metrics[name], figures.scores.where(selection=rule)
    shown = {env: env for env in about.columns}
    texts = scores.where(metric=f"test_{name}").texts(metric.spec)
    overall = scores.where(metric=f"validation_{name}", test_env=["all", NO_TEST])
    # No environment has an empty name.
    texts = pd.concat([texts, overall.texts(metric.spec).assign(test_env="")])
    cells = pivot(texts, ["algorithm"], "test_env", shown | {"": "(validation)"})
    caption = f"{metric.direction}Mean ± standard deviation over seeds."
    if "all" in shown:
        caption += " all is the mean of the environments in which it is defined."
    title = f"{'Test' if shown else 'Validation'} {metric.title}, by {rule} selection"
    return Table(title, f"{caption} Selected: {about.rule_text(rule)}.", cells)


def undecided_notes(selected: Chosen, about: About) -> list[str]:
    """On methods whose runs are finished, and of which `select_by` could choose none."""
    names = dict.fromkeys(
        algorithm
        for (algorithm, rule), tests in selected.items()
        for one in tests
        if about.select_by and one.setting.draws and rule != LEAVE_ONE_OUT
        for choice, status in zip(one.setting.chosen, one.setting.status.T, strict=True)
        if choice is None and np.isin(status, ("ok", "dropped")).all()
    )
    text = (
        f"On some seeds, {about.select_by} is undefined on all the rows that select, so nothing of "
        f"{some(names)} is chosen there. Raise validation_fraction, or select by another metric."
    )
    return [text] if names else []


def _at(setting: Setting, key: str, shape: tuple[int, ...]) -> np.ndarray:
    """`Setting.at`, with NaN for a run that was accepted from code which lacked the metric."""
    nothing = np.full(shape, np.nan)
    found = [one.record.metrics.get(key) if one else None for one in setting.chosen]
    pairs = zip(found, setting.chosen, strict=True)
    return np.array(
        [rows[one.checkpoint] if rows and one else nothing for rows, one in pairs], float
    )


def _by_key(rows: list[Score]) -> dict[tuple[Any, ...], list[Score]]:
    return {key: list(own) for key, own in itertools.groupby(rows, lambda row: row.key)}
