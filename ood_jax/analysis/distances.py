"""The edit distances of all pairs of messages, and how many pairs lie at each distance."""

import itertools
from collections.abc import Iterator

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
    counts, kind = np.zeros(shape, np.int64), np.min_scalar_type(shape[0] * shape[1])
    for one, other, edits in _blocks(messages, lengths, progress):
        cells = np.zeros((len(one), len(other)), kind)
        for own, theirs in zip(meanings[one].T.copy(), meanings[other].T.copy(), strict=True):
            cells += own[:, None] != theirs
        cells = cells * shape[1] + edits
        cells = cells[np.triu_indices(len(cells), 1)] if one is other else cells.ravel()
        counts += np.bincount(cells, minlength=counts.size).reshape(shape)
    return counts


def edit_distances(messages: np.ndarray, lengths: np.ndarray, progress: bool = False) -> np.ndarray:
    """Between all unordered pairs of messages, in the order of SciPy's `pdist`."""
    square = np.zeros((len(messages),) * 2, np.min_scalar_type(messages.shape[1]))
    for one, other, edits in _blocks(messages, lengths, progress):
        square[np.ix_(one, other)], square[np.ix_(other, one)] = edits, edits.T
    return square[~np.tri(len(square), dtype=bool)]


def _blocks(
    messages: np.ndarray, lengths: np.ndarray, progress: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows of each two blocks of equally long messages, and the edit distances between them."""
    blocks = [
        (part, np.ascontiguousarray(messages[part, :length].T))
        for length in np.unique(lengths)
        for rows in [np.flatnonzero(lengths == length)]
        for part in np.split(rows, range(_BLOCK, len(rows), _BLOCK))
    ]
    total = len(blocks) * (len(blocks) + 1) // 2
    with progress_bar("Comparing pairs", total, "blocks", progress) as bar:
        for (one, said), (other, theirs) in itertools.combinations_with_replacement(blocks, 2):
            yield one, other, _levenshtein(said, theirs)
            bar.update()


def _levenshtein(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Levenshtein's recurrence for all pairs of the columns of one[a, M] and other[b, N]."""
    kind = np.min_scalar_type(max(len(one), len(other)) + 1)
    row = [np.full((1, 1), j, kind) for j in range(len(other) + 1)]
    for i, own in enumerate(one, start=1):
        above, row = row, [np.full((1, 1), i, kind)]
        for j, theirs in enumerate(other):
            replaced = above[j] + (own[:, None] != theirs)
            row.append(np.minimum(replaced, np.minimum(above[j + 1], row[j]) + 1, out=replaced))
    return row[-1]
