import json
import re

import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from ood_jax.algorithms.core.stateful import as_stateful
from ood_jax.errors import InputError
from ood_jax.nets import ResNet
from ood_jax.pretrained import FineTuned, load_resnet

IMAGES = np.random.default_rng(1).integers(0, 256, (2, 37, 34, 3), np.uint8)


class Torchlike:
    """Draws tensors under the names of either library, while it runs them in NumPy."""

    def __init__(self, depths, bottleneck, transformers):
        self.rng, self.tensors = np.random.default_rng(0), {}
        x = ((IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)

        def names(base, ours, theirs):
            if transformers:
                return f"resnet.{base}{theirs}.convolution", f"resnet.{base}{theirs}.normalization"
            return [base + name for name in ours]

        x = self.unit(x, 4, 7, 2, *names("", ("conv1", "bn1"), "embedder.embedder")).clip(0)
        x = self.windows(x, 3, 2, -np.inf).max(axis=(-2, -1))
        self.features = []
        for stage, depth in enumerate(depths):
            for block in range(depth):
                base = f"layer{stage + 1}.{block}."
                base = f"encoder.stages.{stage}.layers.{block}." if transformers else base
                w, stride = 4 * 2**stage, 2 if stage and not block else 1
                units = [(w, 1, 1), (w, 3, stride), (4 * w, 1, 1)]
                y = x
                for i, unit in enumerate(units if bottleneck else [(w, 3, stride), (w, 3, 1)]):
                    pair = names(base, (f"conv{i + 1}", f"bn{i + 1}"), f"layer.{i}")
                    y = self.unit(y.clip(0) if i else y, *unit, *pair)
                if x.shape != y.shape:
                    pair = names(base, ("downsample.0", "downsample.1"), "shortcut")
                    x = self.unit(x, y.shape[1], 1, stride, *pair)
                x = (x + y).clip(0)
            self.features.append(x.mean(axis=(2, 3)))
        head = "classifier.1" if transformers else "fc"
        weight = self.draw(f"{head}.weight", 5, x.shape[1])
        self.logits = self.features[-1] @ weight.T + self.draw(f"{head}.bias", 5)

    def draw(self, name, *shape, low=-1.0):
        values = self.rng.uniform(low, 1, shape) / np.prod(shape[1:]) ** 0.5
        return self.tensors.setdefault(name, values.astype(np.float32))

    def windows(self, x, size, stride, fill=0):
        padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def unit(self, x, width, size, stride, conv, norm):
        kernel = self.draw(f"{conv}.weight", width, x.shape[1], size, size)
        y = np.einsum("ncijkl,ockl->nijo", self.windows(x, size, stride), kernel)
        mean, bias = (self.draw(f"{norm}.{name}", width) for name in ("running_mean", "bias"))
        var, scale = (self.draw(f"{norm}.{n}", width, low=0.3) for n in ("running_var", "weight"))
        self.tensors[f"{norm}.num_batches_tracked"] = np.array(7)
        return ((y - mean) / np.sqrt(var + 1e-5) * scale + bias).transpose(0, 3, 1, 2)


def saved(folder, bottleneck=False, transformers=False, change=dict, **fields):
    model = Torchlike((2, 1, 1, 1), bottleneck, transformers)
    save_file(change(model.tensors), folder / "model.safetensors")
    kind = "bottleneck" if bottleneck else "basic"
    config = {"model_type": "resnet", "depths": [2, 1, 1, 1], "layer_type": kind}
    (folder / "config.json").write_text(json.dumps(config | {"embedding_size": 4} | fields))
    return model


@pytest.mark.slow
@pytest.mark.parametrize(("bottleneck", "transformers"), [(True, True), (False, False)])
def test_equals_a_numpy_pass_over_the_saved_tensors(bottleneck, transformers, tmp_path):
    expected = saved(tmp_path, bottleneck, transformers)
    logits, features = jax.jit(lambda b: (b.logits(IMAGES), b.features(IMAGES / 255)))(
        load_resnet(tmp_path)
    )
    assert_allclose(logits, expected.logits, atol=1e-4)
    for ours, theirs in zip(features, expected.features, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


# torchvision's documentation gives these counts.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("layers", "count"), [(18, 11_689_512), (50, 25_557_032), (101, 44_549_160), (152, 60_192_808)]
)
def test_has_the_published_number_of_parameters(layers, count):
    shapes = jax.eval_shape(ResNet.of(layers).init, jax.random.key(0), IMAGES / 255)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


def without(start):
    return lambda tensors: {k: v for k, v in tensors.items() if not k.startswith(start)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"change": without("layer2.0.bn2.weight")}, "needs layer2.0.bn2.weight, which is missing"),
        ({"depths": [1, 1, 1, 1]}, "has no place for layer1.1."),
        ({"layer_type": "bottleneck"}, "bottleneck blocks needs layer1.0.downsample.0.weight"),
        ({"embedding_size": 8}, r"conv1.weight of shape \(8, 8, 3, 3\), not \(4, 4, 3, 3\)"),
        ({"change": lambda t: t | {"fc.bias": np.nan * t["fc.bias"]}}, "fc.bias .* not finite"),
        ({"depths": None}, "has depths None"),
        ({"model_type": "swin"}, "not supported, as .* model_type 'swin'"),
        ({"downsample_in_bottleneck": True}, "downsample_in_bottleneck True"),
        ({"architecture": "resnetblur18"}, "architecture 'resnetblur18'"),
    ],
)
def test_weights_that_do_not_fit(options, message, tmp_path):
    saved(tmp_path, **options)
    with pytest.raises(InputError, match=message):
        load_resnet(tmp_path)


def test_missing_and_broken_files(tmp_path):
    weights = tmp_path / "model.safetensors"
    with pytest.raises(InputError, match=re.escape(f"no file {weights}")):
        load_resnet(tmp_path)
    with pytest.raises(InputError, match=re.escape(f"no file or folder {tmp_path / 'absent'}")):
        load_resnet(tmp_path / "absent")
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        load_resnet("resnet5")
    with pytest.raises(InputError, match="no folder nobody/nothing, and the Hugging Face hub"):
        load_resnet("nobody/nothing")
    saved(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(InputError, match=r"\(2, 1, 1, 1\) blocks, as no ResNet"):
        load_resnet(weights)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="as safetensors"):
        load_resnet(tmp_path)


def test_a_hub_name_brings_its_colours_and_may_lack_a_head(tmp_path, monkeypatch):
    def halved(tensors):
        return {k: v.astype(ml_dtypes.bfloat16) for k, v in without("class")(tensors).items()}

    saved(tmp_path, transformers=True, change=halved)
    colours = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(colours))
    asked = set()
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, file: asked.add(name) or tmp_path / file
    )
    backbone = load_resnet("ResNet-101")
    assert asked == {"microsoft/resnet-101"}
    assert backbone.network.outputs == 0
    assert_allclose(backbone.normalise(np.full((1, 1, 1, 1), 255, np.uint8)), [[[[2, 2, 2]]]])


@pytest.mark.slow
@pytest.mark.parametrize("batch_norm", [False, True])
def test_fine_tuning_starts_from_the_weights(batch_norm, tmp_path):
    expected = saved(tmp_path)
    model = as_stateful(FineTuned(load_resnet(tmp_path), 3, batch_norm=batch_norm))

    @jax.jit
    def passes(key):
        params, state = model.init(key, IMAGES)
        return state, model.apply(params, state, IMAGES), model.apply(params, state, IMAGES, key)

    state, evaluated, trained = passes(jax.random.key(0))
    assert_allclose(evaluated.features, expected.features[-1], atol=1e-4)
    assert np.allclose(trained.features, evaluated.features) != batch_norm
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), state, trained.state)
    assert set(jax.tree.leaves(moved)) == ({True} if batch_norm else set())
