"""The real weights, from the hub: `make test-weights`."""

import jax
import numpy as np
import pytest
from matplotlib import cbook
from numpy.testing import assert_allclose

from ood_jax.data import read_images
from ood_jax.pretrained import load_resnet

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
