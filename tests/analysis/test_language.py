import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist

from ood_jax import analysis
from ood_jax.analysis.meanings import is_quantity
from ood_jax.errors import InputError

CUBE = np.indices((4, 4, 4)).reshape(3, -1).T
SQUARE = np.indices((4, 4)).reshape(2, -1).T
# The language of Chaabouni et al., 2020, appendix 8.2.
BAG = [[0, 0, 4 + b] for b in range(4)] + [[a, 4 + b, a] for a in (1, 2) for b in range(4)]
BAG += [[3, 4, 3], [3, 3, 5], [3, 3, 6], [3, 3, 7]]


@pytest.mark.parametrize(
    ("meanings", "messages", "expected"),
    [
        (CUBE, 1 + 4 * np.arange(3) + CUBE, (1, 1, 1)),
        (CUBE, 1 + CUBE, (0.937275, 1, 0)),
        (SQUARE, BAG, (0.745356, 0.429163, 1)),
    ],
)
def test_known_languages(meanings, messages, expected):
    found = [f(meanings, messages) for f in (analysis.topsim, analysis.posdis, analysis.bosdis)]
    assert found == pytest.approx(expected, abs=1e-6)


def edits(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_topsim_is_scipys_spearman_of_plain_distances(seed, length, end_symbol):
    rng = np.random.default_rng(seed)
    meanings, messages = rng.integers(0, 3, (16, 3)), rng.integers(0, 4, (16, length))
    said = [m[: [*m, 0].index(0)] if end_symbol else m for m in messages.tolist()]
    pairs = [*itertools.combinations(range(16), 2)]
    expected = stats.spearmanr(
        [(meanings[i] != meanings[j]).sum() for i, j in pairs],
        [edits(said[i], said[j]) for i, j in pairs],
    ).statistic
    assert analysis.topsim(meanings, messages, end_symbol=end_symbol) == pytest.approx(expected)


def test_topsim_counts_every_pair_across_blocks_and_says_when_it_samples():
    meanings = np.random.default_rng(0).integers(0, 3, (1100, 300))
    messages = meanings[:, :1]
    one, other = np.triu_indices(len(meanings), 1)
    distances = 300 - sum((meanings == v).astype(float) @ (meanings == v).T for v in range(3))
    expected = stats.spearmanr(distances[one, other], messages[one, 0] != messages[other, 0])
    assert analysis.topsim(meanings, messages) == pytest.approx(expected.statistic)
    with pytest.warns(UserWarning, match="sampled 500 of 1,100 objects"):
        sampled = analysis.topsim(meanings, messages, max_objects=500)
    assert sampled == pytest.approx(expected.statistic, abs=0.02)


def spearman(distances, messages, end_symbol=False):
    said = [m[: [*m, 0].index(0)] if end_symbol else m for m in messages.tolist()]
    pairs = itertools.combinations(said, 2)
    return pytest.approx(stats.spearmanr(distances, [edits(*pair) for pair in pairs]).statistic)


def measured(count=30):
    """Two quantities, and messages that name each one's quarter."""
    meanings = np.random.default_rng(0).random((count, 2))
    return meanings, (4 * meanings).astype(int)


@pytest.mark.parametrize("end_symbol", [False, True])
@pytest.mark.parametrize(
    "distance",
    [None, "euclidean", "seuclidean", "cityblock", "cosine", lambda a, b: max(abs(a - b))],
)
def test_topsim_of_quantities_is_scipys_and_euclidean_by_default(distance, end_symbol):
    meanings, messages = measured()
    found = analysis.topsim(meanings, messages, distance=distance, end_symbol=end_symbol)
    assert found == spearman(pdist(meanings, distance or "euclidean"), messages, end_symbol)


def test_topsim_of_quantities_has_every_pair_across_blocks_or_a_sample():
    meanings, messages = measured(600)
    expected = stats.spearmanr(pdist(meanings), pdist(messages[:, :1], "hamming")).statistic
    assert analysis.topsim(meanings, messages[:, 0]) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="sampled 300 of 600"):
        sampled = analysis.topsim(meanings, messages[:, 0], max_objects=300)
    assert sampled == pytest.approx(expected, abs=0.03)


def test_a_mixture_takes_gowers_distance_however_it_is_stored():
    meanings, messages = measured()
    size, colour = 100 * meanings[:, 0], messages[:, 1]
    gower = pdist(size[:, None] / np.ptp(size)) + pdist(colour[:, None], "hamming")
    frame = pd.DataFrame({"size": size, "colour": np.array([*"rgby"])[colour], "same": 0.5})
    for table in (np.c_[size, colour], frame, frame.to_numpy().tolist()):
        assert analysis.topsim(table, messages) == spearman(gower, messages)
        assert math.isnan(analysis.posdis(table, messages))
    with pytest.raises(InputError, match="euclidean needs numbers"):
        analysis.topsim(frame, messages, distance="euclidean")
    with pytest.raises(InputError, match="Did you mean 'euclidean'"):
        analysis.topsim(meanings, messages, distance="euclid")


def test_few_whole_numbers_are_categories_and_a_guess_about_many_is_never_silent():
    assert analysis.topsim(CUBE.astype(float), CUBE) == analysis.topsim(CUBE, CUBE)
    assert analysis.topsim(CUBE, CUBE, quantities=True) == spearman(pdist(CUBE), CUBE)
    meanings, messages = measured()
    grams = (1000 * meanings).astype(int)
    with pytest.warns(UserWarning, match="attribute 0 as a quantity"):
        assert analysis.topsim(grams, messages) == spearman(pdist(grams), messages)
    codes = np.indices((30, 2)).reshape(2, -1).T
    with pytest.warns(UserWarning, match="attribute 0 as categories"):
        assert analysis.posdis(codes, codes) == pytest.approx(1)
    assert analysis.posdis(codes, codes, quantities=False) == pytest.approx(1)


def test_measures_of_categories_have_no_value_for_anything_else():
    meanings, messages = measured()
    for measure in (analysis.posdis, analysis.bosdis):
        assert math.isnan(measure(meanings, messages))
        assert math.isnan(measure(meanings.round(1), messages))
        assert math.isnan(measure(np.c_[range(64), CUBE], CUBE, quantities=False))
        assert math.isnan(measure(CUBE * [1, 0, 0], CUBE))
    for labels in (meanings[:, 0].round(1), range(30), [7] * 30):
        assert math.isnan(analysis.nmi(labels, messages))
    with pytest.raises(InputError, match="argmax of soft messages"):
        analysis.symbols_used(meanings)
    with pytest.raises(InputError, match="hold NaN"):
        analysis.topsim(np.where(meanings > 0.9, np.nan, meanings), messages)


def test_what_has_no_value_is_nan_and_what_has_no_meaning_is_refused():
    silent = np.zeros((64, 2), int)
    assert all(
        math.isnan(f(CUBE, silent)) for f in (analysis.topsim, analysis.posdis, analysis.bosdis)
    )
    assert math.isnan(analysis.posdis(CUBE[:, :1], CUBE))
    assert math.isnan(analysis.nmi([1, 1], [2, 2]))
    assert math.isnan(analysis.speaker_agreement(CUBE[None]))
    with pytest.raises(InputError, match="argmax of one-hot"):
        analysis.topsim(CUBE, np.eye(4)[CUBE])
    with pytest.raises(InputError, match="a row for each object"):
        analysis.nmi([1, 2, 3], [1, 2])


def test_nmi_by_hand_with_its_null_and_p_value():
    labels, symbols = list("aaabbb"), [0, 0, 1, 1, 2, 2]
    found = analysis.nmi(labels, symbols, permutations=4000)
    assert found == pytest.approx(2 * (2 / 3) * math.log(2) / math.log(6))
    # Of the 20 ways to deal the labels, 8 split every symbol and give 0; the others tie.
    assert found.p_value == pytest.approx(0.6, abs=0.03)
    assert found.null == pytest.approx(0.6 * found, abs=0.02)
    assert "null" in repr(pickle.loads(pickle.dumps(found)))
    assert analysis.nmi(CUBE[:, 0], CUBE[:, :2]).p_value == 0.001


def test_a_random_protocol_has_the_nmi_that_the_thesis_reports():
    rng = np.random.default_rng(0)
    found = analysis.nmi(np.arange(50_000) % 1000, rng.integers(0, 2048, 50_000), permutations=19)
    assert (found, found.null) == pytest.approx((0.511, 0.511), abs=0.001)


def test_symbols_overlap_and_agreement():
    speakers = np.array([[[1, 2], [3, 0]], [[1, 2], [0, 4]], [[2, 1], [0, 3]]])
    assert analysis.symbols_used(speakers[1]) == 4
    assert analysis.symbols_used(speakers[1], end_symbol=True) == 2
    assert analysis.vocabulary_overlap(speakers) == pytest.approx((3 / 5 + 1 + 3 / 5) / 3)
    assert analysis.speaker_agreement(speakers) == pytest.approx(1 / 6)
    assert analysis.speaker_agreement(speakers, end_symbol=True) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("messages", "distractors", "percent"),
    [(5, 2, 82.34), (10, 4, 83.95), (25, 4, 94.81), (13, 9, 75.25), (50, 9, 96.87), (99, 63, 100)],
)
def test_the_ceiling_for_64_objects(messages, distractors, percent):
    assert 100 * analysis.accuracy_ceiling(64, messages, distractors) == pytest.approx(
        percent, abs=0.005
    )


def test_no_assignment_of_messages_beats_the_ceiling():
    def accuracy(said):
        return np.mean([len({said[i] for i in r}) / 3 for r in itertools.combinations(range(7), 3)])

    best = max(map(accuracy, itertools.combinations_with_replacement(range(3), 7)))
    assert analysis.accuracy_ceiling(7, 3, 2) == pytest.approx(best)


@pytest.mark.parametrize("values", [range(17, 91), range(1, 100), [0, *range(2, 100)]])
def test_ages_and_hours_are_quantities_however_well_they_fill_their_range(values):
    assert is_quantity(np.repeat(np.array(values, float), 5))
