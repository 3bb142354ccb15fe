"""The estimators of shift, on made-up shifts whose answers are known."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from ood_jax import analysis, ops
from ood_jax.analysis.shifts.rows import folds_of
from ood_jax.errors import InputError

slow = pytest.mark.slow


def sides(rng, source, target, move=0.0):
    """Normal inputs, of which the target's first is moved."""
    is_target = np.arange(source + target) >= source
    x = rng.normal(size=(source + target, 3))
    x[is_target, 0] += move
    return x, is_target


def risk(x0):
    return 0.05 + 0.5 * special.expit(3 * x0 - 2)


def harm(x0):
    """What a change of rule adds to the risk, where the second input is positive."""
    return 0.4 * special.expit(2 * x0)


def errors(rng, x, is_target, turned):
    return rng.random(len(x)) < risk(x[:, 0]) + turned * is_target * (x[:, 1] > 0) * harm(x[:, 0])


def exact(move, turned):
    """The change, its two parts and the overlap, by quadrature."""
    p, q = stats.norm().pdf, stats.norm(move).pdf

    def total(function):
        return integrate.quad(function, -10, 12)[0]

    overlap = total(lambda x: 2 * p(x) * q(x) / (p(x) + q(x)))
    concept = turned * total(lambda x: harm(x) * p(x) * q(x) / (p(x) + q(x))) / overlap
    change = total(lambda x: q(x) * (risk(x) + turned * harm(x) / 2) - p(x) * risk(x))
    return change, change - concept, concept, overlap


@pytest.mark.parametrize(
    ("move", "turned"),
    [(1, 1), *(pytest.param(*one, marks=slow) for one in [(0, 0), (1, 0), (0, 1)])],
)
def test_the_split_is_that_of_the_closed_form(move, turned):
    rng = np.random.default_rng(0)
    x, is_target = sides(rng, 6000, 4000, move)
    found = analysis.disde(x, errors(rng, x, is_target, turned), is_target)
    parts = [one.difference for one in (found.change, found.covariate, found.concept)]
    assert [*parts, found.overlap.mass] == pytest.approx(exact(move, turned), abs=0.025)
    assert parts[1] + parts[2] == pytest.approx(found.target_loss - found.source_loss)


@slow
@pytest.mark.parametrize(("target", "turned"), [(66, 0), (36, 1)])
def test_the_intervals_cover_and_are_not_idly_wide(target, turned):
    truth, runs = np.array(exact(1, turned)[:3]), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x, is_target = sides(rng, 132 - target, target, 1)
        found = analysis.disde(x, errors(rng, x, is_target, turned), is_target, seed=seed)
        runs += [[one[:3] for one in found[2:5]]] * found.overlap.is_enough
    value, low, high = np.moveaxis(runs, -1, 0)
    assert len(runs) > 80
    # 91 of 100 is two standard errors below 95%.
    assert (np.mean((low <= truth) & (truth <= high), axis=0) >= 0.91).all()
    assert ((high - low).mean(axis=0) < 2 * 3.92 * value.std(axis=0)).all()


def test_copies_of_a_row_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    x, is_target = sides(rng, 60, 60)
    losses, units = rng.normal(size=120), np.repeat(np.arange(120), 5)
    once = analysis.disde(x, losses, is_target)
    copied = analysis.disde(x[units], losses[units], is_target[units], units=units)
    assert copied.change[:3] == pytest.approx(once.change[:3])
    assert np.ptp(copied.concept[1:3]) == pytest.approx(np.ptp(once.concept[1:3]), rel=0.25)


def test_without_overlap_there_is_no_split():
    rng = np.random.default_rng(0)
    x, is_target = sides(rng, 300, 300, 10)
    found = analysis.disde(x, errors(rng, x, is_target, 0), is_target)
    assert found.overlap.mass < 0.05
    assert found.change.low > 0.25
    assert np.isnan([*found.covariate[:3], *found.concept[:3]]).all()


def test_a_sample_without_errors_is_not_taken_for_a_perfect_one():
    x, is_target = sides(np.random.default_rng(0), 60, 20)
    assert analysis.disde(x, np.zeros(80), is_target).change.high > 1 - 0.05 ** (1 / 20)


@pytest.mark.parametrize(
    ("losses", "is_target"), [([0, 1], [1, 1]), ([0, 1, 1], [0, 1]), ([0, np.nan], [0, 1])]
)
def test_bad_arrays_are_refused(losses, is_target):
    with pytest.raises(InputError):
        analysis.disde(np.zeros((2, 1)), losses, is_target)


HALVES = ops.Conditions(
    np.repeat(np.arange(3), 2), np.tile([-np.inf, 0], 3), np.tile([0, np.inf], 3)
)


@slow
@pytest.mark.parametrize("where", ["in a slice", "everywhere", "nowhere"])
def test_a_slice_is_confirmed_only_if_the_rule_changed_there_above_all(where):
    rng = np.random.default_rng(0)
    x, is_target = sides(rng, 3000, 3000, 1)
    is_in = {"in a slice": (x[:, 1] > 0) & (x[:, 2] <= 0), "everywhere": 1, "nowhere": 0}[where]
    losses = rng.random(6000) < risk(x[:, 0]) + 0.4 * is_target * is_in
    found = analysis.changed_slices(x, HALVES, analysis.disde(x, losses, is_target).residuals)
    confirmed = [one for one in found if one.confirmed]
    assert [one.pair for one in confirmed] == [(3, 4)] * (where == "in a slice")
    for one in confirmed:
        assert (one.share, one.concept, one.elsewhere) == pytest.approx((0.25, 0.4, 0), abs=0.07)


def test_the_moved_shares_are_those_of_a_plain_count():
    x, is_target = sides(np.random.default_rng(0), 500, 300, 1)
    x[::7] = np.nan
    moved, met = analysis.moved_shares(x, HALVES, is_target), np.asarray(HALVES.met(x))
    assert np.allclose(moved[:2], [met[~is_target].mean(axis=0), met[is_target].mean(axis=0)])
    assert moved.is_clear.tolist() == [True, True, False, False, False, False]


def test_the_shift_within_classes_is_mann_and_whitneys():
    x, is_target = sides(np.random.default_rng(0), 50, 30, 1)
    auc = stats.mannwhitneyu(x[is_target, 0], x[~is_target, 0]).statistic / (50 * 30)
    assert analysis.within_class_shift(x, np.zeros(80), is_target)[0] == pytest.approx(2 * auc - 1)


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(2, 5))
def test_folds_keep_units_whole_and_are_even(units, count):
    units = np.array(units)
    folds = folds_of(units, units % 2, count, np.random.default_rng(0))
    own = [{*folds[units == unit]} for unit in np.unique(units)]
    assert all(len(one) == 1 for one in own)
    assert np.ptp(np.bincount([one.pop() for one in own], minlength=count)) <= 1


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_predictor_finds_an_interaction_and_survives_storing(classes):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=900), rng.integers(0, 3, 900), np.full(900, np.nan)]
    y = ((x[:, 0] > 0) ^ (x[:, 1] == 1)) * max(classes - 1, 1)  # Of four classes, two occur.
    model = analysis.fit_predictor(x[:600], y[:600], classes, categories=(0, 3, 0))
    outputs = model(x[600:])
    assert np.mean((outputs.argmax(axis=1) if classes else outputs.round()) == y[600:]) > 0.95
    x[600:610, 1] = -1
    assert np.allclose(analysis.Predictor.from_arrays(model.to_arrays())(x[600:]), model(x[600:]))


def test_the_learning_curve_ends_at_the_noise_and_scores_no_row_that_trained():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 8))
    y, units = x.sum(axis=1) + rng.normal(size=120), np.repeat(np.arange(120), 2)
    curve = analysis.learning_curve(x[units], y[units], 0, lambda f, y: (f - y) ** 2, units=units)
    assert curve.sizes == [10, 30, 90, 192]
    assert sorted(curve.rows) == [*range(240)]
    assert curve.losses[0].mean() > 2 > 1.5 > curve.losses[-1].mean() > 1  # The noise is 1.


def test_atc_sees_moved_inputs_and_is_blind_to_a_changed_rule():
    rng = np.random.default_rng(0)

    def rows(spread):
        margin = spread * rng.normal(size=20_000)
        p = special.expit(np.c_[-margin, margin])
        return p, (margin + 0.5 * rng.normal(size=20_000) > 0).astype(int)

    (source, y), (target, labels) = rows(3), rows(1)
    estimate = analysis.estimate_accuracy(source, y, target)
    threshold = 3 * stats.norm.ppf((1 + np.arctan(0.5 / 3) / np.pi) / 2)
    assert estimate == pytest.approx(2 * stats.norm.sf(threshold), abs=0.015)
    assert estimate == pytest.approx(np.mean(target.argmax(axis=1) == labels), abs=0.03)
    assert estimate < np.mean(source.argmax(axis=1) == y) - 0.08
    assert analysis.estimate_accuracy(source, y, target[:, ::-1]) == estimate


def test_atc_does_not_trust_a_guess_because_the_source_had_no_error():
    assert analysis.estimate_accuracy([[0.99, 0.01]] * 9, [0] * 9, [[0.5, 0.5], [1, 0]]) == 0.5


@given(st.lists(st.tuples(st.sampled_from([0.5, 0.6, 0.9, 1.0]), st.integers(0, 1)), min_size=1))
def test_atc_gives_the_source_its_own_accuracy_despite_ties(rows):
    first, y = map(np.array, zip(*rows, strict=True))
    p = np.c_[first, 1 - first]
    assert analysis.estimate_accuracy(p, y, p) == pytest.approx(np.mean(y == 0))


@given(st.lists(st.floats(0, 1), max_size=40), st.integers(1, 99))
def test_the_threshold_is_the_stated_order_statistic(scores, percent):
    rank = -(-(len(scores) + 1) * percent // 100)
    assert (
        analysis.conformal_threshold(scores, percent / 100) == [*sorted(scores), np.inf][rank - 1]
    )


def test_conformal_intervals_cover_as_stated():
    """The noise grows with the input, so each kind covers only under its own kind of shift."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(1500):
        x, same, moved = rng.normal([[0], [0], [1]], size=(3, 99))
        scores, of_same, of_moved = (
            abs(np.exp(one) * rng.normal(size=99)) for one in (x, same, moved)
        )
        plain = analysis.conformal_threshold(scores)
        weighted = analysis.conformal_threshold(scores, log_odds=x, new_log_odds=moved)
        high = analysis.group_thresholds(scores, x > 0, 2)[1]
        limits = (
            (of_same, plain),
            (of_moved, plain),
            (of_moved, weighted),
            (of_same[same > 0], high),
        )
        hits.append([np.mean(own <= limit) for own, limit in limits])
    same, unweighted, weighted, by_group = np.mean(hits, axis=0)
    assert same == pytest.approx(0.9, abs=0.004)
    assert unweighted < 0.75
    assert 0.9 <= weighted < 0.94
    assert 0.897 < by_group < 0.92


def test_the_line_is_scipys_and_a_height_is_in_accuracy():
    rng = np.random.default_rng(0)
    source = rng.uniform(0.6, 0.99, 50)
    target = stats.norm.cdf(0.7 * stats.norm.ppf(source) - 0.2 + 0.05 * rng.normal(size=50))
    line, fit = (
        analysis.accuracy_line(source, target),
        stats.linregress(*stats.norm.ppf([source, target])),
    )
    assert line == pytest.approx((fit.slope, fit.intercept, fit.rvalue**2))
    assert line.height(0.5, 0.9) == pytest.approx(0.9 - stats.norm.cdf(fit.intercept))
    assert np.isfinite(analysis.accuracy_line([0, 0.5, 1], [0, 0.4, 1])).all()
    assert np.isnan(analysis.accuracy_line([0.7] * 3, [0.1, 0.2, 0.3])).all()


@slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    # With a sign that agrees with the label in 90% and in 10% of the rows, the second is 0.8.
    # The kernels blur that, by a quarter in the published figure for Colored MNIST.
    [
        ("none", (0, 0)),
        ("label", (0, 0)),
        ("apart", (1, 0)),
        ("half apart", (0.25, 0)),
        ("turned", (0, 0.8)),
    ],
)
def test_diversity_and_correlation_are_those_of_their_definitions(kind, expected):
    rng = np.random.default_rng(0)
    x, is_target = sides(rng, 2000, 2000, 12 * (kind == "apart"))
    y = rng.random(4000) < np.where(is_target & (kind == "label"), 0.85, 0.5)
    agrees = rng.random(4000) < np.where(is_target & (kind == "turned"), 0.1, 0.9)
    x[:, 1] += 8 * (y == agrees)
    x[:, 0] += 12 * (is_target & (kind == "half apart") & (rng.random(4000) < 0.5))
    found = analysis.diversity_and_correlation(x, y, is_target)
    assert found == pytest.approx(expected, abs=0.06, rel=0.25 * (kind == "turned"))


def test_a_probe_does_not_pass_on_the_deprecation_of_its_penalty(monkeypatch):
    from sklearn.linear_model import LogisticRegression

    def fit(self, *given, usual=LogisticRegression.fit):
        warnings.warn("'C' was deprecated in version 1.10.", FutureWarning, 1)
        return usual(self, *given)

    monkeypatch.setattr(LogisticRegression, "fit", fit)
    with warnings.catch_warnings(record=True, action="always") as found:
        analysis.fit_predictor(np.arange(20.0)[:, None], np.arange(20) // 10, 2)
    assert not found
