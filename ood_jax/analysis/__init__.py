"""From records to results: model selection, statistics, tables and plots.

Every study takes one path. `settings_of` groups a sweep's trials, and `select` chooses each
setting's runs. Their figures enter one table of `Scores`, which summarises, compares and pivots
them, and a `Report` writes the outcome. Measures that are computed on the host belong here too.
Nothing here knows of learners or data.
"""

from ood_jax.analysis.continual import ContinualMetrics, continual_metrics, plot_maps
from ood_jax.analysis.difficulty import difficulty_ratio, mean_gap
from ood_jax.analysis.groups import GroupMetrics, group_metrics
from ood_jax.analysis.language import (
    NMI,
    accuracy_ceiling,
    bosdis,
    nmi,
    posdis,
    speaker_agreement,
    symbols_used,
    topsim,
    vocabulary_overlap,
)
from ood_jax.analysis.metrics import METRICS, Metric, own_metric
from ood_jax.analysis.pictures import plot_attention
from ood_jax.analysis.ranking import Ranking, rank_agreement, rank_algorithms
from ood_jax.analysis.report import Plot, Report, Table, write_report
from ood_jax.analysis.scores import Score, Scores
from ood_jax.analysis.selection import (
    Chosen,
    Setting,
    select,
    select_checkpoint,
    select_draws,
    settings_of,
)
from ood_jax.analysis.statistics import Interval, Summary, paired_bootstrap, summarise, t_interval
from ood_jax.analysis.sweeps import sweep_report

__all__ = [
    "METRICS",
    "NMI",
    "Chosen",
    "ContinualMetrics",
    "GroupMetrics",
    "Interval",
    "Metric",
    "Plot",
    "Ranking",
    "Report",
    "Score",
    "Scores",
    "Setting",
    "Summary",
    "Table",
    "accuracy_ceiling",
    "bosdis",
    "continual_metrics",
    "difficulty_ratio",
    "group_metrics",
    "mean_gap",
    "nmi",
    "own_metric",
    "paired_bootstrap",
    "plot_attention",
    "plot_maps",
    "posdis",
    "rank_agreement",
    "rank_algorithms",
    "select",
    "select_checkpoint",
    "select_draws",
    "settings_of",
    "speaker_agreement",
    "summarise",
    "sweep_report",
    "symbols_used",
    "t_interval",
    "topsim",
    "vocabulary_overlap",
    "write_report",
]
