"""From records to results: model selection, statistics, tables and plots."""

from ood_jax.analysis.difficulty import difficulty_ratio, mean_gap
from ood_jax.analysis.groups import GroupMetrics, group_metrics
from ood_jax.analysis.pictures import plot_attention
from ood_jax.analysis.ranking import Ranking, rank_agreement, rank_algorithms
from ood_jax.analysis.report import Plot, Report, Table, write_report
from ood_jax.analysis.selection import select_checkpoint, select_draws
from ood_jax.analysis.statistics import Interval, Summary, paired_bootstrap, summarise, t_interval
from ood_jax.analysis.sweeps import sweep_report

__all__ = [
    "GroupMetrics",
    "Interval",
    "Plot",
    "Ranking",
    "Report",
    "Summary",
    "Table",
    "difficulty_ratio",
    "group_metrics",
    "mean_gap",
    "paired_bootstrap",
    "plot_attention",
    "rank_agreement",
    "rank_algorithms",
    "select_checkpoint",
    "select_draws",
    "summarise",
    "sweep_report",
    "t_interval",
    "write_report",
]
