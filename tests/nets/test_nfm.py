import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from compiling import quick_jit
from flax import traverse_util

from ood_jax import nets
from ood_jax.analysis import plot_attention
from ood_jax.errors import InputError

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).random((4, 6, 5, 3), np.float32)


def mixed_stages():
    flat = nn.Sequential([lambda x: x.reshape(len(x), -1), nn.Dense(5)])
    return [*nets.cnn_stages([4]), flat, nn.tanh]


def filled(model, *inputs):
    """Random variables, without the wait for compiling `init`."""
    rng = np.random.default_rng(1)

    def fill(path, leaf):
        name = path[-1].key
        values = rng.uniform(0.5 if name == "var" else -0.5, 1, leaf.shape)
        return np.asarray(values * (name != "gamma"), np.float32)

    return jax.tree.map_with_path(fill, jax.eval_shape(model.init, KEY, *inputs))


def size(model, shape):
    variables = jax.eval_shape(model.init, KEY, np.zeros(shape, "f4"))
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({}, [5, 6, 7]),
        ({"passes": 1}, [2, 3, 4]),
        ({"first_pass_reads": True, "share_weights": True}, [2, 3, 4, 5, 6, 7]),
        ({"first_pass_reads": True, "plain_reads": True}, [2, 3, 4, 5, 6, 7]),
        ({"passes": 3, "top_k": None, "batch_norm": False}, [5, 6, 7, 8, 9, 10]),
    ],
)
def test_with_gamma_at_zero_it_is_its_backbone(options, slots):
    model = nets.NFM(mixed_stages(), heads=2, head_size=3, **options)
    variables = filled(model, IMAGES)
    if model.share_weights:  # Training gives every pass the same statistics while gamma is 0.
        variables["batch_stats"]["pass1_stage0"] = variables["batch_stats"]["stage0"]
    outputs, maps = quick_jit(lambda own: nets.with_attention(model, own, IMAGES))(variables)
    expected = quick_jit(nets.Stages(mixed_stages()).apply)(variables, IMAGES)
    np.testing.assert_allclose(outputs, expected, atol=1e-6)
    assert sorted(weights.shape[-1] for weights in maps.values()) == slots
    assert len(plot_attention(maps).axes) == len(slots) * slots[-1] + 1


def test_a_read_is_the_published_block():
    model = nets.NFM([nn.Dense(3)], heads=1, head_size=4, batch_norm=False)
    x = IMAGES[:, 0, 0]
    params = filled(model, x)["params"]
    read = params["pass1_stage0_read"]
    read["gamma"] = np.float32(0.7)

    def layer(own, h):
        return h @ own["kernel"] + own["bias"]

    ys = [layer(params[name], x) for name in ("pass0_stage0", "stage0")]
    keys, values = (
        np.stack([layer(params[f"pass{turn}_stage0_{kind}"], y) for turn, y in enumerate(ys)])
        for kind in ("key", "value")
    )
    scores = np.exp((keys * layer(read["query"], ys[1])).sum(-1, keepdims=True) / 2)
    mixed = (scores * values).sum(0) / (1 + scores.sum(0))
    out = layer(read["Dense_1"], np.maximum(layer(read["Dense_0"], mixed), 0))
    found = quick_jit(model.apply)({"params": params}, x)
    np.testing.assert_allclose(found, ys[1] + 0.7 * out, atol=1e-5)


@pytest.mark.slow
def test_plain_reads_follow_algorithm_2_line_by_line():
    stages = [nn.Dense(2), nn.Sequential([lambda x: x[:, ::2, ::2], nn.Dense(5)])]
    model = nets.NFM(stages, 2, 2, 3, top_k=None, first_pass_reads=True, plain_reads=True)
    params = filled(model, IMAGES)["params"]

    def layer(own, h):
        return h @ own["kernel"] + own["bias"]

    def rescale(m, shape):
        return m[np.ix_(*(np.arange(n) * old // n for old, n in zip(m.shape, shape, strict=True)))]

    memory = []
    for turn, prefix in enumerate(("pass0_", "")):
        h = IMAGES.astype(float)
        for index in range(2):
            own, read = params[f"{prefix}stage{index}"], params[f"pass{turn}_stage{index}_read"]
            read["gamma"] = np.float32(0.3 + index)
            y = layer(own["stage1"], h[:, ::2, ::2]) if index else layer(own, h)
            memory.append(y)
            scaled = np.stack([rescale(m, y.shape) for m in memory])
            query, keys, values = (
                layer(read[name], x).reshape(*x.shape[:-1], 2, 3)
                for name, x in (("query", y), ("key", scaled), ("value", scaled))
            )
            scores = np.exp((query * keys).sum(-1, keepdims=True) / np.sqrt(3))
            heads = (scores * values).sum(0) / scores.sum(0)
            h = y + read["gamma"] * layer(read["out"], heads.reshape(*y.shape[:-1], 6))
    found, maps = quick_jit(lambda: nets.with_attention(model, {"params": params}, IMAGES))()
    np.testing.assert_allclose(found, h, rtol=1e-4, atol=1e-4)
    assert not any(weights[..., 0].any() for weights in maps.values())


def test_shared_passes_have_one_set_of_weights_and_their_own_statistics():
    shapes = jax.eval_shape(nets.NFM(mixed_stages(), share_weights=True).init, KEY, IMAGES)
    stages = {name for name in shapes["params"] if name[-1].isdigit()}
    assert stages == {"stage0", "stage1"}
    assert {"stage0", "pass1_stage0"} <= shapes["batch_stats"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("share_weights", [False, True])
def test_training_mode_reaches_every_kind_of_stage_in_a_setup_style_module(share_weights):
    class Own(nn.Module):
        def setup(self):
            block = nn.Sequential([nn.Dense(3), nn.BatchNorm(momentum=0.0), nn.Dropout(0.5)])
            stages = [block, lambda x: nn.relu(nn.Dense(2)(x))]
            self.nfm = nets.NFM(stages, share_weights=share_weights, batch_norm=False)

        def __call__(self, x, train=False):
            return self.nfm(x, train)

    x = IMAGES[:, 0, 0]
    variables = filled(Own(), x)
    params = variables["params"]["nfm"]
    assert ("pass0_stage1" in params) != share_weights

    def trained(key):
        return Own().apply(variables, x, True, rngs={"dropout": key}, mutable="batch_stats")

    outputs, changed = quick_jit(jax.vmap(trained))(jax.random.split(KEY))
    assert not np.allclose(*outputs)
    assert len(changed["batch_stats"]["nfm"]) == 2
    for name, statistics in changed["batch_stats"]["nfm"].items():
        first = params["stage0" if share_weights else name]["stage0"]
        expected = (x @ first["kernel"] + first["bias"]).mean(axis=0)
        np.testing.assert_allclose(statistics["stage1"]["mean"][0], expected, atol=1e-5)


def test_a_window_of_one_mixes_no_tokens_and_a_batch_axis_is_required():
    model, x = nets.NFM(nn.Sequential([nn.Dense(2)]), 1, 1, 2, window=1), IMAGES[:1, 0]
    variables = jax.tree.map(lambda leaf: np.abs(leaf) + 0.1, filled(model, x))
    slopes = quick_jit(jax.grad(lambda x: model.apply(variables, x)[0, 2].sum()))(x)
    assert slopes[0].any(axis=1).tolist() == [False, False, True, False, False]
    with pytest.raises(InputError, match="leading batch axis"):
        filled(model, x[0, 0])


@pytest.mark.slow
def test_shared_weights_get_the_sum_of_the_passes_gradients():
    x = IMAGES[:, 0, 0]
    apart, shared = (nets.NFM([nn.Dense(3)], share_weights=flag) for flag in (False, True))
    variables = filled(apart, x)
    variables["params"]["pass1_stage0_read"]["gamma"] = np.float32(1)
    variables["params"] = jax.tree.map(lambda leaf: leaf / 4, variables["params"])
    variables["params"]["pass0_stage0"] = variables["params"]["stage0"]
    first, second = (
        quick_jit(jax.grad(lambda v, model=model: (model.apply(v, x) ** 2).sum()))(variables)[
            "params"
        ]
        for model in (apart, shared)
    )
    assert first["pass0_stage0"]["kernel"].any()
    expected = first["pass0_stage0"]["kernel"] + first["stage0"]["kernel"]
    np.testing.assert_allclose(second["stage0"]["kernel"], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_inside_a_users_module_gradients_reach_the_first_pass_once_gamma_has_moved():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nets.NFM([nn.Conv(2, (3, 3)), nn.Conv(2, (1, 1), 2)], 2, 1, 2, batch_norm=False)(
                x
            )

    params = quick_jit(Own().init)(KEY, IMAGES)
    slopes = quick_jit(jax.grad(lambda params: ((Own().apply(params, IMAGES) - 1) ** 2).mean()))
    reached = []
    for _ in range(3):
        grads = jax.tree.map(np.asarray, slopes(params))
        flat = traverse_util.flatten_dict(grads, sep="/")
        reached.append([g.any() for name, g in flat.items() if "pass0" in name])
        params = optax.apply_updates(params, jax.tree.map(lambda g: -0.1 * g, grads))
    assert len(reached[0]) == 12
    assert not any(reached[0])
    assert all(reached[-1])


@pytest.mark.parametrize(("dilated", "side"), [(False, 9), (True, 31)])
def test_a_dense_block_sees_the_expected_square(dilated, side):
    block, x = nets.densenet_stages(1, dilated)[-1], np.ones((1, 41, 41, 1), "f4")
    variables = jax.tree.map(lambda leaf: np.full_like(leaf, 0.2), filled(block, x))
    seen = quick_jit(jax.grad(lambda x: block.apply(variables, x)[0, 20, 20].sum()))(x)[0, ..., 0]
    inside = np.abs(np.arange(41) - 20) <= side // 2
    np.testing.assert_array_equal(seen != 0, np.outer(inside, inside))


@pytest.mark.slow
def test_backbones_have_their_published_sizes():
    small, large = (1, 32, 32, 3), (1, 75, 75, 3)
    assert size(nets.Stages(nets.resnet12_stages()), small) // 10**5 == 79
    assert size(nets.Stages(nets.wrn28_stages()), small) // 10**5 == 58
    shape = jax.eval_shape(
        nets.Stages(nets.densenet_stages()).init_with_output, KEY, np.ones(large)
    )
    assert shape[0].shape == (1, 18, 18, 60)
    # The authors' model has 4.67 million in use, of which its head is 0.505.
    trunk = nets.NFM(nets.cnn_stages((48, 96, 192, 384)))
    assert size(trunk, large) == pytest.approx(4.67e6 - 0.505e6, abs=0.01e6)


@pytest.mark.parametrize("scale", [1.0, 4.0])
def test_the_heads_equal_dense_layers_on_concatenated_inputs(scale):
    x, questions = IMAGES[:2, :2, :3], IMAGES[:2, 0]
    trunk = nets.Stages([])

    def through(params, parts, h, count):
        kernel = np.concatenate([params[f"Dense_{i}"]["kernel"] for i in range(parts)])
        h = np.maximum(h @ kernel + params["Dense_0"]["bias"], 0)
        return rest(params, h, range(parts, parts + count))

    def rest(params, h, layers):
        for i in layers:
            h = np.maximum(h @ params[f"Dense_{i}"]["kernel"] + params[f"Dense_{i}"]["bias"], 0)
        return h

    for model in nets.ImageClassifier(trunk, 2, (4, 4)), nets.RelationNetwork(trunk, 2, 4):
        params = filled(model, x, questions)["params"]
        last = params[f"Dense_{len(params) - 1}"]
        scaled = model.clone(question_scale=scale)
        found = quick_jit(scaled.apply)({"params": params}, x, questions / scale)
        for n, q in np.ndindex(questions.shape[:2]):
            if isinstance(model, nets.ImageClassifier):
                h = through(params, 2, np.r_[x[n].ravel(), questions[n, q]], 1)
            else:
                cells = [np.r_[x[n, i, j], 2 * i - 1, j - 1] for i, j in np.ndindex(2, 3)]
                pairs = np.array([np.r_[a, b, questions[n, q]] for a in cells for b in cells])
                h = rest(params, through(params, 3, pairs, 3).sum(axis=0), (6, 7))
            np.testing.assert_allclose(found[n, q], h @ last["kernel"] + last["bias"], rtol=1e-4)


@pytest.mark.slow
def test_pair_norm_takes_out_what_the_sums_of_all_images_share():
    def logits(pair_norm, shift):
        model = nets.RelationNetwork(nets.Stages([]), 2, 4, dropout=0.0, pair_norm=pair_norm)
        variables = jax.tree.map(np.abs, filled(model, IMAGES))  # So that no ReLU cuts.
        variables["params"]["Dense_4"]["bias"] += shift
        return model.apply(variables, IMAGES, None, True, mutable="batch_stats")[0]

    np.testing.assert_allclose(logits(True, 1), logits(True, 0), atol=0.02)
    assert (logits(False, 1) - logits(False, 0) > 1).all()


@pytest.mark.slow
def test_cell_norm_standardises_each_channel_of_the_averages():
    images = np.random.default_rng(0).normal(3, 1, (5, 4, 4, 2)).astype("f4")
    model = nets.ImageClassifier(nets.Stages([]), 8, (), grid=2, dropout=0.0, cell_norm=True)
    variables = model.init(jax.random.key(0), images)
    variables["params"]["Dense_0"]["kernel"] = np.eye(8, dtype="f4")
    found = model.apply(variables, images, None, True, mutable="batch_stats")[0]
    cells = images.reshape(5, 2, 2, 2, 2, 2).mean(axis=(2, 4)).reshape(-1, 2)
    expected = (cells - cells.mean(axis=0)) / cells.std(axis=0)
    np.testing.assert_allclose(found, expected.reshape(5, 8), atol=2e-3)


def test_pooling_leaves_no_position_out():
    model = nets.ImageClassifier(nets.Stages([]), 1, (), grid=4)
    variables = filled(model, IMAGES)
    assert quick_jit(jax.grad(lambda x: model.apply(variables, x).sum()))(IMAGES).all()
