"""The real weights, from the hub: `make test-weights`."""

import jax
import numpy as np
import pytest
from matplotlib import cbook
from numpy.testing import assert_allclose
from tiny_transformers import TEXTS, recorded, waves

from ood_jax.configs.domains import fine_tune
from ood_jax.data import read_images
from ood_jax.pretrained import extract_features, load_backbone, load_resnet

pytestmark = pytest.mark.weights


def test_resnet50_gives_pytorchs_outputs():
    backbone = load_resnet()
    i, j, c = np.mgrid[:96, :96, :3]
    x = np.sin(0.11 * i + 0.07 * j * (c + 1) + c)[None].astype(np.float32)
    apply = jax.jit(backbone.network.apply, static_argnames="method")
    means = [stage.mean() for stage in apply(backbone.variables, x, method="stages")]
    assert_allclose(means, [0.780269, 1.505927, 0.881313, 0.095002], atol=1e-3)
    (logits,) = apply(backbone.variables, x)
    first = [-12.7812, -11.7136, -14.1275, -17.7879, -12.497]
    first += [-8.8128, -14.1044, -15.3861, -12.0049, -14.3453]
    assert_allclose(logits[:10], first, atol=1e-3)
    assert logits.argmax() == 699


def test_resnet18_sees_the_uniform_in_matplotlibs_photograph():
    image = read_images([cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)], 224)
    (logits,) = jax.jit(lambda backbone: backbone.logits(image))(load_resnet("resnet18"))
    assert 652 in np.argsort(logits)[-3:]  # ImageNet's "military uniform".


@pytest.mark.parametrize("name", recorded("published"))
def test_transformers_give_the_outputs_of_their_package(name, tmp_path):
    backbone, expected = load_backbone(name), recorded("published")[name]
    if backbone.reads_text:
        inputs = TEXTS
        assert backbone.tokenizer(TEXTS)["mask"].sum(axis=1).tolist() == expected["lengths"]
    else:
        inputs = [cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)]
        apply = jax.jit(backbone.network.apply, static_argnames="method")
        tokens = apply(backbone.variables, waves(100, 150), method="tokens")
        assert_allclose(tokens[0, [0, -1], :12], expected["small"], atol=1e-4)
    features = extract_features(backbone, inputs, cache=tmp_path).read()
    assert_allclose(features[:, :12], expected["features"], atol=1e-4)


def test_domainbeds_resnet_sees_the_uniform_too():
    image = read_images([cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)], 224)
    backbone = load_backbone(fine_tune.get_config().backbone)
    (logits,) = jax.jit(lambda backbone: backbone.logits(image))(backbone)
    assert 652 in np.argsort(logits)[-3:]
