"""Eight steps against DomainBed's and SubpopBench's own code, recorded in fixtures/peers.json."""

import itertools
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from peer_network import GROUP_SIZES, KEY, RECORD, STEP_KEYS, batch_at, flat, layers, learner_of

from ood_jax import algorithms as alg
from ood_jax.data import Census

pytestmark = [pytest.mark.numbers, pytest.mark.slow]

PEERS = json.loads((pathlib.Path(__file__).parents[1] / "fixtures/peers.json").read_text())
CASES = PEERS["domainbed"] + PEERS["subpopbench"]
TOLERANCE = 2e-5


def supplied(step):
    """With a census. The other of the two batches stands for a balanced one."""
    batch, sizes = batch_at(step), jnp.array(GROUP_SIZES)
    group = 3 * np.arange(3)[:, None] + jnp.where(batch.mask, batch.y, 0)
    census = Census(0 * group, group, sizes, sizes.reshape(3, 3).sum(axis=0), n_rows=1)
    return batch._replace(census=census, balanced=batch_at(step + 1))


@quick_jit
def last_parameters(learner):
    start = layers(RECORD["start"])
    state = learner.init(KEY, supplied(0)).replace(params=start)
    if isinstance(learner, alg.Transfer | alg.TRM):  # Their further heads start as the model's.
        state = state.replace(extra=learner.first_extra(KEY, state, supplied(0)))

    def advance(state, turn):
        return learner.step(turn[0], state, supplied(turn[1]))[0], None

    state, _ = jax.lax.scan(advance, state, (STEP_KEYS, np.arange(len(STEP_KEYS))))
    return learner.reported(state).params


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["method"])
def test_ends_where_the_peer_does(case):
    found = flat(last_parameters(learner_of(case)))
    assert_allclose(found, case["params"], rtol=0, atol=TOLERANCE)


def test_the_recorded_runs_end_far_apart():
    for one, other in itertools.combinations(CASES, 2):
        assert np.abs(np.subtract(one["params"], other["params"])).max() > 300 * TOLERANCE
