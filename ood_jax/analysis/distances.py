"""How many pairs of objects lie at each distance in meaning and in message."""

import itertools

import numpy as np

from ood_jax.progress import progress_bar

_BLOCK = 512  # Objects a side, so that a block's arrays stay in the processor's cache.


def distance_counts(
    meanings: np.ndarray, messages: np.ndarray, lengths: np.ndarray, progress: bool = False
) -> np.ndarray:
    """The unordered pairs by Hamming distance and edit distance, [A + 1, L + 1].

    `meanings[N, A]` and `messages[N, L]` are small whole numbers, and `lengths[N]` says how much of
    each message counts.
    """
    shape = meanings.shape[1] + 1, messages.shape[1] + 1
    blocks = [
        (np.ascontiguousarray(meanings[part].T), np.ascontiguousarray(messages[part, :length].T))
        for length in np.unique(lengths)
        for rows in [np.flatnonzero(lengths == length)]
        for part in np.split(rows, range(_BLOCK, len(rows), _BLOCK))
    ]
    counts, kind = np.zeros(shape, np.int64), np.min_scalar_type(shape[0] * shape[1])
    total = len(blocks) * (len(blocks) + 1) // 2
    with progress_bar("Comparing pairs", total, "blocks", progress) as bar:
        for one, other in itertools.combinations_with_replacement(blocks, 2):
            cells = np.zeros((one[0].shape[1], other[0].shape[1]), kind)
            for own, theirs in zip(one[0], other[0], strict=True):
                cells += own[:, None] != theirs
            cells = cells * shape[1] + _edit_distances(one[1], other[1])
            cells = cells[np.triu_indices(len(cells), 1)] if one is other else cells.ravel()
            counts += np.bincount(cells, minlength=counts.size).reshape(shape)
            bar.update()
    return counts


def _edit_distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Levenshtein's recurrence for all pairs of the columns of one[a, M] and other[b, N]."""
    kind = np.min_scalar_type(max(len(one), len(other)) + 1)
    row = [np.full((1, 1), j, kind) for j in range(len(other) + 1)]
    for i, own in enumerate(one, start=1):
        above, row = row, [np.full((1, 1), i, kind)]
        for j, theirs in enumerate(other):
            replaced = above[j] + (own[:, None] != theirs)
            row.append(np.minimum(replaced, np.minimum(above[j + 1], row[j]) + 1, out=replaced))
    return row[-1]
