"""Calibrated DRO, from a table with groups to a model and an audit. See docs/dro.md."""

from ood_jax.studies.dro.config import Config
from ood_jax.studies.dro.fitted import FittedModel, load_model
from ood_jax.studies.dro.study import STUDY, Result, calibrated_dro

__all__ = ["STUDY", "Config", "FittedModel", "Result", "calibrated_dro", "load_model"]
