"""Step 6: slices of the held-out rows that are served worse than the rest of their groups."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax import ops

CANDIDATES = 5
# In each half of the held-out rows.
MIN_ROWS = 10
MAX_CONDITIONS = 4096
# A slice must be this many times as bad as its peers. Enough rows make any difference significant.
MARGIN = 1.1


class Slice(NamedTuple):
    """A candidate, as the rows that the search did not use show it. Losses are the DRO model's.

    Attributes:
        slice: Its conditions.
        rows: How many of those rows it has.
        share: And what share of them.
        loss: Their mean loss.
        expected_loss: That of their peers.
        excess: The difference.
        low: What the true difference is at least. Losses have a long upper tail, which a small
            slice often misses, so no upper bound would hold at its stated level.
        confirmed: Whether both the DRO model and the groups' own models are surely `MARGIN` times
            as bad on it as on its peers.
    """

    slice: str
    rows: int
    share: float
    loss: float
    expected_loss: float
    excess: float
    low: float
    confirmed: bool


def audit(
    x: Array, conditions: ops.Conditions, losses: Array, scores: Array, group: Array, n_groups: int
) -> dict[str, Array]:
    """Searches the even rows of x[M, D], and measures each candidate on the odd ones.

    `losses[2, M]` and `scores[2, M]` are of the DRO model and of the groups' own. A slice that only
    the first fails shows the price of serving the known groups together, and is no new group.
    """
    # Stacked, the halves share one program. An odd row is left out.
    x, losses, scores, group = (
        jnp.moveaxis(a[: len(x) // 2 * 2].reshape(-1, 2, *a.shape[1:]), 0, 1)
        for a in (x, losses.T, scores.T, group)
    )
    by_model = jax.vmap(functools.partial(_expected, n_groups=n_groups), (1, 1, None))
    expected, losses = jax.vmap(by_model)(losses, scores, group), losses.swapaxes(1, 2)
    search, check = 0, 1

    residuals = losses[search] - MARGIN * expected[search]
    residuals /= jnp.maximum(residuals.std(axis=1, keepdims=True), 1e-30)
    pairs, found = ops.worst_slices(x[search], conditions, residuals.T, CANDIDATES, MIN_ROWS)

    own, peers = losses[check], expected[check]
    values = jnp.vstack([own[0], peers[0], own[0] - peers[0], own - MARGIN * peers])
    members = jax.vmap(conditions.in_slice, (None, 0))(x[check], pairs)[:, None]
    counts = jnp.maximum(members.sum(axis=-1), 1)
    means = jnp.sum(members * values, axis=-1) / counts
    # In the largest loss's units, so that no square overflows.
    top = jnp.maximum(own.max(), 1e-30)
    squares = jnp.sum(members * ((values - means[..., None]) / top) ** 2, axis=-1)
    # The peers' mean is uncertain too. A row enters it by the slice's share of the row's range.
    in_range = functools.partial(_range_means, n_groups=n_groups)
    shares = jax.vmap(jax.vmap(in_range, (0, None, None)), (None, 1, None), out_axes=1)(
        members[:, 0].astype(own.dtype), scores[check], group[check]
    )
    peer_squares = jnp.sum((shares * (own - peers) / top) ** 2, axis=-1)
    return {
        "audit_pairs": pairs,
        "audit_scores": found,
        "audit_rows": members.sum(axis=(1, 2)),
        "audit_means": means,
        "audit_errors": top * jnp.sqrt(squares / counts / jnp.maximum(counts - 1, 1)),
        "audit_peer_errors": top * jnp.sqrt(peer_squares) / counts,
    }


def _expected(losses: Array, scores: Array, group: Array, n_groups: int) -> Array:
    """Each row's loss as its score and its group would have it, [N].

    The loss can change steeply with the score, and a small group has too few rows to follow that.
    So all rows give the curve, and a group's own rows rescale it in a few ranges.
    """
    curve = ops.peer_means(
        losses, scores, jnp.zeros_like(group), 1, np.clip(len(group) // 15, 1, 200)
    )
    own, usual = jax.vmap(lambda values: _range_means(values, scores, group, n_groups))(
        jnp.stack([losses, curve])
    )
    return own * (curve / jnp.where(usual > 0, usual, 1))


def _range_means(values: Array, scores: Array, group: Array, n_groups: int) -> Array:
    """Each row's mean of values[N] over one of a few ranges of its group's scores."""
    bins = jnp.clip(jnp.sqrt(jnp.bincount(group, length=n_groups)) / 2, 1, 40).astype(int)
    return ops.peer_means(values, scores, group, n_groups, bins)


def checked_slices(metrics: Mapping[str, Any], names: list[str], held_out: int) -> list[Slice]:
    """The candidates in `audit`'s results. Their 95% lower bounds hold together, by Bonferroni.

    An earlier release's runs did not record the peers' errors, so their slices get no bound.
    """
    from scipy import special

    found = np.flatnonzero(np.asarray(metrics["audit_scores"]) > 0)
    has_bounds, slices = "audit_peer_errors" in metrics, []
    for index in found:
        pair, rows, means, errors = (
            np.asarray(metrics[f"audit_{name}"][index])
            for name in ("pairs", "rows", "means", "errors")
        )
        means = means if rows else means * np.nan
        if has_bounds:
            dro, alone = metrics["audit_peer_errors"][index]
            errors = np.hypot(errors, [0, 0, dro, MARGIN * dro, MARGIN * alone])
        # Half of the 5% is kept back, as the peers' losses are skewed too.
        width = -special.stdtrit(rows - 1, 0.025 / len(found)) if rows >= MIN_ROWS else np.nan
        low = means - width * errors
        name = " and ".join(names[int(i)] for i in dict.fromkeys(pair.tolist()))
        loss, expected, excess = means[:3].tolist()
        share, confirmed = int(rows) / (held_out // 2), bool((low[3:] > 0).all())
        bound = low[2] if has_bounds else np.nan
        slices.append(Slice(name, int(rows), share, loss, expected, excess, bound, confirmed))
    return slices
