"""A Flax NNX model on your own arrays, from Python: python examples/nnx_model.py"""

import numpy as np
from flax import nnx

from ood_jax.algorithms import NNXModel
from ood_jax.studies import domains


class Regressor(nnx.Module):
    def __init__(self, x, rngs):
        self.hidden = nnx.Linear(x.shape[-1], 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, x):
        features = self.dropout(nnx.relu(self.norm(self.hidden(x))))
        return self.head(features), features  # The features are for coral, fishr and the like.


rng = np.random.default_rng(0)
site = rng.choice(["north", "south", "west"], size=3000)
x = rng.normal(size=(3000, 4)) + 0.5 * (site == "west")[:, None]
y = 10 * x[:, 0] - 5 * x[:, 1] + rng.normal(size=3000)

config = domains.Config(
    data=(x, y, site),
    model=NNXModel(Regressor),
    algorithms=("coral",),
    test_envs="west",
    seeds=2,
    draws=3,
    steps=1000,
)
print(domains.STUDY.run(config, "results/nnx").to_markdown(tables=1))
