"""model.json, which lists a launch's reported learners with all that applying them needs."""

import dataclasses
import hashlib
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath

from ood_jax.data import Tokenizer
from ood_jax.errors import InputError, choose, require_count
from ood_jax.studies.continual.data.inputs import Inputs
from ood_jax.studies.shared.model_file import (
    model_contents,
    model_json,
)
from ood_jax.studies.shared.new_rows import Layout
from ood_jax.studies.shared.stored_backbones import Files, StoredBackbone
from ood_jax.sweep.kept import read_arrays, to_bytes

FORMAT_VERSION = 1


class Entry(NamedTuple):
    """A reported run.

    Attributes:
        method: Its learner's name in the report, and its value of any swept field.
        seed: The run's.
        run_id: With `tasks`, it names the file of its arrays.
        tasks: How many it learnt.
        score: Its final validation accuracy, if there were validation rows.
        spec: From `restored.describe`.
        check: If any code is the user's, the scores that this must reproduce.
    """

    method: str
    seed: int
    run_id: str
    tasks: int
    score: float | None
    spec: dict[str, Any]
    check: list[list[float]] | None


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """The contents of model.json.

    Attributes:
        layout: How new rows are read.
        image_size: As in `Inputs`.
        backbone: If there is one.
        scaling: The file of the arrays of `Inputs` and of any tokenizer, if there are any.
        shape: That of one input of a learner.
        dtype: Its type.
        classes: As the labels have them, in the order of the stream.
        models: The reported runs.
    """

    layout: Layout
    image_size: int | None
    backbone: StoredBackbone | None
    scaling: str | None
    shape: list[int]
    dtype: str
    classes: list[Any]
    models: list[Entry]

    def to_json(self) -> str:
        """The text of the file."""
        return model_json(self, "continual", FORMAT_VERSION)

    @classmethod
    def read(cls, file: epath.Path) -> Self:
        """The inverse of `to_json`."""
        with model_contents(file, "continual", FORMAT_VERSION) as content:
            fields = {field.name: content[field.name] for field in dataclasses.fields(cls)}
            fields["layout"] = Layout.from_dict(content["layout"])
            fields["backbone"] = content["backbone"] and StoredBackbone(**content["backbone"])
            fields["models"] = [Entry(**entry) for entry in content["models"]]
            return cls(**fields)

    def inputs(self, folder: epath.Path) -> Inputs:
        """As they were in training, with the files of this workdir."""
        inputs = Inputs(self.layout, self.image_size, self.backbone and self.backbone.read(folder))
        if not self.scaling:
            return inputs
        try:
            with (folder / self.scaling).open("rb") as file:
                arrays = read_arrays(file)[0]
            if inputs.backbone and "tokenizer" in arrays:
                parts = arrays["tokenizer"].tobytes().decode(), arrays["max_tokens"].item()
                backbone = inputs.backbone.replace(tokenizer=Tokenizer(*parts))
                inputs = inputs._replace(backbone=backbone)
            return inputs._replace(
                limits=arrays["limits"], is_seen=arrays.get("is_seen"), is_open="is_open" in arrays
            )
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"The inputs' scaling, {folder / self.scaling}, is missing or damaged. Run the "
                "study's command again to write it."
            ) from error

    def choose(self, method: str | None, seed: int) -> tuple[Entry, str]:
        """The run that `load_model` is asked for, and a sentence on any method that it chose."""
        require_count("seed", seed, minimum=0)
        if not (names := list(dict.fromkeys(one.method for one in self.models))):
            raise InputError("There is no model, as every run diverged.")
        said = ""
        if method is None and len(names) > 1:
            if any(one.score is None for one in self.models):
                raise InputError(
                    "There were no validation rows to compare the learners on. Set method to one "
                    f"of: {', '.join(names)}."
                )
            scores: Any = {n: [one.score for one in self.models if one.method == n] for n in names}
            # A learner cannot win by diverging on its hard seeds.
            method = max(names, key=lambda name: (len(scores[name]), np.mean(scores[name])))
            others = ", ".join(name for name in names if name != method)
            said = f"Using {method}, which was best on validation rows. The others are {others}."
        method = names[0] if method is None else choose(method, names, "method")
        entries = {one.seed: one for one in self.models if one.method == method}
        if seed not in entries:
            seeds = ", ".join(map(str, entries))
            raise InputError(f"{method} has no model on seed {seed}. Seeds with one: {seeds}.")
        return entries[seed], said


def stored_scaling(inputs: Inputs) -> tuple[str | None, Files]:
    """The name of the file of its arrays, and that file."""
    arrays = {n: one for n in ("limits", "is_seen") if (one := getattr(inputs, n)) is not None}
    if inputs.is_open:
        arrays["is_open"] = np.ones(1, bool)
    if inputs.backbone and (tokenizer := inputs.backbone.tokenizer):
        arrays["tokenizer"] = np.frombuffer(tokenizer.definition.encode(), np.uint8)
        arrays["max_tokens"] = np.array([tokenizer.max_tokens], np.int32)
    if not arrays:
        return None, {}
    content = to_bytes(arrays)
    file = f"scalings/{hashlib.sha256(content).hexdigest()[:20]}.safetensors"
    return file, {file: content}
