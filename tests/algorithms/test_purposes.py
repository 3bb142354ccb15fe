"""Each method does what it is for, on a made-up task where ERM fails.

The settings are the defaults, unless a case names others that suit so small a task.
"""

import flax.linen as nn
import numpy as np
import pytest
import shifts
from scipy import special, stats
from shifts import outcome

from ood_jax.data.splits import TEST, TRAIN

pytestmark = [pytest.mark.slow, pytest.mark.trains]

LINEAR = {"model": "linear"}
CHECKED = {"eval_every": 100}


def cases(task, least, *methods, **fields):
    """`least` is the accuracy to reach. A method is its name, and perhaps its hyperparameters."""
    return [
        pytest.param(task, least, *[*method.split(), None][:2], fields, id=method.split()[0])
        for method in methods
    ]


@pytest.mark.parametrize(
    ("task", "least", "algorithm", "settings", "fields"),
    [
        *cases(shifts.shortcut, 0.7, "xrm", "cnc", "lff q=0.3"),
        *cases(shifts.shortcut, 0.5, "eiil", "afr afr_gamma=5,head_lr=0.05"),
        *cases(shifts.labelled_shortcut, 0.75, "subgroup_dro", "resample", "reweight", "cb_loss"),
        *cases(shifts.labelled_shortcut, 0.7, "crt", "reweight_crt", "lisa", "cad cad_weight=1"),
        *cases(shifts.labelled_shortcut, 0.55, "sqrt_reweight", "cond_cad cad_weight=1"),
        *cases(shifts.labelled_shortcut, 0.5, "adrmx adrmx_weight=30"),
        *cases(shifts.labelled_shortcut, 0.65, "causirl_coral causirl_weight=1000", batch_size=256),
        *cases(shifts.rare_class, 0.75, "bsoftmax", "self"),
        *cases(shifts.few_examples, 0.75, "ldam"),
        *cases(shifts.varying_shortcut, 0.65, "rdm", "cdann dann_weight=10"),
        *cases(shifts.varying_shortcut, 0.65, "transfer"),
        *cases(shifts.unreliable_shortcut, 0.7, "trm"),
        *cases(shifts.offsets, 0.95, "arm", "mtl"),
        *cases(shifts.styles, 0.5, "sagnet lr=0.01", **LINEAR),
        *cases(shifts.lost_clue, 0.6, "rsc row_share=1,feature_share=0.5"),
        *cases(shifts.moved_nuisance, 0.9, "coral_uda", "dann_uda gradient_penalty=1"),
        *cases(shifts.new_clusters, 0.95, "pseudo_label"),
        *cases(shifts.noisy_labels, 0.7, "swad lr=0.03", "erm_pp lr=0.03", **CHECKED),
        *cases(shifts.noisy_labels, 0.7, "diwa lr=0.03", draws=8, **CHECKED),
        *cases(shifts.noisy_labels, 0.75, "erm lr=0.03,hidden=32", model="tabm"),
    ],
)
def test_the_worst_test_is_well_above_erms(task, least, algorithm, settings, fields):
    rate = next((one for one in (settings or "").split(",") if one.startswith("lr=")), None)
    plain = "erm_pooled" if task is shifts.labelled_shortcut else "erm"
    erm = outcome(task, plain, rate, **(LINEAR if fields == LINEAR else {}))
    assert outcome(task, algorithm, settings, **fields).score >= least > erm.score + 0.05


@pytest.mark.parametrize("fields", [{"average": "sma"}, {"combine": "ensemble", "draws": 8}])
def test_a_mean_beats_the_last_weights_of_one_run(fields):
    plain = outcome(shifts.noisy_labels, "erm", "lr=0.03")
    assert outcome(shifts.noisy_labels, "erm", "lr=0.03", **fields).score > plain.score + 0.03


def test_a_head_that_is_trained_again_without_balance_gains_nothing():
    names = "erm_pooled", "vanilla_crt"
    plain, control = (outcome(shifts.labelled_shortcut, name, None).score for name in names)
    assert control == pytest.approx(plain, abs=0.05)


@pytest.mark.parametrize(("name", "settings"), [("icp", None), ("anchor", "anchor_gamma=100")])
def test_a_regression_ignores_the_effect_whose_offset_moves(name, settings):
    # The cause alone leaves an error of 1.
    assert (
        outcome(shifts.effect, name, settings).score < 1.2 < outcome(shifts.effect, "erm").score / 5
    )


# The next four beat ERM's accuracy on none of these tasks, so each is held to its own aim.


def test_focal_loss_keeps_the_rare_class_from_being_swamped():
    def loss(*method):
        forward, y, _ = outcome(shifts.rare_class, *method).forward(TEST)
        return -special.log_softmax(forward.outputs, axis=1)[np.arange(len(y)), y].mean()

    assert loss("focal", "focal_gamma=2") < 0.7 * loss("erm", None)


def test_selfreg_draws_the_outputs_of_a_class_together():
    def spread(name):
        forward, y, _ = outcome(shifts.shortcut, name, None).forward(TRAIN)
        margins = np.diff(forward.outputs)[:, 0]
        assert np.mean((margins > 0) == y) > 0.94
        return margins[y == 1].std()

    assert spread("selfreg") < 0.7 * spread("erm")


def test_urm_spreads_the_features_evenly():
    def distance(*method):
        features = np.tanh(outcome(shifts.shortcut, *method).forward(TRAIN)[0].features)
        return np.mean([stats.kstest(one, "uniform").statistic for one in features.T])

    assert distance("urm", "urm_weight=1") < 0.7 * distance("erm", None)


def test_causirl_by_mmd_draws_the_environments_features_together():
    def gap(*method):
        forward, _, env = outcome(shifts.labelled_shortcut, *method).forward(TRAIN)
        first, second = (np.asarray(forward.features)[env == one] for one in (0, 1))
        return np.linalg.norm(first.mean(axis=0) - second.mean(axis=0))

    assert gap("causirl_mmd", None) < 0.5 * gap("erm_pooled", None)


class Pretrained(nn.Module):
    """A layer whose first weights keep the cause and drop the shortcut, under a random head."""

    outputs: int

    @nn.compact
    def __call__(self, x):
        kept = np.outer([1, 0, 0, 0], [1, -1]).astype(np.float32)
        features = nn.Dense(2, kernel_init=lambda *_: kept)(x)
        return nn.Dense(self.outputs)(features)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lp_ft", "probe=0.9,probe_lr=0.01"),
        ("wise_ft", "probe_lr=0.03"),
        ("miro", "miro_weight=10"),
    ],
)
def test_what_a_pretrained_model_knows_survives_fine_tuning(name, settings):
    plain = outcome(shifts.shortcut, "erm", None, model=Pretrained)
    assert outcome(shifts.shortcut, name, settings, model=Pretrained).score > plain.score + 0.1
