import json

import jax
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from tiny_transformers import IDS, SIZES, recorded, save, sentence_files, waves

from ood_jax.data import Tokenizer
from ood_jax.data.readers.images.pixels import Framing
from ood_jax.errors import InputError
from ood_jax.nets import Transformer, transformer_layer
from ood_jax.ops.packing import pack_sequences
from ood_jax.pretrained import FineTuned, extract_features, load_backbone, load_resnet
from ood_jax.pretrained.features import text_features
from ood_jax.pretrained.tokens import TokenRows

TOKENS = {"ids": IDS, "mask": IDS > 0}
SAME_TEXTS = ["Good films!", "NOT", " bad ", ""]
slow = pytest.mark.slow


def run(backbone, x, method):
    apply = jax.jit(backbone.network.apply, static_argnames="method")
    return apply(backbone.variables, x, method=method)


def by_text(name):
    """BERT's recorded tokens, as an array for each text."""
    return np.split(recorded("tiny")["bert"][name], (IDS > 0).sum(axis=1).cumsum()[:-1])


@pytest.mark.numbers
@pytest.mark.parametrize("model_type", [pytest.param("vit", marks=slow), "dinov2"])
def test_images_of_any_size_give_the_outputs_of_transformers(model_type, tmp_path):
    backbone, expected = load_backbone(save(tmp_path, model_type)), recorded("tiny")[model_type]
    for size, tokens in zip(SIZES, expected["tokens"], strict=True):
        assert_allclose(run(backbone, waves(*size), "tokens")[0, [0, 2, -1]], tokens, atol=2e-5)
    if "logits" in expected:
        assert_allclose(run(backbone, waves(32, 32), None)[0], expected["logits"], atol=2e-5)


@pytest.mark.numbers
@pytest.mark.parametrize(
    "model_type", ["bert", *(pytest.param(name, marks=slow) for name in ("distilbert", "roberta"))]
)
def test_padded_texts_give_the_outputs_of_transformers(model_type, tmp_path):
    backbone, expected = load_backbone(save(tmp_path, model_type)), recorded("tiny")[model_type]
    assert_allclose(run(backbone, TOKENS, "tokens")[IDS > 0], expected["tokens"], atol=2e-5)


@pytest.mark.parametrize("model_type", ["bert", "vit"])
def test_a_device_uses_loaded_weights_without_copying_them(model_type, tmp_path):
    for leaf in jax.tree.leaves(load_backbone(save(tmp_path, model_type)).variables):
        assert jax.device_put(leaf).unsafe_buffer_pointer() == leaf.ctypes.data


@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("mean_tokens", lambda tokens: tokens.mean(axis=0)),
        pytest.param("max_tokens", lambda tokens: tokens.max(axis=0), marks=slow),
        pytest.param("cls_token", lambda tokens: tokens[0], marks=slow),
    ],
)
def test_features_follow_the_pooling_in_the_files(mode, pool, tmp_path):
    backbone = load_backbone(save(tmp_path, "bert", sentence_files(mode)))
    features = extract_features(backbone, [*SAME_TEXTS, "good films! bad"], cache=tmp_path)
    pooled = np.array([*map(pool, by_text("tokens"))])
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    # The fifth text is cut to the first, and so is not computed again.
    assert (features.truncated, features.computed) == (1, 4)
    assert_allclose(features.read(), pooled[[0, 1, 2, 3, 0]], atol=2e-5)
    early = [tokens.mean(axis=0) for tokens in by_text("after_one")]
    assert_allclose(features.read(0, slice(4)), early, atol=2e-5)


@slow
def test_packing_changes_neither_outputs_nor_gradients(tmp_path):
    backbone = load_backbone(save(tmp_path, "bert", sentence_files(last="Transformer")))
    rng = np.random.default_rng(0)
    x = {"ids": rng.integers(0, 11, (19, 9)), "mask": np.arange(9) < rng.integers(0, 10, (19, 1))}
    weights, network = rng.normal(size=(19, 8)), backbone.network

    def packed(variables):
        return (network.apply(variables, x, True) * weights).sum()

    def padded(variables):
        return (network.apply(variables, x, method="stages")[-1] * weights).sum()

    found = (jax.jit(jax.value_and_grad(f))(backbone.variables) for f in (packed, padded))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), *found)


_pack = jax.jit(pack_sequences)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), min_size=7, max_size=7))
def test_packing_holds_each_token_once_in_the_rows_of_first_fit(mask):
    mask, rooms = np.array(mask), []
    sequence, position, places = map(np.asarray, _pack(mask))
    for size in sorted(filter(None, mask.sum(axis=1)), reverse=True):
        row = next((at for at, room in enumerate(rooms) if room >= size), len(rooms))
        rooms[row : row + 1] = [[*rooms, 6][row] - size]
    assert (sequence < 0).sum(axis=1).tolist() == rooms + [6] * (7 - len(rooms))
    found = sequence.ravel()[places[mask]], position.ravel()[places[mask]]
    assert np.array_equal(found, np.nonzero(mask))
    assert all(len({*(own[row] // 6)}) <= 1 for own, row in zip(places, mask, strict=True))


def test_texts_are_packed_with_little_padding_in_few_shapes():
    lengths = np.random.default_rng(0).integers(0, 257, 5_000)
    rows = TokenRows(np.where(np.arange(256) < lengths[:, None], np.arange(5_000)[:, None], -1))
    minilm = Transformer(6, 384, 12, 1536, 512)
    batches = list(rows.batches(minilm, np.arange(len(rows)), 1, None))
    assert sorted(np.concatenate([chosen for chosen, *_ in batches])) == [*range(len(rows))]
    for chosen, places, x in batches:
        assert np.array_equal(x["lengths"].ravel()[places], lengths[chosen])
        is_used = np.arange(x["ids"].shape[1]) < x["lengths"].sum(axis=1, keepdims=True)
        assert np.array_equal(x["ids"][is_used], chosen.repeat(lengths[chosen]))
    assert sum(x["ids"].size for *_, x in batches) < 1.08 * lengths.sum()
    assert len({x["ids"].shape for *_, x in rows.batches(minilm, np.arange(100), 1, None)}) == 1


@slow
@pytest.mark.parametrize("layers", [2, 5])
def test_an_images_last_stage_is_its_first_token_after_all_layers(layers, monkeypatch):
    monkeypatch.setattr(transformer_layer, "_CACHED_SCORES", 50)  # Two heads of four at a time.
    network, images = Transformer(layers, 8, 4, 16, 2, patch=4), waves(8, 8).repeat(2, axis=0)
    variables = jax.tree.map(lambda w: 20 * w, jax.jit(network.init)(jax.random.key(0), images))
    apply = jax.jit(network.apply, static_argnames="method")
    stages, tokens = (apply(variables, images, method=name) for name in ("stages", "tokens"))
    assert_allclose(stages[-1], tokens[:, 0], atol=1e-3)
    uncut = network.clone(pooling="mean").apply(variables, images, method="stages")
    assert_allclose(stages[:-1], uncut[:-1], atol=1e-3)


@slow
def test_packed_texts_have_the_features_of_texts_alone(tmp_path):
    backbone = load_backbone(save(tmp_path, "bert", sentence_files("max_tokens")))
    rng = np.random.default_rng(0)
    mask = np.arange(9) < np.array([0, 0, 9, *rng.integers(0, 6, 20)])[:, None]
    ids = rng.integers(0, 11, mask.shape, np.int32)
    alone = jax.jit(type(backbone).features)(backbone, {"ids": ids, "mask": mask})[-1]
    assert_allclose(text_features(backbone, TokenRows(np.where(mask, ids, -1))), alone, atol=2e-5)


def test_cpu_devices_share_the_weights_that_were_loaded(tmp_path):
    for leaf in jax.tree.leaves(load_backbone(save(tmp_path, "bert")).variables):
        assert jax.device_put(leaf).unsafe_buffer_pointer() == leaf.ctypes.data


@slow
def test_fine_tuning_starts_from_the_weights_and_reads_the_columns(tmp_path):
    model = FineTuned(load_backbone(save(tmp_path, "bert")), outputs=2, dropout=0.3)
    x = TOKENS | {"columns": np.arange(4.0)[:, None]}
    variables = jax.jit(model.init)(jax.random.key(0), x)
    head, firsts = variables["params"]["head"], [tokens[0] for tokens in by_text("tokens")]
    expected = np.hstack([x["columns"], firsts]) @ head["kernel"]
    assert_allclose(jax.jit(model.apply)(variables, x), expected + head["bias"], atol=2e-5)


def test_preprocessing_comes_from_the_files(tmp_path):
    vit = load_backbone(save(tmp_path, "vit"))
    assert (vit.mean, vit.std, vit.image_size, vit.framing) == (
        (0.5,) * 3,
        (0.5,) * 3,
        32,
        Framing(),
    )
    stated = {"size": {"shortest_edge": 48}, "crop_size": {"height": 40, "width": 40}}
    stated |= {"do_center_crop": True, "resample": 3, "do_normalize": False, "do_rescale": False}
    dino = load_backbone(save(tmp_path, "dinov2", {"preprocessor_config.json": stated}))
    assert_allclose(dino.normalise(np.full((1, 1, 1, 3), 200, np.uint8)), 200, rtol=1e-6)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 91, 3), np.uint8))
    expected = np.asarray(photo.resize((72, 48), Image.Resampling.BICUBIC))[4:44, 16:56]
    assert np.array_equal(dino.framing.square(photo, dino.image_size), expected)
    assert dino.framing.square(Image.new("RGB", (10**6, 1)), 40).size == (40, 40)


def test_older_names_and_bfloat16_weights_load(tmp_path):
    def older(tensors):
        names = {k: k.replace("Norm.weight", "Norm.gamma") for k in tensors}
        return {f"bert.{names[k]}": v.astype(ml_dtypes.bfloat16) for k, v in tensors.items()}

    exact, rounded = (load_backbone(save(tmp_path, "bert", change=c)) for c in (dict, older))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=0.01), exact.variables, rounded.variables)


def test_a_cased_tokenizer_keeps_its_case(tmp_path):
    files = {"tokenizer_config.json": {"do_lower_case": False, "model_max_length": 1e30}}
    tokenizer = load_backbone(save(tmp_path, "bert", files)).tokenizer
    assert tokenizer(["Good good"])["ids"].tolist() == [[2, 1, 5, 3]]
    assert tokenizer.max_tokens == 9
    # A tokenizer.json may come with padding and a limit of its own.
    fixed = {"strategy": {"Fixed": 7}, "direction": "Right", "pad_to_multiple_of": None}
    fixed |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    padded = Tokenizer(json.dumps(json.loads(tokenizer.definition) | {"padding": fixed}), 4)
    ids, truncated = padded.encode(["bad", "not bad", "not bad film"])
    assert (ids.tolist(), truncated) == ([[2, 6, 3, -1], [2, 7, 6, 3], [2, 7, 6, 3]], 1)


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("bert", {"files": {"config.json": {"model_type": "gpt2"}}}, "model_type 'gpt2'. We load"),
        (
            "vit",
            {"files": {"config.json": {"architecture": "vit_base"}}},
            "architecture 'vit_base'",
        ),
        ("dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn True"),
        ("bert", {"position_embedding_type": "relative_key"}, "'relative_key', not 'absolute'"),
        ("bert", {"is_decoder": True}, "is_decoder True"),
        ("bert", {"hidden_act": "silu"}, "activation 'silu'"),
        ("bert", {"num_hidden_layers": 1}, "no place for encoder.layer.1"),
        ("bert", {"num_hidden_layers": 3}, "No tensor holds the kernel of query in layer 2"),
        ("bert", {"intermediate_size": 16}, r"of shape \(16, 8\), not \(12, 8\)"),
        ("bert", {"vocab_size": 5}, "more ids than its network"),
        ("bert", {"files": sentence_files("weightedmean_tokens")}, "pools by 'weightedmean'"),
        ("bert", {"files": sentence_files("mean_sqrt_len_tokens")}, "pools by 'mean_sqrt_len'"),
        ("bert", {"files": sentence_files(last="Dense")}, "has a Dense module"),
        ("vit", {"change": lambda t: {k: v * np.nan for k, v in t.items()}}, "not finite"),
        ("vit", {"files": {"preprocessor_config.json": {"size": [32, 48]}}}, "must be square"),
    ],
)
def test_what_we_cannot_follow_is_refused(model_type, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_backbone(save(tmp_path, model_type, **options))


def test_a_transformer_is_no_resnet_and_texts_come_in_a_list(tmp_path):
    with pytest.raises(InputError, match="is no ResNet"):
        load_resnet("random_vit")
    for texts, message in (("good", "list of texts"), (["good", None], "Row 1"), ([], "no texts")):
        with pytest.raises(InputError, match=message):
            extract_features(load_backbone("random_bert"), texts, cache=tmp_path)
