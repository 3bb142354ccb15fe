"""The reported games, with their trained agents."""

import types
from typing import Any

import jax
from etils import epath

from ood_jax.algorithms import Population, ReferentialGame
from ood_jax.algorithms.games.game import Agents
from ood_jax.errors import choose, require_count
from ood_jax.studies.games.config import SWEPT, SYMBOLIC_ENCODERS, VISUAL_ENCODERS
from ood_jax.studies.games.report.scores import selected
from ood_jax.studies.games.trials.agents import build_game
from ood_jax.studies.shared import kept
from ood_jax.sweep import Record, Results
from ood_jax.sweep.kept import Place


def chosen_runs(results: Results) -> list[tuple[Record, int]]:
    """The runs whose agents are kept, each with its last step."""
    return [(one.record, one.step) for setting in selected(results) for one in setting.finished]


def load_model(
    workdir: epath.PathLike,
    encoder: str | None = None,
    seed: int = 0,
    *,
    speaker: int = 0,
    listener: int = 0,
    own: Any = None,
    **swept: Any,
) -> tuple[ReferentialGame, Agents]:
    """A reported game and one pair's variables, from a finished games sweep.

    The game's `speak`, `hear`, `see` and `rollout` take them. Its channel has the config's
    temperature, which only further training would read.

    Args:
        workdir: The sweep's folder or bucket path.
        encoder: Its name in the report, if the sweep has several.
        seed: Which seed's.
        speaker: Which of a population's, from 0.
        listener: The same.
        own: Your own encoder's module, function or FILE.py:NAME, which is not stored.
        **swept: The value of each field that had several, such as `vocab_size=10`.
    """
    results = kept.finished_sweep(workdir, "games")
    wanted = {"encoder": encoder, **dict.fromkeys(SWEPT)}
    wanted |= {choose(name, SWEPT, "field"): value for name, value in swept.items()}
    chosen = kept.chosen_run(results, selected(results), wanted, seed)
    added = {"precision": "float32", "batch_norm": False}  # Older workdirs lack these fields.
    labels, config = chosen.labels, added | results.about["config"]
    for name, member in {"speaker": speaker, "listener": listener}.items():
        require_count(name, member, minimum=0, maximum=labels["population"] - 1)
    arrays = kept.kept_arrays(workdir, Place(chosen.record.run_id, chosen.step))
    built_in = [n for n in config["encoders"] if n in (*SYMBOLIC_ENCODERS, *VISUAL_ENCODERS)]
    settings: Any = types.SimpleNamespace(**config)  # A `Config` would ask for the data again.
    game = build_game(settings, kept.code_of(labels["encoder"], built_in, own), labels)
    everyone = Agents(*(kept.nested(arrays, f"agents/{side}/") for side in Agents._fields))
    return game, jax.device_put(Population.pair(everyone, speaker, listener))
