"""What the check has found, and its Markdown."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from ood_jax.analysis.text import escape_markdown, to_markdown
from ood_jax.check.compare import Comparison
from ood_jax.check.speed import Rate, Workload
from ood_jax.errors import some
from ood_jax.sweep.cards import Card

PASSED, FAILED, NOT_CHECKED = "passed", "FAILED", "not checked"
CPU_ALONE = "the CPU alone"
_WITHOUT_ACCELERATOR = (
    "No accelerator was used, so this report says nothing about one. It compares the engine's "
    "batched chunks with plain runs on the same CPU, and products with NumPy's."
)
_NUMBERS = (
    "Relative differences after a few steps, with the tolerances in brackets. The first two are of "
    "each run's most different array of state. Scores, such as counts of correct rows, are of all "
    "runs together."
)
_LIMITS = (
    ("float32 products", "float32_flops", "FLOP/s"),
    ("bfloat16 products", "bfloat16_flops", "FLOP/s"),
    ("Memory bandwidth", "bytes_per_second", "B/s"),
)
_CHUNKS = (
    "Real chunks of the domains study. The last column is the least time that their kernels need "
    "at the {} limits, as a share of the time that they took."
)


class Outcome(NamedTuple):
    """One check: what it was compared with, and its comparison or else why it has none."""

    name: str
    verdict: str
    reference: str = ""
    comparison: Comparison | None = None
    remark: str = ""


@dataclasses.dataclass
class Findings:
    """All that has been found so far.

    Attributes:
        machine: Its facts.
        subject: The kind of device under test.
        card: What is known of that kind.
        warning: What a reader must not miss.
        outcomes: Of the comparisons, and of any other part that could not be done.
        measured: Its rates, as measured here.
        rates: Of the workloads.
        running: The part that is under way, for a report that a crash leaves behind.
    """

    machine: dict[str, str] = dataclasses.field(default_factory=dict)
    subject: str = "no device"
    card: Card | None = None
    warning: str | None = None
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    measured: Card | None = None
    rates: dict[Workload, Rate] = dataclasses.field(default_factory=dict)
    running: str | None = None

    def named(self, verdict: str) -> list[str]:
        """The checks with this verdict."""
        return [outcome.name for outcome in self.outcomes if outcome.verdict == verdict]

    @property
    def is_sound(self) -> bool:
        """Whether it has ended, with something passed and nothing failed."""
        return bool(self.named(PASSED)) and not self.named(FAILED) and not self.running

    def to_markdown(self) -> str:
        """The report, to paste into a bug report."""
        parts = ["# ood-jax check", self._headline(), *_bold(self.warning)]
        if self.subject == CPU_ALONE:
            parts.append(_WITHOUT_ACCELERATOR)
        parts += ["## Machine", _bullets(self.machine.items())]
        if self.outcomes:
            heads = "Check", "Against", "Median run", "Worst run", "Scores", "Verdict"
            parts += ["## Numbers", _NUMBERS, _table(heads, map(_row, self.outcomes))]
            parts.append(_bullets((one.name, one.remark) for one in self.outcomes if one.remark))
        if self.measured:
            parts += ["## Speed", self._limits_table(self.measured)]
        if self.rates:
            columns = "Chunks", "Steps a second", "Products", "Memory traffic", "Of the limits"
            parts.append(_CHUNKS.format("card's known" if self.card else "measured"))
            parts.append(_table(columns, ([w.name, *_speeds(r)] for w, r in self.rates.items())))
        return "\n\n".join(filter(None, parts)) + "\n"

    def _headline(self) -> str:
        word = "Passed" if self.is_sound else "FAILED"
        if self.running:
            word = f"Unfinished, at the check of {self.running},"
        counts = [f"{len(self.named(PASSED))} passed"]
        for verdict in (FAILED, NOT_CHECKED):
            if names := self.named(verdict):
                counts.append(f"{len(names)} {verdict.lower()} ({some(map(repr, names))})")
        return (
            f"**{word} on {escape_markdown(self.subject)}:** {escape_markdown(', '.join(counts))}."
        )

    def _limits_table(self, measured: Card) -> str:
        rows = []
        for name, field, unit in _LIMITS:
            ours = getattr(measured, field)
            rows.append([name, _rate(ours, unit)])
            if self.card:
                known = getattr(self.card, field)
                rows[-1] += [_rate(known, unit), f"{ours / known:.0%}"]
        return _table(("Limit", "Measured", "Known for this card", "Share")[: len(rows[0])], rows)


def _speeds(rate: Rate) -> list[str]:
    if not rate.cost:
        return [f"{rate.steps:,.0f}", *["not counted"] * 3]
    each_second = rate.cost * rate.steps
    work = _rate(each_second.flops, "FLOP/s"), _rate(each_second.bytes, "B/s")
    return [f"{rate.steps:,.0f}", *work, f"{each_second.seconds:.0%}"]


def _row(outcome: Outcome) -> list[str]:
    cells = [""] * 3
    if comparison := outcome.comparison:
        pairs = zip(comparison.found, comparison.allowed, strict=True)
        cells = [f"{_small(found)} ({_small(most)})" if most else "" for found, most in pairs]
    return [outcome.name, outcome.reference, *cells, outcome.verdict]


def _small(value: float) -> str:
    return "not finite" if math.isinf(value) else f"{value:.1e}" if value else "0"


def _rate(value: float, unit: str) -> str:
    scale, prefix = (1e12, "T") if value >= 1e12 else (1e9, "G")
    return f"{value / scale:,.1f} {prefix}{unit}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return to_markdown(pd.DataFrame([*rows], columns=[*columns]))


def _bullets(items: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {name}: {escape_markdown(text)}" for name, text in items)


def _bold(text: str | None) -> list[str]:
    return [f"**{escape_markdown(text)}**"] if text else []
