"""The domains study's methods as scikit-learn estimators. See docs/estimators.md."""

from ood_jax.estimators.domain import DomainClassifier, DomainEstimator, DomainRegressor

__all__ = ["DomainClassifier", "DomainEstimator", "DomainRegressor"]
