"""Kept models give the reported scores again, from a workdir alone."""

import io
import json
import pickle
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from commands import TESTS, python
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import special

from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.studies import domains

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
ENV = np.repeat(list("abc"), 80)
X = RNG.normal(size=(240, 3))
Y = (X[:, 0] + 0.7 * RNG.normal(size=240) > 0).astype(int)
TABLE = pd.DataFrame(
    {
        "age": np.where(RNG.random(240) < 0.1, np.nan, 50 + 10 * X[:, 0]).round(1),
        "job": np.where(np.arange(240) >= 230, "pilot", RNG.choice(["vet", "cook", ""], 240)),
        "dose": X[:, 1].round(2),
        "site": ENV,
        "ill": np.array(["no", "yes", "=maybe"])[np.where(X[:, 1] > 1, 2, Y)],
    }
)
SMALL = {"algorithms": "erm", "seeds": 1, "draws": 1, "steps": 20, "eval_every": 0}
OWN = """
import flax.linen as nn
from ood_jax.algorithms import ERM

class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.tanh(nn.Dense(4)(x)))

class Shifted(ERM):
    gain: float = 1.0

    def first_extra(self, key, state, batch):
        return {"means": batch.x.mean(axis=1)}

    def predict(self, state, x):
        return self.gain * super().predict(state, x - state.extra["means"].mean(axis=0))
"""


def train(workdir, **fields):
    config = domains.Config(**{**SMALL, "test_envs": "c", **fields})
    return domains.STUDY.run(config, workdir, progress=False)


def entry_of(workdir, model):
    content = json.loads((workdir / "model.json").read_text())
    return next(
        one
        for one in content["models"]
        if (one["method"], one["seed"], one["selection"])
        == (model.method, model.seed, "training_domain")
        and content["tests"][one["test"]]["held_out"] == model.held_out
    )


def assert_reproduces(workdir, model, new, labels):
    """On the run's test rows, the score of seeds.csv and the outputs that were scored."""
    entry = entry_of(workdir, model)
    file = workdir / "models" / f"{entry['run_id']}-{entry['step']}.safetensors"
    kept = safetensors.numpy.load_file(file)
    rows, outputs, (env,) = kept["test/row"], kept["test/outputs"], model.held_out  # noqa: F841
    metric = "test_accuracy" if model.classes else "test_mse"  # noqa: F841
    (reported,) = (
        pd.read_csv(workdir / "seeds.csv", dtype={"value": str})
        .query(
            "algorithm == @model.method and seed == @model.seed and task == @env "
            "and metric == @metric and selection == 'training_domain'"
        )["value"]
        .map(float)
    )
    predictions, labels = model.predict(new)[rows], np.asarray(labels)[rows]
    if model.classes is None:
        assert np.mean((predictions - labels) ** 2) == pytest.approx(reported, rel=1e-5)
        return
    assert np.mean(predictions == labels) == reported
    logits = np.c_[0 * outputs, outputs] if outputs.shape[1] == 1 else outputs
    assert_allclose(model.predict_proba(new)[rows], special.softmax(logits, axis=1), atol=2e-6)


def printed(capsys, *arguments):
    main(["predict", *map(str, arguments)])
    return pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("table") / "sweep"
    TABLE.to_csv(path := workdir.parent / "train.csv", index=False)
    fields = {"algorithms": ("erm", "dfr", "coral"), "hidden": 8, "batch_norm": True, "seeds": 2}
    fields |= {"draws": 2, "eval_every": 10, "selection": ("oracle", "training_domain")}
    fields |= {"sampler": "pooled", "test_envs": ("b", "c"), "in_turn": True}
    train(workdir, data=path, label="ill", env="site", **fields)
    path.rename(workdir.parent / "new.csv")
    return workdir


@pytest.mark.parametrize(("method", "env", "seed"), [("erm", "b", 0), ("DFR", "c", 1)])
def test_a_table_with_categories_and_gaps_under_batch_norm(table, method, env, seed):
    model = domains.load_model(table, method, env, seed)
    assert (model.classes, model.held_out) == (["=maybe", "no", "yes"], [env])
    assert_reproduces(table, model, table.parent / "new.csv", TABLE["ill"])
    shuffled = TABLE.iloc[::-1, 2::-1]
    assert_array_equal(model.predict(shuffled), model.predict(TABLE)[::-1])
    assert model.predictions(shuffled).index.equals(shuffled.index)
    assert_array_equal(model.predict(TABLE.iloc[:, :3].to_numpy()), model.predict(TABLE))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(TABLE), model.predict(TABLE))
    assert model.predictions(TABLE[:0]).shape == (0, 4)


def test_a_new_process_needs_only_the_models_and_takes_the_best_method(table, tmp_path):
    shutil.copytree(table / "models", tmp_path / "models")
    shutil.copy(table / "model.json", tmp_path)
    new = table.parent / "new.csv"
    output = python("-m", "ood_jax.launch", "predict", tmp_path, new, "--test_env=c", "--seed=1")
    scores = pd.read_csv(table / "summary.csv").query(
        "metric == 'validation_accuracy' and test_env == 'c' and selection == 'training_domain'"
    )
    best = scores.set_index("algorithm")["mean"].idxmax()
    assert f"Using {best}, which was best on validation rows" in output
    assert "10 of 240 rows hold a category that training never saw" in output
    found = pd.read_csv(io.StringIO(output[output.index("prediction,") :]), keep_default_na=False)
    names = ["prediction", "probability =maybe", "probability no", "probability yes", "unseen"]
    assert list(found) == names
    assert found["unseen"].tolist() == [""] * 230 + ["job=pilot"] * 10
    expected = domains.load_model(table, best, "c", 1).predict(TABLE)
    assert found["prediction"].tolist() == [name.replace("=", "'=") for name in expected]


def test_the_default_follows_the_validation_score_of_that_held_out_set_alone(table, tmp_path):
    shutil.copytree(table, tmp_path, dirs_exist_ok=True)
    content = json.loads((table / "model.json").read_text())
    for winner in ("erm", "dfr"):
        for one in content["models"]:
            counts = (one["selection"], one["test"]) == ("training_domain", 0)
            one["score"] = float((one["method"] == winner) == counts)
        (tmp_path / "model.json").write_text(json.dumps(content))
        assert domains.load_model(tmp_path, test_env="b").method == winner


def test_many_rows_come_in_blocks_under_one_header(table, tmp_path, capsys):
    TABLE.iloc[np.arange(9000) % 240].to_csv(tmp_path / "many.csv", index=False)
    model = domains.load_model(table, "erm", "c")
    assert [len(block) for block in model.in_blocks(tmp_path / "many.csv")] == [8192, 808]
    found = printed(capsys, table, tmp_path / "many.csv", "--method=erm", "--test_env=c")
    expected = model.predictions(TABLE).iloc[np.arange(9000) % 240]
    assert_allclose(found["probability no"], expected["probability no"], atol=2e-6)
    assert found["unseen"].tolist() == expected["unseen"].tolist()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"test_env": None}, r"Choose one with .*: b, c\. .*test_envs=none"),
        ({"test_env": "a"}, "Unknown test environment 'a'.* b, c"),
        ({"method": "irm"}, "Unknown method 'irm'"),
        ({"method": "coral"}, "did not apply"),
        ({"seed": 2}, "no seed 2"),
        ({"selection": "oracle"}, "never chooses by default"),
    ],
)
def test_a_model_that_is_not_there_is_refused(table, given, message):
    with pytest.raises(InputError, match=message):
        domains.load_model(table, **{"test_env": "c", **given})


def test_rows_that_do_not_suit_the_model_are_refused(table):
    model = domains.load_model(table, "erm", "c", selection="oracle")
    for new, message in [
        (TABLE.drop(columns=["age", "dose"]), "lacks .*'age', 'dose'"),
        (TABLE.assign(age="old"), "'age' should hold numbers"),
        (X[:, :2], "age, job, dose"),
        (table, "reads a table, and not image files"),
        ("nowhere.csv", "no file or folder"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(new)


def test_a_workdir_without_a_usable_model_says_why(table, tmp_path):
    def refusal(workdir=tmp_path):
        with pytest.raises(InputError) as raised:
            domains.load_model(workdir, "erm", "c")
        return str(raised.value)

    assert "is not a workdir" in refusal()
    assert "holds no models" in refusal(TESTS / "fixtures/format_1/domains")
    shutil.copytree(table, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.glob("models/*.safetensors"):
        file.write_bytes(file.read_bytes()[:-1])
    assert "is missing or damaged" in refusal()
    (tmp_path / "model.json").write_text('{"format_version": 1}')
    assert "model.json is damaged" in refusal()
    (tmp_path / "model.json").write_text('{"format_version": 2}')
    assert "format version 2" in refusal()
    (tmp_path / "model.json").unlink()
    next(tmp_path.glob("runs/*.jsonl")).unlink()
    assert "Run its command again to finish it" in refusal()


def test_regression_on_arrays_across_shards(tmp_path):
    x, y = (100 * X).astype(int), 1000 + 30 * X[:, 0]
    config = domains.Config(**SMALL | {"seeds": 2}, data=(x, y, ENV), test_envs="c", model="linear")
    domains.STUDY.run(config, tmp_path, shard=(0, 2), progress=False)
    with pytest.raises(InputError, match="lacks 1 of 2 runs"):
        domains.load_model(tmp_path)
    domains.STUDY.run(config, tmp_path, shard=(1, 2), progress=False)
    model = domains.load_model(tmp_path, seed=1)
    np.savez(tmp_path / "new.npz", x=x)
    np.save(tmp_path / "new.npy", x.astype(float))
    pd.DataFrame(x, columns=list("pqr")).to_csv(tmp_path / "new.csv", index=False)
    for new in (x, *tmp_path.glob("new.*")):
        assert_reproduces(tmp_path, model, new, y)
    with pytest.raises(InputError, match="no probabilities"):
        model.predict_proba(x)
    with pytest.raises(InputError, match=r"int32 arrays \[N, 3\], and this one is int64 \[240, 2"):
        model.predict(x[:, :2])


def test_own_code_is_named_again_and_checked(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "mine.py").write_text(OWN)
    fields = {"model": "mine.py:Net", "algorithms": "mine.py:Shifted", "loss": "logistic"}
    train(tmp_path / "w", data=(X, Y > 0, ENV), hyperparameters="gain=3", **fields)
    own, names = {"model": "mine.py:Net", "algorithm": "mine.py:Shifted"}, runpy.run_path("mine.py")
    model = domains.load_model("w", model=names["Net"](1), algorithm=names["Shifted"])
    assert model.predict(X).dtype == bool
    assert_reproduces(tmp_path / "w", model, X, Y > 0)
    np.save("new.npy", X)
    found = printed(capsys, "w", "new.npy", *(f"--config.{k}={fields[k]}" for k in [*fields][:2]))
    assert_array_equal(found["prediction"], model.predict(X))

    file.write_text("raise SystemExit('It was run unasked.')")
    with pytest.raises(InputError, match=r"again with --config\.model=mine\.py:Net"):
        domains.load_model("w")
    file.write_text(f"{OWN}\nUNUSED = 1")
    domains.load_model("w", **own)
    assert "mine.py has changed since training. Its outputs" in caplog.text
    for edit, cause in [(("tanh", "relu"), "other outputs"), (("(4)", "(5)"), "stored with shape")]:
        file.write_text(OWN.replace(*edit))
        with pytest.raises(InputError, match=f"mine.py has changed since training.*{cause}"):
            domains.load_model("w", **own)
    file.unlink()
    with pytest.raises(InputError, match="no longer at that path"):
        domains.load_model("w")
    with pytest.raises(InputError, match=r"There is no file mine\.py"):
        domains.load_model("w", **own)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """12-bit images, of which those of c would fit in 10 bits."""
    root = tmp_path_factory.mktemp("photos")
    names = [
        f"{env}/{kind}/{n:02}.png" for env in "ac" for kind in ("cat", "dog") for n in range(12)
    ]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        top = RNG.integers(200, 4000 if name[0] == "a" else 1000)
        Image.fromarray(RNG.integers(0, top, (8, 8)).astype(np.uint16)).save(root / name)
    return root, names, [name.split("/")[1] for name in names]


def test_images_with_a_cnn_keep_their_size_and_white_level(photos, tmp_path, capsys):
    root, names, labels = photos
    train(tmp_path, data=root, image_size=8, hidden=8, steps=4, batch_size=4)
    model = domains.load_model(tmp_path)
    arrays = np.array([Image.open(root / name) for name in names])
    np.savez(tmp_path / "new.npz", images=arrays)
    for new in (root, [root / name for name in names], arrays, tmp_path / "new.npz"):
        assert_reproduces(tmp_path, model, new, labels)
    expected = model.predict_proba(root)[24:, 1]
    found = printed(capsys, tmp_path, root / "c")
    assert found["file"].tolist() == [name[2:] for name in names[24:]]
    assert_allclose(found["probability dog"], expected, atol=2e-6)
    with pytest.raises(InputError, match=r"uint8 arrays \[N, 8, 8, 3\], and this one is float64"):
        model.predict(np.zeros((2, 8, 8, 3)))


def test_a_frozen_backbone_under_a_table_of_paths(photos, tmp_path):
    root, names, labels = photos
    frame = pd.DataFrame({"photo": names, "kind": labels, "site": [name[0] for name in names]})
    frame.to_csv(root / "list.csv", index=False)
    fields = {"label": "kind", "env": "site", "image_column": "photo", "image_size": 32, "seeds": 2}
    fields |= {"backbone": "random", "feature_cache": str(tmp_path / "cache"), "model": "linear"}
    train(tmp_path, data=root / "list.csv", **fields)
    shutil.rmtree(tmp_path / "cache")
    model = domains.load_model(tmp_path)
    assert_reproduces(tmp_path, model, root / "list.csv", labels)
    (weights,) = tmp_path.glob("backbones/*.safetensors")
    sizes = [file.stat().st_size for file in tmp_path.glob("models/*.safetensors")]
    assert len(sizes) == 2
    assert max(sizes) < weights.stat().st_size / 50
    with pytest.raises(InputError, match="Unknown image column 'photo'"):
        model.predict(frame.drop(columns="photo"))


def test_a_fine_tuned_backbone_on_grey_arrays(tmp_path):
    x, y = RNG.integers(0, 256, (48, 8, 8), np.uint8), np.arange(48) % 2
    fields = {"backbone": "random", "fine_tune": True, "augment": False, "image_size": 32}
    fields |= {"steps": 2, "batch_size": 4, "hyperparameters": "lr=0.01"}
    train(tmp_path, data=(x, y, np.repeat(["a", "c"], 24)), **fields)
    model = domains.load_model(tmp_path)
    assert_reproduces(tmp_path, model, x, y)
    (tmp_path / "new").mkdir()
    for row, image in enumerate(x):
        Image.fromarray(image).save(tmp_path / f"new/{row:02}.png")
    assert_array_equal(model.predict_proba(tmp_path / "new"), model.predict_proba(x))
