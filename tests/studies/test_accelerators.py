"""Every study's programs lower for TPU and CUDA. A study joins by being in `STUDIES`."""

import re

import jax
import pytest

from ood_jax.launch.settings import resolve
from ood_jax.studies import STUDIES, linear
from ood_jax.sweep import run
from ood_jax.sweep.signature import stack
from ood_jax.sweep.stages.identify import identify

pytestmark = pytest.mark.slow

# What each study adds to its smoke config to reach all of its code.
EVERYTHING = {
    "linear": {
        "problems": "example1s,example2s,example3s",
        "algorithms": ",".join(linear.ALGORITHMS),
        "eval_every": "100",
    },
    "domains": {"algorithms": "networks", "test_envs": "a", "hidden": "8", "dropout": "0.1"},
    "vision": {"models": "relation_network_nfm", "settling_batches": "2"},
    "continual": {
        "learners": "gls,gls_block,threshold,random_features,replay",
        **{"epochs": "2", "augment": "henon", "permute": "shared", "order": "shuffled"},
    },
    "games": {"encoders": "sage_pool,bow", "population": "2", "end_symbol": "true"},
}
TRAINING = {name: study for name, study in STUDIES.items() if name != "rank"}


@pytest.mark.parametrize("study", TRAINING.values(), ids=TRAINING)
def test_lowers_without_callbacks_float64_or_rounded_products(study):
    identified = identify(study.trials(resolve(study, "smoke", EVERYTHING.get(study.name, {}))), 1)
    keys = jax.random.split(jax.random.key(0), 2)
    draws_by_seeds = jax.jit(jax.vmap(jax.vmap(run, (0, None, None)), (None, 0, None)))
    programs = {}
    for trial in identified.distinct.values():
        programs.setdefault(trial.program, []).append(trial.leaves)
    assert programs
    for program, leaves in programs.items():
        draws = stack(jax.tree.structure(program.example), leaves)
        export = jax.export.export(draws_by_seeds, platforms=["tpu", "cuda"])
        exported = export(draws, keys, program.family.example)
        assert not exported.ordered_effects + exported.unordered_effects
        text = exported.mlir_module()
        assert not re.search(r"custom_call @\w*callback|[<x]f64>", text)
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert products
        assert all(product.count("HIGHEST") == 2 for product in products)
