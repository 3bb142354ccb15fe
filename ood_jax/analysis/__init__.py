"""From records to results: model selection, statistics, tables and plots."""

from ood_jax.analysis.groups import GroupMetrics, group_metrics
from ood_jax.analysis.pictures import plot_attention
from ood_jax.analysis.report import Plot, Report, Table, write_report
from ood_jax.analysis.selection import select_checkpoint, select_draws
from ood_jax.analysis.statistics import Interval, Summary, paired_bootstrap, summarise
from ood_jax.analysis.sweeps import sweep_report

__all__ = [
    "GroupMetrics",
    "Interval",
    "Plot",
    "Report",
    "Summary",
    "Table",
    "group_metrics",
    "paired_bootstrap",
    "plot_attention",
    "select_checkpoint",
    "select_draws",
    "summarise",
    "sweep_report",
    "write_report",
]
