"""Text and transformers in the studies, from a table to a model that predicts."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tiny_transformers import save, sentence_files

from ood_jax.data import Dataset, tinted_digits
from ood_jax.errors import InputError
from ood_jax.pretrained import load_backbone
from ood_jax.studies import continual, difficulty, domains, games
from ood_jax.studies.domains.trials.texts import repeated_texts

slow = pytest.mark.slow
SMALL = {"algorithms": "erm", "seeds": 1, "draws": 1, "steps": 60, "eval_every": 0}


def reviews(rows=180):
    """`liked` follows from the text, and `wanted` from the text and the shelf together."""
    rng = np.random.default_rng(0)
    liked, is_top = rng.integers(0, 2, (2, rows))
    filler = [" ".join(rng.choice(["film", "!", "films"], rng.integers(0, 4))) for _ in liked]
    return pd.DataFrame(
        {
            "review": np.char.add(np.where(liked, "Good ", "bad "), filler),
            "shelf": np.where(is_top, "top", "low"),
            "site": np.resize(list("abc"), rows),
            "liked": liked,
            "wanted": liked & is_top,
        }
    )


TABLE = reviews()
ALONE = {"label": "liked", "ignore": ("shelf", "wanted")}
BESIDE = {"label": "wanted", "ignore": ("liked",)}


def config(**fields):
    roles = {"data": TABLE, "env": "site", "text_column": "review", "test_envs": "c"}
    return domains.Config(**roles | SMALL | {"batch_size": 16} | fields)


def learnt(settings, workdir, new=TABLE, least=0.95, atol=1e-4, **own):
    """Runs the study, and holds each stored model to the test predictions that it reported."""
    report = domains.STUDY.run(settings, workdir)
    for method, rows in pd.read_parquet(workdir / "predictions.parquet").groupby("algorithm"):
        assert (rows["prediction"] == rows["label"]).mean() >= least
        model = domains.load_model(workdir, method, **own)
        expected = rows.filter(like="probability")
        assert_allclose(model.predict_proba(new)[rows["row"]], expected, atol=atol)
    return report.to_markdown(), model


def test_ngrams_need_no_backbone(tmp_path):
    settings = config(**ALONE, ngram_features=256, model="linear", hyperparameters="lr=0.1")
    page, model = learnt(settings, tmp_path, TABLE["review"])
    assert "hashed to 256 features" in page
    assert model.predict(["GOOD", "bad"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="put them in a list"):
        model.predict("good " * 100)


@slow
def test_streamed_ngrams_join_the_other_columns(tmp_path):
    settings = config(**BESIDE, ngram_features=64, hyperparameters="lr=0.03", stream=True)
    _, model = learnt(settings, tmp_path, TABLE[["shelf", "review"]])
    with pytest.raises(InputError, match="the columns review, shelf"):
        model.predict(["good"])


@slow
def test_frozen_features_join_the_other_columns(tmp_path):
    folder = save(tmp_path / "bert", "bert", sentence_files())
    methods = {"algorithms": ("erm", "boosted_trees"), "hyperparameters": "erm.lr=0.03"}
    settings = config(**BESIDE, **methods, backbone=folder, max_tokens=5, stream=True)
    domains.STUDY.dry_run(dataclasses.replace(settings, feature_cache=str(tmp_path / "cache")))
    assert not (tmp_path / "cache").exists()
    page, _ = learnt(settings, tmp_path / "results", least=0.9)
    words = TABLE["review"].str.replace("films", "film s").str.split().str.len()
    assert f"{(words > 3).sum()} of 180 texts" in page


@slow
def test_fine_tuning_streams_in_bfloat16_and_its_model_needs_no_other_file(tmp_path):
    tuning = {"fine_tune": True, "precision": "bfloat16", "stream": True, "dropout": 0.05}
    settings = config(**BESIDE, **tuning, backbone="random_bert", hyperparameters="lr=0.01")
    learnt(settings, tmp_path, least=0.9, atol=0.03)


class Bag(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        words = nn.Embed(11, 4)(x["ids"]).mean(axis=1, where=x["mask"][..., None])
        return nn.Dense(self.outputs)(jax.numpy.hstack([words, x["columns"]]))


@slow
def test_your_own_model_gets_ids_and_a_mask(tmp_path):
    own = {"model": Bag, "tokenizer": save(tmp_path / "bert", "bert"), "max_tokens": 12}
    uneven = {"data": TABLE[:170], "batch_size": 0}  # So that batches have padding.
    learnt(
        config(**BESIDE, **own, **uneven, hyperparameters="lr=0.1"), tmp_path / "results", model=Bag
    )


@slow
@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_vision_transformer_predicts_files_as_it_was_tested(fine_tune, tmp_path):
    cropped = {"size": {"shortest_edge": 40}, "crop_size": 32}
    folder = save(tmp_path / "dino", "dinov2", {"preprocessor_config.json": cropped})
    rng, paths = np.random.default_rng(0), [tmp_path / f"{row}.png" for row in TABLE.index]
    for path, liked in zip(paths, TABLE["liked"], strict=True):
        Image.fromarray(rng.integers(0, 128, (30, 50, 3), np.uint8) + np.uint8(127 * liked)).save(
            path
        )
    table = TABLE.assign(file=[*map(str, paths)])
    fields = {"data": table, "text_column": None, "image_column": "file", "backbone": folder}
    settings = config(**ALONE, **fields, fine_tune=fine_tune, hyperparameters="lr=0.01")
    page, _ = learnt(settings, tmp_path / "results", table)
    assert "at 32 pixels" in page


@slow
def test_the_difficulty_study_probes_text(tmp_path):
    table = TABLE.assign(unclear=np.resize(["01/02/2020", "02/03/2020"], len(TABLE)))
    roles = {"data": table, "label": "liked", "env": "site", "text_column": "review"}
    settings = difficulty.Config(**roles, backbone="random_bert", test_envs="c", seeds=1)
    rows = difficulty.STUDY.trials(settings)[0].data.arrays
    backbone = load_backbone("random_bert")
    stages = jax.jit(type(backbone).features)(backbone, backbone.tokenizer(TABLE["review"]))
    assert_allclose(jax.tree.leaves(rows)[0], np.hstack(stages), atol=1e-4)
    assert "on a tiny untrained BERT." in difficulty.STUDY.run(settings, tmp_path).to_markdown()


@slow
def test_the_visual_game_plays_on_a_vision_transformers_features():
    images = tinted_digits().x[::10]
    images = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
    fields = {"backbone": "random_vit", "image_size": 32, "distractors": 3, "blobs": 0}
    (trial,) = games.STUDY.trials(games.Config(game="visual", data=images, draws=1, **fields))
    found = np.asarray(jax.tree.leaves(trial.data)[0])
    expected = jax.jit(lambda backbone: backbone.features(images)[-1])(load_backbone("random_vit"))
    assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-4)


def test_repeated_texts_are_noted():
    dataset = Dataset.from_arrays([*"aabb", "", ""], [0, 1] * 3, [0, 0, 0, 1, 1, 1])
    across, within = repeated_texts(dataset)
    assert across.startswith("2 of 6 rows have a text that is also in another environment")
    assert within.startswith("1 of 6 rows repeat an earlier text of their environment")


def test_studies_of_images_refuse_text():
    with pytest.raises(InputError, match=r"The data is images, and .* reads text"):
        games.STUDY.trials(
            games.Config(game="visual", made_up_digits=True, backbone="random_bert", distractors=3)
        )
    with pytest.raises(InputError, match="This data is text"):
        continual.STUDY.trials(continual.Config(data=(TABLE["review"], TABLE["liked"])))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backbone": "random_vit"}, "The data is text, and a tiny untrained ViT reads images"),
        ({"backbone": "random_bert", "text_column": None}, "set image_column or text_column"),
        ({"backbone": "random_bert", "max_tokens": 65}, "max_tokens must be at most 64"),
        ({"backbone": "random_bert", "ngram_features": 64}, "ngram_features must be unset"),
        ({"backbone": "random_bert", "fine_tune": True, "augment": True}, "augment needs colour"),
        ({"backbone": "random_bert", "fine_tune": True, "batch_norm": True}, "has no batch norm"),
        ({"tokenizer": "random_bert"}, "tokenizer is for your own model"),
        ({"max_tokens": 8}, "N-grams cut no text"),
        ({"ngram_features": 100}, "multiple of 8"),
        ({"ngram_features": 64, "text_column": None}, "Set text_column"),
        ({"image_column": "shelf"}, "images or text"),
        ({"algorithms": "boosted_trees"}, "only as a backbone's frozen features"),
    ],
)
def test_refusals_come_before_any_feature(fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        domains.STUDY.trials(config(**ALONE, **fields, feature_cache=str(tmp_path)))
    assert not list(tmp_path.iterdir())
