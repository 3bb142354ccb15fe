"""Numbers and tables as text, in which a user's labels stay text."""

import math
import re

import pandas as pd

from ood_jax.analysis.statistics import Interval, Summary

_LATEX = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {symbol: "{" + symbol + "}" for symbol in "[]*"}  # After \\ they would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)
# An underscore inside a word and a bracket that opens no link mean nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])")
# A signed number, such as the class -1, is no formula.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9]+\.?[0-9]*\Z)")


def format_number(value: float, spec: str = ".3f") -> str:
    """The number in that format, unless it is too large to read that way.

    >>> [format_number(value) for value in (-1e-9, 0.0127, 13.3612, 3.1e7)]
    ['0.000', '0.013', '13.361', '3.1e+07']
    """
    return format(value, "z" + spec if abs(value) < 1e5 else ".4g")


def format_summary(summary: Summary, seeds: int, diverged: int = 0, spec: str = ".3f") -> str:
    """Mean ± deviation, with whatever keeps it from resting on all `seeds`.

    >>> format_summary(Summary(0.5, 0.1, 4), seeds=5, diverged=3)
    '0.500 ± 0.100 (4 of 5 seeds, 3 runs diverged)'
    """
    lost = f"{diverged} {'run' if diverged == 1 else 'runs'} diverged"
    if summary.n == 0:
        return lost if diverged else "missing"
    spread = "" if math.isnan(summary.std) else f" ± {format_number(summary.std, spec)}"
    remarks = [f"{summary.n} of {seeds} seeds"] * (summary.n < seeds)
    remarks += [lost] * (diverged > 0)
    remark = f" ({', '.join(remarks)})" if remarks else ""
    return format_number(summary.mean, spec) + spread + remark


def format_interval(
    interval: Interval, seeds: int, absent: str = "the same for every seed", spec: str = ".3f"
) -> str:
    """The difference, its interval or why it is `absent`, and its seeds if not all `seeds`.

    >>> format_interval(Interval(0.5, 0.25, 0.75, 2), seeds=3)
    '0.500 [0.250, 0.750] (2 of 3 seeds)'
    >>> format_interval(Interval(0.5, math.nan, math.nan, 3), seeds=3)
    '0.500 (the same for every seed)'
    """
    if interval.n == 0:
        return "missing"
    difference, low, high = (format_number(value, spec) for value in interval[:3])
    is_absent = math.isnan(interval.low)
    text = difference if is_absent else f"{difference} [{low}, {high}]"
    remarks = [f"{interval.n} of {seeds} seeds"] * (interval.n != seeds)
    remarks += [absent] * (is_absent and interval.n > 1)
    return f"{text} ({', '.join(remarks)})" if remarks else text


def escape_markdown(text: object) -> str:
    """The text on one line, with nothing that Markdown would act on."""
    return _MARKDOWN.sub(lambda match: "\\" + match.group(), " ".join(str(text).split()))


def escape_latex(text: object) -> str:
    """The text on one line, with nothing that LaTeX would act on."""
    return " ".join(str(text).split()).translate(_LATEX)


def to_markdown(frame: pd.DataFrame) -> str:
    """A pipe table, padded so that it reads in a terminal too."""
    rows = [[*map(escape_markdown, row)] for row in (frame.columns, *frame.to_numpy(object))]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def to_latex(frame: pd.DataFrame) -> str:
    """A booktabs tabular."""
    head, *body = (
        " & ".join(map(escape_latex, row)) + r" \\"
        for row in (frame.columns, *frame.to_numpy(object))
    )
    begin = r"\begin{tabular}{" + "l" * len(frame.columns) + "}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def to_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """CSV in which no text starts as a spreadsheet formula does."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = frame.map(as_text).rename(columns=as_text)
    return texts.to_csv(index=False, header=header, lineterminator="\n")
