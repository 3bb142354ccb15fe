"""Choosing among hyperparameter draws. Nothing here is given a test metric."""

import numpy as np
from numpy.typing import ArrayLike


def select_draws(validation_error: ArrayLike, *, per_seed: bool = False) -> np.ndarray:
    """The draw to report on each seed, or -1 where there is none.

    By default one draw serves all seeds, argmin_d mean_s error[d, s], as in Aubin et al., "Linear
    unit-tests for invariance discovery", 2021. Only the draws that diverged on the fewest seeds
    compete, so a draw cannot win by failing on its hard seeds. Ties go to the earlier draw.

    Args:
        validation_error: [draws, seeds]; NaN or infinite for a diverged run, which is never chosen.
        per_seed: Choose argmin_d error[d, s] for each seed instead.

    Returns:
        Indices, [seeds].

    >>> errors = [[0.1, 0.9], [0.2, 0.3], [0.0, np.nan]]
    >>> select_draws(errors).tolist(), select_draws(errors, per_seed=True).tolist()
    ([1, 1], [2, 1])
    """
    errors = np.asarray(validation_error, float)
    if errors.ndim != 2 or not len(errors):
        raise ValueError(f"Expected errors of shape [draws, seeds], not {errors.shape}.")
    ok = np.isfinite(errors)
    if per_seed:
        return np.where(ok.any(axis=0), np.where(ok, errors, np.inf).argmin(axis=0), -1)
    counts = ok.sum(axis=1)
    best = np.where(counts == counts.max(), errors.sum(axis=1, where=ok), np.inf).argmin()
    return np.where(ok[best], best, -1)


def select_checkpoint(validation_score: ArrayLike) -> tuple[int, int] | None:
    """argmax over (draw, checkpoint) of score[draws, checkpoints], or None if all are NaN.

    Ties go to the earlier draw, and then to the earlier checkpoint. Gulrajani and Lopez-Paz, "In
    Search of Lost Domain Generalization", 2021.

    >>> select_checkpoint([[0.5, np.nan], [0.7, 0.7]])
    (1, 0)
    """
    scores = np.asarray(validation_score, float)
    if scores.ndim != 2:
        raise ValueError(f"Expected scores of shape [draws, checkpoints], not {scores.shape}.")
    if not (ok := np.isfinite(scores)).any():
        return None
    return divmod(int(np.where(ok, scores, -np.inf).argmax()), scores.shape[1])
