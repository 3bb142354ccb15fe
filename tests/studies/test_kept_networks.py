"""The vision and games studies keep the final models of their chosen draws."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from commands import TESTS
from numpy.testing import assert_array_equal

from ood_jax.data import World
from ood_jax.errors import InputError
from ood_jax.studies import games, vision
from ood_jax.studies.vision.report.scores import selected
from ood_jax.sweep.experiment import generate

pytestmark = pytest.mark.slow


def test_a_vision_network_answers_as_it_did_and_only_the_chosen_draw_is_kept(tmp_path):
    sizes = {"images": 16, "validation_images": 8, "test_images": 16, "image_size": 50}
    sizes |= {"widths": (4,), "hidden": 8, "batch_size": 8, "settling_batches": 1}
    config = vision.Config(
        variants="2", models="cnn", steps=6, eval_every=3, draws=3, seeds=2, **sizes
    )
    results = vision.STUDY.run(config, tmp_path, progress=False).results
    (setting,) = selected(results)
    kept = {file.name for file in tmp_path.glob("models/*.safetensors")}
    assert kept == {f"{one.record.run_id}-6.safetensors" for one in setting.chosen}
    assert results.effort.retrained == 0

    module, variables = vision.load_model(tmp_path, seed=1)
    task = jax.jit(generate)(vision.STUDY.trials(config)[0].data, jax.random.key(1))
    images, questions, answers = (np.asarray(part)[task.test] for part in task[:3])
    logits = module.apply(variables, images / np.float32(255), questions.astype(np.float32), False)
    assert np.sum(logits.argmax(axis=-1) == answers) == setting.chosen[1].metrics["correct/all"] > 0
    with pytest.raises(InputError, match="Unknown model 'wrn28'"):
        vision.load_model(tmp_path, "wrn28")
    with pytest.raises(InputError, match="holds the vision study, not games"):
        games.load_model(tmp_path)


class Flat(nn.Module):
    width: int

    @nn.compact
    def __call__(self, objects, train):
        return nn.Dense(self.width)(objects.reshape(len(objects), -1))


def test_a_games_speaker_says_what_it_said(tmp_path):
    attributes = np.indices((6, 6)).reshape(2, -1).T
    world = World(objects=np.eye(6)[attributes], meanings=attributes)
    sizes = {"hidden": 8, "message_length": 1, "vocab_size": 5, "distractors": 2, "population": 2}
    config = games.Config(data=world, encoders=Flat, steps=10, eval_every=0, seeds=1, **sizes)
    (record,) = games.STUDY.run(config, tmp_path, progress=False).results.records.values()
    objects = jax.tree.leaves(generate(games.STUDY.trials(config)[0].data, jax.random.key(0)))[0]
    rows, said = (
        np.array(record.metrics[f"ood/{name}"][-1], int) for name in ("objects", "messages")
    )
    assert (said[0] != said[1]).any()
    for speaker in range(2):
        game, agents = games.load_model(tmp_path, speaker=speaker, own=Flat, vocab_size=5)
        assert_array_equal(
            game.speak(jax.random.key(0), agents.speaker, objects[rows]), said[speaker]
        )
    assert game.see(jax.random.key(0), agents.listener, objects).shape == (36, 8)
    with pytest.raises(InputError, match="Flat is your own"):
        games.load_model(tmp_path)


def test_a_workdir_of_the_release_has_no_models():
    with pytest.raises(InputError, match="holds no models"):
        vision.load_model(TESTS / "fixtures/format_1/vision", "cnn")
