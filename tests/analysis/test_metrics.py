"""The metrics against scikit-learn, plain loops and a plain jackknife."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax.analysis import METRICS, own_metric
from ood_jax.analysis.metrics import Predictions
from ood_jax.errors import InputError

OF_CLASSES = [name for name, metric in METRICS.items() if metric.task == "classification"]


def made_up(seed, rows, classes, levels=None):
    """Predictions with some skill. Few `levels` make ties, and 0 classes a regression."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(-1, 3, rows)
    if not classes:
        y = 1000 + rng.normal(size=rows)
        return Predictions.of(y, y + rng.normal(size=rows), groups)
    y = rng.choice(classes, rows, p=rng.dirichlet(np.full(classes, 3)))
    logits = rng.normal(size=(rows, classes)) + np.eye(classes)[y]
    weights = np.exp(np.round(logits * levels) / levels if levels else logits)
    return Predictions.of(y, weights / weights.sum(axis=1, keepdims=True), groups)


def widest(rate, p):
    """The largest range over groups of rate(is the class, is given the class)."""
    ranges = []
    for k in range(p.classes):
        inside = [p.groups == group for group in range(3)]
        rates = [rate(p.y[rows] == k, p.answers[rows] == k) for rows in inside]
        rates = [chosen.mean() for chosen in rates if len(chosen)]
        ranges += [max(rates) - min(rates)] if len(rates) > 1 else []
    return max(ranges, default=np.nan)


def expected(name, p):
    from sklearn import metrics

    y, values, labels = p.y, p.values, np.arange(p.classes)
    if not len(y) or (name in ("auroc", "auprc", "r2") and len(set(y)) < 2):
        return np.nan
    if name in ("auroc", "auprc"):
        area = metrics.roc_auc_score if name == "auroc" else metrics.average_precision_score
        return np.mean([area(y == k, values[:, k]) for k in ([1] if p.classes == 2 else set(y))])
    if name == "ece":
        top, right = values.max(axis=1), values.argmax(axis=1) == y
        bins = [(top * 15 > low) & (top * 15 <= low + 1) for low in range(15)]
        return sum(b.mean() * abs(right[b].mean() - top[b].mean()) for b in bins if b.any())
    return {
        "accuracy": lambda: metrics.accuracy_score(y, values.argmax(axis=1)),
        "f1": lambda: metrics.f1_score(y, values.argmax(axis=1), average="macro"),
        "log_loss": lambda: metrics.log_loss(y, values, labels=labels),
        "brier": lambda: metrics.brier_score_loss(y, values, labels=labels),
        "demographic_parity_gap": lambda: widest(lambda actual, said: said, p),
        "equalised_odds_gap": lambda: np.fmax(
            widest(lambda actual, said: said[actual], p),
            widest(lambda actual, said: said[~actual], p),
        ),
        "mse": lambda: metrics.mean_squared_error(y, values),
        "mae": lambda: metrics.mean_absolute_error(y, values),
        "r2": lambda: metrics.r2_score(y, values),
    }[name]()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::sklearn")
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    rows=st.integers(1, 80),
    classes=st.sampled_from([2, 3, 5, 0]),
    levels=st.sampled_from([1, None]),
)
def test_every_metric_is_scikit_learns_in_every_cell(seed, rows, classes, levels):
    p = made_up(seed, rows, classes, levels)
    cell = np.arange(rows) % 2
    # Cell 1 lacks class 0, cell 2 has no other, and cell 3 has no row.
    cell[(cell == 1) & (p.y == 0)] = 2
    for name, metric in METRICS.items():
        if (name in OF_CLASSES) == bool(classes):
            wanted = [expected(name, p.take(cell == one)) for one in range(4)]
            assert_allclose(metric.by_cell(p, cell, 4), wanted, atol=1e-9, err_msg=name)


@pytest.mark.slow
def test_several_classes_get_scikit_learns_macro_areas():
    from sklearn.metrics import average_precision_score, roc_auc_score

    y, values, _ = vars(made_up(0, 300, 4, levels=1)).values()
    assert_allclose(METRICS["auroc"](y, values), roc_auc_score(y, values, multi_class="ovr"))
    assert_allclose(METRICS["auprc"](y, values), average_precision_score(y, values))


def test_equal_targets_have_no_r2():
    assert np.isnan(METRICS["r2"]([0.1] * 7, np.arange(7)))


def test_a_model_that_overflows_does_badly_and_is_not_undefined():
    y, values = [0, 1], [[np.nan, np.nan], [0.0, 1.0]]
    assert [METRICS[name](y, values) for name in ("accuracy", "brier")] == [0.5, 0.5]
    assert METRICS["log_loss"](y, values) > 18
    assert METRICS["mae"]([0.0, 1.0], [np.nan, 1.0]) > 1e38


@pytest.mark.parametrize(
    ("name", "y", "values"),
    [("auroc", [0, 1], [0.2, 0.8]), ("f1", [0, 2], np.eye(2)), ("mae", [0, 1], [0.0])],
)
def test_arrays_of_another_kind_are_refused(name, y, values):
    with pytest.raises(ValueError, match=r"needs|Expected"):
        METRICS[name](y, values)


@pytest.mark.parametrize("name", METRICS)
def test_shifts_are_those_of_leaving_each_block_out(name):
    metric, rows = METRICS[name], 7 * np.arange(400)
    p, cell = made_up(1, 400, 3 * (name in OF_CLASSES), levels=4), np.arange(400) % 2
    blocks, whole = metric.blocks_of(rows), metric.by_cell(p, cell, 2)
    plain = np.array(
        [metric.by_cell(p.take(blocks != b), cell[blocks != b], 2) - whole for b in range(40)]
    )
    # The areas' are to first order.
    tolerance = 0.1 * abs(plain).max() if name in ("auroc", "auprc") else 1e-10
    assert_allclose(metric.shifts(p, cell, 2, rows)[:, :40], plain.T, atol=tolerance)


def hits(y_true, y_pred):
    return np.mean(y_true == y_pred)


def test_an_own_function_gets_what_its_arguments_name():
    def mean_probability(y_true, y_prob):
        return y_prob.mean(axis=0).ravel()[-1]

    def largest_group(y_true, y_pred, *, sensitive_features):
        return np.bincount(sensitive_features).max()

    for p in made_up(0, 50, 2), made_up(0, 50, 3):
        arrays = p.y, p.values, p.groups
        assert own_metric(hits)(*arrays) == METRICS["accuracy"](*arrays)
        assert_allclose(own_metric(mean_probability)(*arrays), p.values[:, -1].mean())
        assert own_metric(largest_group)(*arrays) == np.bincount(p.groups + 1)[1:].max()
    assert own_metric(functools.partial(hits)).name == "hits"


def test_an_own_function_is_undefined_where_it_lacks_a_class():
    def strict(y_true, y_pred):
        if len(set(y_true)) < 2:
            raise ValueError("One class.")
        return 1

    p = made_up(0, 30, 2)
    cell = np.where(np.arange(30) < 20, 0, 1 + p.y)
    assert_allclose(own_metric(strict).by_cell(p, cell, 4), [1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("rows", [300, 40_000])
def test_an_own_function_has_the_standard_error_of_a_mean(rows):
    p = made_up(2, rows, 2)
    shifts = own_metric(hits).shifts(p, np.zeros(rows, int), 1, np.arange(rows))
    assert_allclose(np.sqrt((shifts**2).sum()), p.is_right.std() / np.sqrt(rows), rtol=0.3)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda y, p: 0, {}, "cannot be called '<lambda>'"),
        (lambda y, p: 0, {"name": "m"}, "does not say what it reads"),
        (lambda y, y_pred: y_pred, {"name": "m"}, "must give one number"),
        (lambda y, y_pred: None, {"name": "m"}, "must give one number"),
        (lambda y, y_pred: y.nothing, {"name": "m"}, "failed on 2 rows: AttributeError"),
        (hits, {"higher_is_better": "yes"}, "True or False"),
        (hits, {"reads": "logits"}, "reads must be"),
        (3, {}, "must be a function"),
    ],
)
def test_an_own_function_that_cannot_serve_is_refused(function, options, message):
    with pytest.raises(InputError, match=message):
        own_metric(function, **options)([0, 1], np.eye(2))
