"""Labels outside the classes are refused where they are concrete, and give NaN where traced."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import quick_jit

from ood_jax import algorithms as alg
from ood_jax import data, nets, ops
from ood_jax.errors import InputError
from ood_jax.studies.vision.experiment import VisionExperiment

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)
Y = np.array([[0, 1, 1, 0], [1, 0, 0, 1]])
WRONG = {"signs": 2 * Y - 1, "from_one": Y + 1}
MODELS = {"softmax": nn.Dense(2), "logistic": alg.LinearModel()}


@pytest.mark.parametrize("y", WRONG.values(), ids=WRONG)
@pytest.mark.parametrize("loss", MODELS)
@pytest.mark.parametrize("kind", [alg.ERM, alg.Fish, alg.ANDMask, alg.CLRG, alg.WhitenedERM])
def test_a_learner_refuses_them_in_init_and_step(kind, loss, y):
    learner, batch = kind(MODELS[loss], loss), data.Batch(X, y)
    with pytest.raises(InputError, match="labels must be"):
        jax.eval_shape(lambda: learner.init(KEY, batch))
    with pytest.raises(InputError, match="labels must be"):
        jax.eval_shape(lambda: learner.step(KEY, learner.init(KEY, data.Batch(X, Y)), batch))


def test_so_do_prepare_and_finish():
    with pytest.raises(InputError, match="include -1"):
        alg.ERM(alg.LinearModel(), "logistic").prepare(data.Batch(X, 2 * Y - 1))
    dfr = alg.DFR(nn.Dense(2), "softmax")
    with pytest.raises(InputError, match=r"from 0 to 1.*include 2"):
        jax.eval_shape(lambda: dfr.finish(dfr.init(KEY, data.Batch(X, Y)), data.Batch(X, Y + 1)))


@pytest.mark.slow
def test_fractions_are_probabilities_for_the_logistic_loss_only():
    alg.ERM(alg.LinearModel(), "logistic").init(KEY, data.Batch(X, Y / 2))
    with pytest.raises(InputError, match="integer labels"):
        alg.ERM(nn.Dense(2), "softmax").init(KEY, data.Batch(X, Y / 2))


@pytest.mark.parametrize(
    ("loss", "is_prepared"), [("softmax", False), ("logistic", False), ("logistic", True)]
)
def test_traced_labels_give_nan_unless_they_are_padding(loss, is_prepared):
    learner = alg.ERM(MODELS[loss], loss)

    @quick_jit
    def step(batch):
        state = learner.init(KEY, batch)
        state, metrics = learner.step(KEY, state, learner.prepare(batch) if is_prepared else batch)
        return metrics["objective"], learner.predict(state, X[0]).sum()

    for y in WRONG.values():
        assert np.isnan(step(data.Batch(X, y, np.ones(Y.shape, bool)))).all()
        padded = data.Batch(X, y, y == 1)
        assert np.isfinite(step(padded)).all()
        learner.init(KEY, padded)


@pytest.mark.slow
def test_a_narrow_type_of_label_may_have_many_classes():
    outputs, y = np.zeros((1, 1, 300), np.float32), np.array([[255]], np.uint8)
    loss = optax.softmax_cross_entropy_with_integer_labels
    assert ops.irm_penalty(loss, outputs, y) == 0


@pytest.mark.parametrize(
    ("loss", "outputs", "y"),
    [
        (optax.softmax_cross_entropy_with_integer_labels, X, 2 * Y - 1),
        (optax.softmax_cross_entropy_with_integer_labels, X, Y + 1),
        (optax.sigmoid_binary_cross_entropy, X[..., 0], 2 * Y - 1),
        (optax.losses.hinge_loss, X[..., 0], Y),
    ],
)
def test_penalties_know_the_labels_of_optaxs_losses(loss, outputs, y):
    for penalty in (ops.irm_penalty, ops.split_irm_penalty):
        with pytest.raises(InputError, match="labels must be"):
            jax.eval_shape(lambda f, penalty=penalty: penalty(loss, f, y), outputs)
    with pytest.raises(InputError, match="labels must be"):
        jax.eval_shape(lambda f: ops.head_gradient_variances(loss, X, f, y), outputs)
    assert np.isnan(quick_jit(ops.irm_penalty, static_argnums=0)(loss, outputs, y))


def test_other_functions_of_labels():
    with pytest.raises(InputError, match="include -1"):
        ops.expected_accuracy(jnp.eye(3), jnp.array([0, 1, -1]), 1)
    for y in (Y / 2, Y + 2):
        with pytest.raises(InputError, match="class 1"):
            ops.isr_mean_basis(X, y, 1)


@pytest.mark.parametrize("y", [*WRONG.values(), Y / 2])
def test_a_dataset_holds_positions_among_its_classes(y):
    with pytest.raises(InputError, match="y must hold positions among its 2 names"):
        data.Dataset(X.reshape(8, 2), y.ravel(), np.zeros(8, int), ("all",), ("a", "b"))


def test_an_image_task_is_checked_too():
    model = nets.ImageClassifier(nets.Stages([]), 2, hidden=())
    images, rows = np.zeros((8, 2, 2, 1), np.uint8), np.arange(8)
    task = data.ImageTask(images, None, Y.reshape(8, 1) + 1, rows, rows, rows, {}, {})
    with pytest.raises(InputError, match="include 2"):
        jax.eval_shape(lambda: VisionExperiment(model).init(KEY, task))
