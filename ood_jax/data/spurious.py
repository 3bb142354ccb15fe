"""A made-up table whose spurious features mislead in one environment."""

import numpy as np

from ood_jax.data.dataset import Dataset

_AGREEMENTS = {"a": 0.95, "b": 0.85, "c": 0.75, "reversed": 0.1}
_SIZES = (3000, 2000, 1000, 2000)


def spurious_table(seed: int = 0) -> Dataset:
    """8,000 rows of 10 features and 2 classes, in the environments a, b, c and reversed.

    With s = -1 or 1 for the class, five features are N(0.4 s, 1) everywhere, and alone allow an
    accuracy of Phi(0.4 sqrt 5) = 0.81. Five are N(t, 1), where t = s in 95%, 85%, 75% and 10% of
    the environments' rows and -s in the others.
    """
    rng = np.random.default_rng(seed)
    env = np.repeat(list(_AGREEMENTS), _SIZES)
    signs = rng.choice([-1, 1], len(env))
    agrees = rng.random(len(env)) < np.repeat(list(_AGREEMENTS.values()), _SIZES)
    means = np.repeat(np.c_[0.4 * signs, np.where(agrees, signs, -signs)], 5, axis=1)
    return Dataset.from_arrays(means + rng.normal(size=means.shape), (signs + 1) // 2, env)
