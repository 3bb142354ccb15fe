"""One metric and one selection rule for a ranking, and the direction in which it is better."""

import re

import pandas as pd

from ood_jax.errors import InputError, some, unknown
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data import words
from ood_jax.studies.rank.data.words import find, flag, folded, is_among

_CELL = ["dataset", "env"]


def _named(column: pd.Series) -> list[str]:
    return [*filter(None, column.unique())]


def narrowed(frame: pd.DataFrame, config: Config, notes: list[str]) -> pd.DataFrame:
    """One source's rows under one selection rule and one metric."""
    where, is_ours = frame.iloc[0][["source", "is_ours"]]
    for column, choose in (("selection", _one_rule), ("metric", _one_metric)):
        if choices := _named(frame[column]):
            whole, frame = frame, frame[choose(frame, choices, config)]
            for names in ("algorithm", "dataset", "env"):
                lost = some(sorted({*whole[names]} - {*frame[names], "", "result"}))
                if lost and (getattr(config, column) or not is_ours):
                    notes.append(f"Left out {lost}, which {where} has under another {column} only.")
    return frame


def _one_rule(frame: pd.DataFrame, rules: list[str], config: Config) -> pd.Series:
    """Which rows are under the wanted rule, or name none."""
    where, is_ours = frame.iloc[0][["source", "is_ours"]]
    fair = [rule for rule in rules if "oracle" not in folded(rule)] or rules
    usual = [rule for rule in fair if is_among(rule, ("training_domain", "test"))]
    if not (config.selection or usual or is_ours) and len({*map(folded, fair)}) > 1:
        raise InputError(
            f"{where} has results under {some(fair)}. Choose one, as in "
            f"{flag('selection', fair[:1])}, or give that column another role with --config.roles."
        )
    chosen = find(config.selection or (usual or fair)[0], rules, f"selection of {where}:")
    return frame["selection"].map(folded).isin([folded(chosen), ""])


def _one_metric(frame: pd.DataFrame, metrics: list[str], config: Config) -> pd.Series:
    """Which rows are under the wanted metric. A workdir's default is its first."""
    where, is_ours = frame.iloc[0][["source", "is_ours"]]
    if config.metrics:
        order = frame["metric"].map({n: _place(n, config.metrics) for n in metrics}).astype(float)
        if order.isna().all():
            raise unknown(config.metric, metrics, f"metric of {where}:")
        return order == order.groupby([frame[key] for key in _CELL]).transform("min")
    if is_ours:
        return frame["metric"] == metrics[0]
    keys = {words.metric_key(name) for name in metrics}
    # Training and validation figures are no rivals of the test's.
    lesser = [n for n in metrics if words.without_split(n) in keys - {words.metric_key(n)}]
    kept = ~frame["metric"].isin(lesser)
    if len({*map(words.metric_key, frame["metric"][kept].unique())}) > 1:
        raise _several(frame[kept], where)
    return kept


def _place(name: str, wanted: tuple[str, ...]) -> float | None:
    """Which of the wanted metrics this is. Its own spelling goes before a synonym."""
    for place, one in enumerate(wanted):
        if folded(words.plain(one)) == folded(words.plain(name)):
            return place
        if words.metric_key(one) == words.metric_key(name):
            return place + 0.5
    return None


def _several(frame: pd.DataFrame, where: str) -> InputError:
    firsts = frame.groupby(frame["metric"].map(words.metric_key), sort=False).head(1)
    shown = [
        f"{row.metric if row.is_declared else row.column!r} with {row.value:g}"
        for row in firsts.itertuples()
    ]
    names = [*map(words.plain, _named(firsts["metric"]))]
    fixes = [f"Choose one, as in {flag('metric', names[:1])}."]
    if firsts["is_wide"].all():
        if (frame["metric"] == "").any():
            ignore = flag("ignore", frame["column"][frame["metric"] != ""])
            fixes = [f"Set {ignore} to rank on the rest, or {flag('metric', names[:1])}."]
        fixes.append(f"If they are tasks, list them, as in {flag('tasks', frame['column'])}.")
    if len(names) > 1 and frame.groupby(_CELL)["metric"].nunique().max() == 1:
        fixes.append(f"If each task has its own, {flag('metric', names)} averages them.")
    return InputError(f"{where} has several metrics: {some(shown)}. {' '.join(fixes)}")


def require_one_metric(frame: pd.DataFrame, config: Config, notes: list[str]) -> None:
    """Refuses sources of different metrics, and a metric or rule that none of them names."""
    metrics, rules = _named(frame["metric"]), _named(frame["selection"])
    where = some(frame["source"].unique())
    if config.metrics and not metrics:
        raise InputError(
            f"{where} names no metric, so metric={config.metric} cannot be chosen. Its results are "
            f"in {some(frame['column'].unique(), 12)}. Leave metric out, or set --config.tasks."
        )
    if config.selection and not rules and folded(config.selection) != "trainingdomain":
        raise InputError(f"{where} names no selection rule, so leave selection out.")
    # Each WILDS set has its own official accuracy.
    kinds = {words.metric_key(name) - {"official", "final", "average"} for name in metrics}
    if len(kinds) > 1 and not config.metrics:
        raise InputError(
            f"The sources have different metrics: {some(metrics)}. Choose one with "
            f"--config.metric, or set {flag('metric', metrics)} if they can be compared."
        )
    tasks = [task for task in frame["task"].unique() if words.heading(task).metric]
    if not config.tasks and len({words.metric_key(words.heading(t).metric) for t in tasks}) > 1:
        raise InputError(
            f"The tasks {some(tasks)} seem to be different metrics. Set {flag('tasks', tasks[:1])} "
            "to rank on one, or list there all that should be averaged."
        )
    if metrics:
        notes.append(f"Metric: {', '.join(metrics)}.")
        if len(silent := frame["source"][frame["metric"] == ""].unique()):
            notes.append(f"{some(silent)} names no metric, and is taken to hold the same.")
    if rules:
        notes.append(f"Selection: {', '.join(rules)}.")
    if is_among("oracle", rules):
        notes.append("The oracle rule reads test labels, so this is no fair ranking.")


def is_lower_better(frame: pd.DataFrame, config: Config, notes: list[str]) -> bool:
    """The direction. An arrow or a plain error metric settles it, and a mere hint is refused."""
    sure: dict[int, str] = {}
    hints: dict[int, str] = {}
    arrows = []
    rows = frame.drop_duplicates(["source", "dataset", "env", "metric", "column"])
    has_plain = any(words.heading(task).task and not words.leaning(task) for task in rows["task"])
    for row in rows.itertuples():
        names = [row.metric] if row.is_ours else [row.column, row.metric, row.env, row.dataset]
        arrows.append(next(filter(None, map(words.arrow, names)), 0))
        # Among other tasks, one that is just called ERR is a name.
        is_name = has_plain and not row.metric and words.count(row.task) == 1
        named = [row.column] if re.search(r"\b1\s*-", row.column) else []  # As in 1-AUC.
        name = next(filter(words.leaning, [*named, row.metric, *names]), "")
        shown = row.column if words.leaning(row.column) else name
        example = f"{shown!r}, with {row.value:g} for {row.algorithm},"
        if arrows[-1]:
            sure[arrows[-1]] = f"{next(filter(words.arrow, names))!r} is marked so"
        elif row.better == "unknown":
            if config.lower_is_better is None:
                raise InputError(
                    f"{row.source} does not say which way {row.metric} is better. Set "
                    "--config.lower_is_better=true or --config.lower_is_better=false."
                )
        elif row.is_ours:
            stated = {"higher": 1, "lower": -1}.get(row.better)
            sure[stated or words.leaning(row.metric) or 1] = f"the metric is {row.metric}"
        elif (row.is_declared or config.metrics) and words.is_plain_error(row.metric):
            sure[-1] = f"the metric is {row.metric}"
        elif name and not is_name:
            hints.setdefault(words.leaning(name), example)
        elif words.speaks_of_errors(row.title):
            hints.setdefault(-1, f"The name or title {row.title!r}")
    both = hints | sure
    is_partial = -1 in arrows and not all(arrows) and frame["source"].nunique() == 1
    if len(both) > 1 or (is_partial and not config.lower_is_better):
        fix = " If lower is better in all, set --config.lower_is_better=true."
        raise InputError(
            f"Lower seems better for some results ({both[-1].rstrip(',')}) and not for others, so "
            "they cannot be averaged. Choose among them with --config.metric, --config.tasks or "
            f"--config.ignore.{'' if len(both) > 1 else fix}"
        )
    if config.lower_is_better is not None:
        sign, why = -1 if config.lower_is_better else 1, "lower_is_better says"
        why += f", against the source, where {sure[-sign]}" if -sign in sure else ""
    elif sure:
        ((sign, why),) = sure.items()
    elif -1 in hints:
        raise InputError(
            f"{hints[-1]} suggests an error or a loss. Set --config.lower_is_better=true if lower "
            "results are better, or --config.lower_is_better=false if higher ones are."
        )
    else:
        sign, why = 1, "no name suggests an error or a loss"
    notes.append(f"{'Lower' if sign < 0 else 'Higher'} results are better, as {why}.")
    return sign < 0
