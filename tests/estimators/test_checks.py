"""scikit-learn's own checks, on the estimators as they are by default."""

import os

import pytest
from commands import python

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
from sklearn.utils.estimator_checks import check_estimator
from ood_jax import estimators

results = check_estimator(getattr(estimators, sys.argv[1])())
print(len(results), *{result["status"] for result in results})
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["DomainClassifier", "DomainRegressor"])
def test_every_check_of_scikit_learn_passes(kind):
    # Both are read at import. The checks fit a dozen shapes, so their time goes to compiling.
    flags = os.environ.get("XLA_FLAGS", "").replace("level=1", "level=0")
    output = python("-c", PROGRAM, kind, XLA_FLAGS=flags, SCIPY_ARRAY_API="1")
    count, *statuses = output.splitlines()[-1].split()
    assert statuses == ["passed"], output
    assert int(count) > 40
