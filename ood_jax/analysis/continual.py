"""Summaries of R[i, j], the accuracy on task j after learning task i, and the skew maps."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ood_jax import ops
from ood_jax.analysis.plots import colour
from ood_jax.errors import InputError


class ContinualMetrics(NamedTuple):
    """For T tasks. With one, forgetting and backward transfer are NaN.

    Attributes:
        final_accuracy: On all tasks, after the last.
        average_accuracy: The mean of `curve`.
        forgetting: The mean over j < T of max_{i >= j} R[i, j] - R[T, j]. As in Mammoth, that
            includes the last row, so it is never negative. Avalanche's is -backward_transfer.
        backward_transfer: The mean over j < T of R[T, j] - R[j, j]. Lopez-Paz and Ranzato,
            "Gradient Episodic Memory for Continual Learning", 2017.
        curve: After each task, the accuracy on the tasks so far, [..., T].
    """

    final_accuracy: np.ndarray
    average_accuracy: np.ndarray
    forgetting: np.ndarray
    backward_transfer: np.ndarray
    curve: np.ndarray


def continual_metrics(accuracies: ArrayLike, sizes: ArrayLike = 1) -> ContinualMetrics:
    """From R[..., T, T]. Accuracies over several tasks weigh them by their test `sizes[..., T]`.

    >>> found = continual_metrics([[0.75, 0.0], [0.25, 1.0]])
    >>> [float(value) for value in found[:4]]
    [0.625, 0.6875, 0.5, -0.5]
    """
    matrix = np.asarray(accuracies, float)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        raise InputError(f"Expected accuracies [..., tasks, tasks], not {list(matrix.shape)}.")
    tasks = matrix.shape[-1]
    weights = np.tri(tasks) * np.broadcast_to(sizes, matrix.shape[:-1])[..., None, :]
    curve = np.where(np.tri(tasks), weights * matrix, 0).sum(axis=-1) / weights.sum(axis=-1)
    last, first = matrix[..., -1, :], matrix.diagonal(axis1=-2, axis2=-1)
    changes = np.where(np.tri(tasks), matrix, -np.inf).max(axis=-2) - last, last - first
    forgetting, transfer = (c[..., :-1].sum(axis=-1) / (tasks - 1 or np.nan) for c in changes)
    return ContinualMetrics(curve[..., -1], curve.mean(axis=-1), forgetting, transfer, curve)


def plot_maps(q: float = 0.336, b: float = 0.331) -> Figure:
    """For both skew maps: ten steps, a thousand, and the orbit in time. Red is firing.

    As Figure 2.1 of Laleh, "Rethinking Continual Learning Approach and Study Out-Of-distribution
    Generalization Algorithms", 2023.
    """
    figure = Figure(figsize=(11, 6), layout="constrained")
    for (steps, pairs, series), kind in zip(figure.subplots(2, 3), ("tent", "binary"), strict=True):
        z = ops.exact_orbit(q=q, b=b, kind=kind, steps=1001)
        shades = np.where(z >= b, "tab:red", "tab:blue")
        steps.plot(z[:10], z[1:11], "o-", color=colour(0), lw=0.8)
        for time in range(10):
            steps.annotate(str(time), z[time : time + 2], xytext=(4, 4), textcoords="offset points")
        pairs.scatter(z[:-1], z[1:], s=4, c=shades[:-1])
        for axes, title in ((steps, "10 steps"), (pairs, "1,000 steps")):
            axes.set(title=f"skew-{kind}, {title}", xlabel="z(t)", ylabel="z(t + 1)")
            axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.08))
        series.plot(z[:50], color="grey", lw=0.8, zorder=0)
        series.scatter(range(50), z[:50], s=12, c=shades[:50])
        series.axhline(b, color="tab:red", lw=1)
        series.set(title=f"q = {q:.4g}, b = {b:.4g}", xlabel="t", ylabel="z(t)")
    return figure
