"""The column that says where each method read the labels of environments or groups."""

import dataclasses
from collections.abc import Sequence

from ood_jax.analysis import Report, Table
from ood_jax.studies.domains.trials import About

_NOTE = (
    "The column group labels says where a method read which environment or group a row is in: in "
    "training, on the validation rows that selected or refitted it, or nowhere."
)


def with_group_labels(report: Report, about: About, rules: Sequence[str]) -> Report:
    """The report with that column last, in every table of a rule's results and in selection.csv."""
    if not about.group_labels:  # The workdir does not hold them.
        return report

    def seen(algorithm: str, rule: str) -> str:
        return about.group_labels.get(algorithm, {}).get(rule, "")

    def marked(table: Table) -> Table:
        rule = next((one for one in rules if table.title.endswith(f" by {one} selection")), None)
        if rule is None or "algorithm" not in table.cells:
            return table
        cells = table.cells.copy()
        labels = [seen(name, rule) for name in cells.iloc[:, 0]]
        cells.insert(cells.shape[1], "group labels", labels, allow_duplicates=True)
        return table._replace(cells=cells)

    choices = report.data["selection"]
    choices = choices.assign(group_labels=[*map(seen, choices["algorithm"], choices["selection"])])
    return dataclasses.replace(
        report,
        data={**report.data, "selection": choices},
        tables=[*map(marked, report.tables)],
        notes=[*report.notes[:1], _NOTE, *report.notes[1:]],
    )
