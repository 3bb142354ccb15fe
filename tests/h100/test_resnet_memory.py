"""One run of DomainBed's protocol for images fits in a tenth of an H100."""

import dataclasses
from unittest import mock

import chunks
import jax
import numpy as np
import pytest

from ood_jax.launch.settings import resolve
from ood_jax.nets import ResNet
from ood_jax.pretrained import Backbone
from ood_jax.studies import domains
from ood_jax.sweep import described_devices, driver
from ood_jax.sweep.costs import product_flops

pytestmark = pytest.mark.h100


def resnet50():
    network = ResNet.of(50)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    return Backbone(network, jax.tree.map(lambda one: np.ones(one.shape, one.dtype), shapes))


def test_resnet50_on_96_images_of_224_pixels_needs_under_8_gb():
    """In float32, which needs more than bfloat16."""
    rows = np.arange(240)
    images = np.random.default_rng(0).integers(0, 256, (len(rows), 224, 224, 3), np.uint8)
    config = dataclasses.replace(
        resolve(domains.STUDY, "fine_tune", {"algorithms": "erm", "seeds": "1", "draws": "1"}),
        data=(images, rows % 2, rows // 60),
        test_envs="0",
        backbone=resnet50(),
        precision="float32",
    )
    with mock.patch.object(driver, "forecast", wraps=driver.forecast) as forecast:
        text = domains.STUDY.dry_run(config, devices=described_devices("h100", 1))
    print(text)  # With -s, the figure of docs/precision.md.
    dry = chunks.DryRun(text, forecast.call_args.args[0].jobs)
    assert dry.memory < 8e9

    convolutions = [one for one in dry.products if one.target.startswith("__cudnn$conv")]
    assert {one.shapes[0].dtype for one in convolutions} == {"f32"}
    asked = {one.find(r"operand_precision=\{(\w+,\w+)") for one in convolutions}
    assert asked == {"highest,highest"}  # At any lower precision, cuDNN would use TF32.
    # ResNet-50's 53 convolutions take 4.09 billion multiplications for an image of that size.
    gradients = [one for one in convolutions if one.target == "__cudnn$convBackwardFilter"]
    assert len(gradients) == 53
    assert sum(map(product_flops, gradients)) == pytest.approx(96 * 2 * 4.09e9, rel=0.002)
