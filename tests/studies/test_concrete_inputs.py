"""Integer inputs and wrong labels, through a study and a sweep."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from ood_jax import algorithms as alg
from ood_jax import sweep
from ood_jax.data import linear_problem
from ood_jax.errors import InputError
from ood_jax.studies import domains
from ood_jax.studies.linear import LinearExperiment

IDS = np.random.default_rng(0).integers(0, 9, (200, 3))
SMALL = {"algorithms": "erm", "seeds": 1, "draws": 1, "steps": 60, "eval_every": 0}
SMALL["hyperparameters"] = "lr=0.1"


class Embedded(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.Embed(9, 4)(x).reshape(len(x), -1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y"),
    [(Embedded, IDS, IDS[:, 0] % 2), ("linear", 10**6 + IDS, IDS[:, 0] > 4)],
    ids=["ids", "quantities"],
)
def test_integers_are_ids_to_a_users_model_and_quantities_to_ours(model, x, y):
    arrays = x, y, np.arange(200) % 2
    config = domains.Config(data=arrays, model=model, test_envs="1", **SMALL)
    report = domains.STUDY.run(config, None, progress=False)
    assert report.data["summary"].query("metric == 'test_accuracy'")["mean"].min() > 0.9
    assert ("gets them unchanged" in report.to_markdown()) == (model is Embedded)


@pytest.mark.slow
def test_a_sweep_refuses_labels_outside_the_classes():
    data = jax.jit(lambda: linear_problem("example2", n_samples=8)(jax.random.key(0)))()
    data = data._replace(train=data.train._replace(y=2 * data.train.y - 1))
    with pytest.raises(InputError, match="labels must be"):
        sweep.sweep(LinearExperiment(alg.ERM(alg.LinearModel(), "logistic")), seeds=1, data=data)
