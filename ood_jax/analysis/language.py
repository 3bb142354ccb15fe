"""Measures of an emergent language, on the host.

N objects have meanings[N, A] and messages[N, L], as numbers or text of which only equality counts.
With `end_symbol`, messages are whole numbers, and stop before their first 0.
"""

import itertools
import math
import warnings
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ood_jax.analysis.distances import distance_counts
from ood_jax.errors import InputError, require_count

_MAX_COMPARISONS = 3 * 10**10  # Of symbols or attributes: some tens of seconds.


def topsim(
    meanings: ArrayLike,
    messages: ArrayLike,
    *,
    end_symbol: bool = False,
    max_objects: int | None = None,
    progress: bool = True,
) -> float:
    """Spearman's rho between Hamming distance in meaning and edit distance in message.

    It is over all pairs, with average ranks for ties, and NaN if either distance is constant. Past
    `max_objects` it takes a fixed random sample, and warns. By default that is 65,000 objects of 5
    attributes with 3 symbols, and 9,600 with 25 of each. Brighton and Kirby, "Understanding
    Linguistic Evolution by Visualizing the Emergence of Topographic Mappings", 2006.

    >>> topsim([[0, 0], [0, 1], [1, 1]], [[5, 7], [5, 8], [6, 8]])
    1.0
    """
    meanings, messages = _coded(meanings, messages, end_symbol)
    if max_objects is None:
        max_objects = math.isqrt(2 * _MAX_COMPARISONS // (messages[0].size ** 2 + meanings[0].size))
    require_count("max_objects", max_objects, minimum=2)
    if len(meanings) > max_objects:
        warnings.warn(f"topsim sampled {max_objects:,} of {len(meanings):,} objects.", stacklevel=2)
        rows = np.random.default_rng(0).permutation(len(meanings))[:max_objects]
        meanings, messages = meanings[rows], messages[rows]
    lengths = np.count_nonzero(messages, axis=1)
    counts = distance_counts(meanings, messages, lengths, progress).astype(float)
    margins = counts.sum(axis=1), counts.sum(axis=0)
    if min(map(np.count_nonzero, margins)) < 2:
        return math.nan
    ranks = [np.cumsum(margin) - (margin + margin.sum()) / 2 for margin in margins]
    spreads = [margin @ rank**2 for margin, rank in zip(margins, ranks, strict=True)]
    return float(ranks[0] @ counts @ ranks[1] / math.sqrt(spreads[0] * spreads[1]))


def posdis(meanings: ArrayLike, messages: ArrayLike, *, end_symbol: bool = False) -> float:
    """The mean over positions j of (I(s_j; a_1) - I(s_j; a_2)) / H(s_j).

    a_1 and a_2 are the two attributes of meanings[N, A] that the symbol s_j of messages[N, L] says
    most about. Constant positions are left out, and with none left or one attribute it is NaN.
    Chaabouni et al., "Compositionality and Generalization in Emergent Languages", 2020.
    """
    meanings, messages = _coded(meanings, messages, end_symbol)
    return _mean_gap(meanings, messages.T)


def bosdis(meanings: ArrayLike, messages: ArrayLike, *, end_symbol: bool = False) -> float:
    """`posdis`, with how often a message has each symbol in place of what is at each position.

    For meanings[N, A] and messages[N, L]. Chaabouni et al., "Compositionality and Generalization in
    Emergent Languages", 2020.
    """
    meanings, messages = _coded(meanings, messages, end_symbol)
    symbols = np.unique(messages[messages > 0])
    return _mean_gap(meanings, ((messages == symbol).sum(axis=1) for symbol in symbols))


class NMI(float):
    """A normalised mutual information, with what chance alone would give.

    Attributes:
        null: Its mean when the symbols are shuffled against the labels.
        p_value: (1 + the shuffles that reach it) / (1 + all shuffles).
    """

    null: float
    p_value: float

    def __repr__(self) -> str:
        return f"{float(self):.4f} (null {self.null:.4f}, p = {self.p_value:.3g})"

    def __str__(self) -> str:
        return repr(float(self))


def nmi(labels: ArrayLike, symbols: ArrayLike, *, permutations: int = 999) -> NMI:
    """2 I(label; symbol) / (H(label) + H(symbol)), for labels[N] and symbols[N] or messages[N, L].

    With many symbols, chance alone gives a high value, so read it beside its `null`. It is NaN if
    both are constant. Dessì, Kharitonov and Baroni, "Interpretable agent communication from
    scratch", 2021.

    >>> nmi(["cat", "cat", "dog", "dog"], [1, 2, 3, 4])
    0.6667 (null 0.6667, p = 1)
    """
    require_count("permutations", permutations)
    labels, symbols = (_row_codes(part) for part in _coded(labels, symbols, False))
    both, generator = _entropy(labels) + _entropy(symbols), np.random.default_rng(0)
    cells = labels * (symbols.max() + 1)
    joints = [_entropy(cells + symbols)]
    joints += [_entropy(cells + generator.permutation(symbols)) for _ in range(permutations)]
    values = np.clip(2 - 2 * np.array(joints) / (both or math.nan), 0, 1)
    result = NMI(values[0])
    result.null = float(values[1:].mean())
    result.p_value = float(np.mean(values >= values[0] - 1e-12)) if both else math.nan
    return result


def symbols_used(messages: ArrayLike, *, end_symbol: bool = False) -> int:
    """How many different symbols messages[N, L] hold, without the end symbol."""
    _, messages = _coded(messages, messages, end_symbol)
    return len(np.unique(messages[messages > 0]))


def vocabulary_overlap(messages: ArrayLike, *, end_symbol: bool = False) -> float:
    """Of the symbols that either of two speakers uses, the share that both do.

    It is the mean over the pairs of speakers in messages[speakers, N, L], and NaN for one speaker.
    """
    used = [set(own[own > 0].tolist()) for own in _by_speaker(messages, end_symbol)]
    return _over_pairs(
        len(a & b) / len(a | b) if a | b else 1 for a, b in itertools.combinations(used, 2)
    )


def speaker_agreement(messages: ArrayLike, *, end_symbol: bool = False) -> float:
    """The share of objects for which two speakers send the same message.

    It is the mean over the pairs of speakers in messages[speakers, N, L], and NaN for one speaker.
    """
    spoken = [*_by_speaker(messages, end_symbol)]
    return _over_pairs((a == b).all(axis=1).mean() for a, b in itertools.combinations(spoken, 2))


def accuracy_ceiling(objects: int, messages: int, distractors: int) -> float:
    """The best accuracy of any agents that have so many different messages for N objects.

    If message s stands for n_s objects, it is sum_s (1 - C(N - n_s, K + 1) / C(N, K + 1)) / (K + 1)
    for K distractors, and equal n_s are best.

    >>> round(accuracy_ceiling(64, 25, 4), 4)
    0.9481
    """
    require_count("messages", messages)
    require_count("distractors", distractors)
    require_count("objects", objects, minimum=distractors + 1)
    messages, shown = min(messages, objects), distractors + 1
    size, larger = divmod(objects, messages)
    rounds = math.comb(objects, shown)
    absent = larger * math.comb(max(objects - size - 1, 0), shown)
    absent += (messages - larger) * math.comb(objects - size, shown)
    return (messages * rounds - absent) / (shown * rounds)


def _coded(
    meanings: ArrayLike, messages: ArrayLike, end_symbol: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Both as small whole numbers from 1. A message has 0 from its end on."""
    tables = [np.asarray(part) for part in (meanings, messages)]
    if any(t.ndim not in (1, 2) or not t.size for t in tables) or len(tables[0]) != len(tables[1]):
        shapes = " and ".join(str(list(table.shape)) for table in tables)
        raise InputError(
            f"Expected a row for each object in both arrays, not shapes {shapes}. Take the argmax "
            "of one-hot messages."
        )
    if any(table.dtype.kind == "f" and np.isnan(table).any() for table in tables):
        raise InputError("The meanings, labels or messages hold NaN.")
    tables = [table.reshape(len(table), -1) for table in tables]
    codes = [np.unique(table, return_inverse=True)[1].reshape(table.shape) + 1 for table in tables]
    if end_symbol:
        codes[1] *= np.cumprod(tables[1] != 0, axis=1)
    return tuple(part.astype(np.min_scalar_type(part.max())) for part in codes)  # type: ignore[return-value]


def _row_codes(table: np.ndarray) -> np.ndarray:
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


def _entropy(codes: np.ndarray) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(-shares @ np.log(shares))


def _mean_gap(meanings: np.ndarray, variables: Iterable[np.ndarray]) -> float:
    attributes = [(column, _entropy(column)) for column in meanings.T.astype(np.int64)]
    gaps = []
    for variable in variables if len(attributes) > 1 else ():
        if own := _entropy(variable):
            size = int(variable.max()) + 1
            shared = sorted(own + h - _entropy(size * a + variable) for a, h in attributes)
            gaps.append((shared[-1] - shared[-2]) / own)
    return float(np.mean(gaps)) if gaps else math.nan


def _by_speaker(messages: ArrayLike, end_symbol: bool) -> np.ndarray:
    given = np.asarray(messages)
    if given.ndim not in (2, 3) or not given.size:
        raise InputError(f"Expected messages [speakers, objects, length], not {list(given.shape)}.")
    flat = given.reshape(given.shape[0] * given.shape[1], -1)
    return _coded(flat, flat, end_symbol)[1].reshape(*given.shape[:2], -1)


def _over_pairs(values: Iterable[float]) -> float:
    return float(np.mean(listed)) if (listed := [*values]) else math.nan
