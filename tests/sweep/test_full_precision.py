"""Float32 products stay float32 on every platform, whoever wrote them."""

import re

import jax
import jax.numpy as jnp
import pytest

from ood_jax.sweep import Experiment, repeat, run
from ood_jax.sweep.batching import generated, interval, over_chunk
from ood_jax.sweep.stages.identify import identify


@jax.custom_vjp
def square(w):
    return w @ w


square.defvjp(lambda w: (w @ w, w), lambda w, slope: (slope @ w.T + w.T @ slope,))


class Multiplying(Experiment):
    """Has a product in each method, none of which names a precision."""

    def init(self, key, data):
        return data @ data

    def advance(self, key, state, data, start, stop):
        slope = jax.grad(lambda w: (jnp.convolve(square(w)[0], w[1]) ** 2).sum())
        return repeat(lambda key, w: w - slope(w), key, state, start, stop)

    def evaluate(self, key, state, data):
        return {"each": jax.jit(jnp.dot)(state[0], data[0])}

    def conclude(self, key, state, data):
        return {"last": state[1] @ data[1]}


def generator(key):
    x = jax.random.normal(key, (3, 3))
    return x @ x.T


def precisions(function, *arguments, platform="cuda"):
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products
    return {tuple(re.findall(r"DEFAULT|HIGHEST|HIGH", product)) for product in products}


def whole(key):
    return run(Multiplying(steps=4, eval_every=2), key, generator)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_users_products_and_their_derivatives_are_exact(platform):
    assert precisions(whole, jax.random.key(0), platform=platform) == {("HIGHEST", "HIGHEST")}
    assert jax.config.jax_default_matmul_precision is None
    assert precisions(generator, jax.random.key(0), platform=platform) == {("DEFAULT", "DEFAULT")}


def test_so_are_those_of_a_sweeps_own_programs():
    (trial,) = identify(Multiplying(steps=2), 1, generator).distinct.values()
    program, seeds = trial.program, jnp.arange(2)

    def chunk(seeds):
        rows = jax.vmap(lambda seed: generated(program.family, None, trial.source.data, seed))
        experiments = program.example  # It has no traced field to stack.
        return over_chunk(program, interval, 1)(experiments, seeds, [], (None, *rows(seeds)), 0, 2)

    assert precisions(chunk, seeds) == {("HIGHEST", "HIGHEST")}


def test_a_users_own_setting_holds_and_gives_other_runs():
    usual = identify(Multiplying(), 1, generator)
    with jax.default_matmul_precision("tensorfloat32"):
        assert precisions(whole, jax.random.key(0)) == {("HIGH", "HIGH")}
        (trial,) = identify(Multiplying(), 1, generator).distinct.values()
    assert trial.id not in usual.distinct
    assert trial.config["jax"] == {"jax_default_matmul_precision": "tensorfloat32"}
