"""What each layout of the domains study's runs compiles to on an H100, and is said to cost."""

import os
import re

import chunks
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import python

from ood_jax import sweep
from ood_jax.data import stored
from ood_jax.errors import InputError
from ood_jax.sweep.cards import CARDS
from ood_jax.sweep.costs import known_length, product_flops
from ood_jax.sweep.estimates import estimate

pytestmark = pytest.mark.h100

H100 = CARDS["h100"]
SIDE, EACH, BATCH, STEPS, DRAWS = 32, 1000, 256, 300, 4
# The multiply-adds for one image of the two layers of 16 channels, which have stride 2.
FIRST, SECOND = 16 * 16 * 16 * (9 * 4), 8 * 8 * 16 * (9 * 16)
BACKWARD = {"__cudnn$convBackwardFilter", "__cudnn$convBackwardInput"}


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    """A small network on images of three environments, of which one is held out."""
    path, rng = tmp_path_factory.mktemp("images") / "images.npz", np.random.default_rng(0)
    x = rng.integers(256, size=(3 * EACH, SIDE, SIDE, 4), dtype=np.uint8)
    np.savez(path, x=x, y=rng.integers(2, size=len(x)), env=np.repeat([*"abc"], EACH))
    fields = {"data": path, "algorithms": "erm", "test_envs": "a", "hidden": "16,16", "seeds": 1}
    return fields | {"draws": DRAWS, "batch_size": BATCH, "steps": STEPS, "eval_every": 100}


@pytest.fixture(scope="module")
def in_memory(cnn):
    return chunks.dry_run("domains", 1, **cnn)


@pytest.fixture(scope="module")
def streamed(cnn):
    """Two seeds on eight cards, in bfloat16."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "LAZY_BYTES", 0)
        fields = {"seeds": 2, "draws": 8, "stream": True, "precision": "bfloat16"}
        return chunks.dry_run("domains", 8, **(cnn | fields))


def convolutions(dry):
    return [one for one in dry.products if one.target.startswith("__cudnn$conv")]


def flops_of_a_run():
    """Of its convolutions. The first layer's input needs no gradient."""
    # The held-out rows, and the others' 200 for validation and 800 for training, in blocks of 128.
    scored = -(-3 * EACH // 128) * 128
    return 2 * (STEPS * 2 * BATCH * (2 * FIRST + 3 * SECOND) + 3 * scored * (FIRST + SECOND))


def test_many_convolutional_runs_keep_the_backward_kernels(in_memory):
    assert in_memory.jobs[0].layout.runs_per_device == DRAWS
    assert {one.target for one in convolutions(in_memory)} >= BACKWARD
    assert not any("group_count" in one.attributes for one in convolutions(in_memory))
    assert all(map(chunks.is_float32, in_memory.products))


def test_the_estimate_counts_every_run_step_and_block(in_memory):
    found = estimate(in_memory.jobs, H100)
    assert found.cost.flops == pytest.approx(DRAWS * flops_of_a_run(), rel=0.002)
    assert found.cost.seconds >= found.cost.flops / H100.float32_flops
    assert found.rows_read == 0


def test_a_run_on_two_cards_sums_over_them_and_needs_less_of_each(cnn, in_memory):
    split = chunks.dry_run("domains", 2, **cnn, devices_per_run=2)
    assert any(one.opcode.startswith("all-reduce") for one in split.collectives)
    assert not in_memory.collectives
    assert not split.host_traffic
    assert {one.target for one in convolutions(split)} >= BACKWARD

    def activations(dry):
        (executable,) = dry.jobs[0].programs.values()
        return executable.result().memory_analysis().temp_size_in_bytes

    assert activations(split) < 0.7 * activations(in_memory)
    assert split.memory < in_memory.memory
    assert estimate(split.jobs, H100).cost.flops == pytest.approx(
        DRAWS * flops_of_a_run() / 2, rel=0.002
    )


def test_a_streamed_chunk_has_only_a_window_and_stays_on_its_card(streamed):
    (job,) = streamed.jobs
    assert job.layout.streams
    assert job.mesh.size == 8
    assert not streamed.collectives
    assert not streamed.host_traffic
    shapes = {shape.sizes for one in streamed.instructions for shape in one.shapes}
    assert not any(sizes[-4:] == (3 * EACH, SIDE, SIDE, 4) for sizes in shapes)
    assert {one.target for one in convolutions(streamed)} >= BACKWARD


def test_the_estimate_of_a_streamed_chunk_counts_what_the_host_reads(streamed):
    found = estimate(streamed.jobs, H100)
    assert found.rows_read == 2 * (STEPS * 2 * BATCH + 3 * 24 * 128)  # Once for each seed.
    assert f"reads up to {found.rows_read:,} rows" in streamed.text
    # The tensor cores want more channels, with which XLA pads the first layer.
    assert 1 <= found.cost.flops / (2 * flops_of_a_run()) < 1.5


def test_bfloat16_convolves_in_bfloat16_and_keeps_float32_weights(streamed):
    types = {one.operands[0].shapes[0].dtype for one in convolutions(streamed)}
    assert types == {"bf16"}
    (train,) = streamed.jobs[0].programs.values()
    state = {leaf.dtype.name for leaf in jax.tree.leaves(train.result().out_info)}
    assert "float32" in state
    assert "bfloat16" not in state


@pytest.fixture(scope="module")
def wide():
    """400 runs of a wide MLP, and the programs that were compiled to size their chunks."""
    lowered, compile_ = [], jax.stages.Lowered.compile
    fields = {"algorithms": "erm", "test_envs": "a", "hidden": "2048,2048", "batch_size": 2048}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            jax.stages.Lowered, "compile", lambda self: lowered.append(self) or compile_(self)
        )
        return chunks.dry_run("domains", 1, **fields, seeds=1, draws=400), lowered


def test_an_mlps_step_draws_no_rows_transposes_nothing_and_has_a_loop_of_known_length(wide):
    dry, _ = wide
    (inner,) = (one for one in dry.steps_loop.called[1].walk() if one.opcode == "while")
    assert known_length(inner) == 20
    assert not {"xor", "gather", "scatter"} & {one.opcode for one in inner.called[1].walk()}
    assert dry.step.kernels < 26
    # It makes 17 passes over the activations of a layer, and 10 over the large kernel.
    runs = dry.jobs[0].layout.runs_per_device
    assert dry.step.bytes < runs * 4 * (18 * 3 * 2048 * 2048 + 10 * 2048 * 2048)


def test_the_estimate_counts_each_step_of_a_round_once(wide):
    dry, _ = wide
    # Two of the three products by the first layer's kernel, and all three by the others'.
    training = 400 * 40 * 3 * 2048 * 2 * 2048 * (2 * 10 + 3 * 2048 + 3 * 2)
    assert training < estimate(dry.jobs, H100).cost.flops < 1.05 * training


def test_wide_networks_fill_the_card_within_two_compilations(wide):
    dry, lowered = wide
    (job,) = dry.jobs
    assert 1 < job.layout.runs_per_device < 400
    budget = H100.usable_memory * 3 // 4
    assert budget / 4 < dry.memory <= budget
    assert len(lowered) <= 2 * len(job.executables)
    assert max(map(product_flops, dry.products)) > 1e11


def test_nothing_trains_on_described_devices():
    with pytest.raises(InputError, match="Nothing can train"):
        sweep.sweep(lambda key: {"one": 1.0}, 1, devices=sweep.described_devices("h100"))


def test_a_host_callback_is_explained():
    def calling(key):
        return {"value": jax.pure_callback(abs, jax.ShapeDtypeStruct((), "float32"), jnp.ones(()))}

    with pytest.raises(InputError, match="host callback"):
        sweep.dry_run(calling, 1, devices=sweep.described_devices("h100"))


def test_the_command_needs_no_variable_and_no_toolkit(tmp_path, monkeypatch):
    for name in ("JAX_PLATFORMS", "CUDA_ROOT", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)
    output = python(
        *("-m", "ood_jax.launch", "linear", "--config=smoke", "--config.algorithms=erm"),
        *("--config.problems=example1", "--config.seeds=8", "--dry_run", "--devices=H100x8"),
        cwd=tmp_path,
        PYTHONPATH=os.environ.get("PYTHONPATH", ""),
        PATH="",
    )
    assert "budget of 47.8 GB" in output
    assert re.search(r"H100 .* devices: 8", output)
    assert "Warning" not in output
    assert not [*tmp_path.iterdir()]
