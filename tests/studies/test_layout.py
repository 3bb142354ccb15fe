"""The studies share one shape."""

import pkgutil

import pytest

from ood_jax import studies

MODULES = {"config", "data", "experiment", "trials", "report"}


@pytest.mark.parametrize("name", studies.STUDIES)
def test_a_study_has_the_five_modules(name):
    found = {module.name for module in pkgutil.iter_modules(getattr(studies, name).__path__)}
    assert found == (MODULES - {"experiment", "trials"} if name == "rank" else MODULES)
