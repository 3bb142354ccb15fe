"""A published model's files, in a folder or on the Hugging Face hub."""

import dataclasses
import json
import pathlib
from typing import Any

import numpy as np

from ood_jax.errors import InputError

WEIGHTS, CONFIG = "model.safetensors", "config.json"


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """The files of the hub's model `name`, or else those in `folder`."""

    name: str
    folder: pathlib.Path | None = None
    weights: str = WEIGHTS

    def find(self, file: str) -> pathlib.Path | None:
        """Where it is on this machine, or None if the model is known to have no such file."""
        if self.folder is not None:
            return self.folder / file if (self.folder / file).is_file() else None
        import huggingface_hub as hub

        try:
            return pathlib.Path(hub.hf_hub_download(self.name, file))
        except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
            if file != CONFIG and self._lacks(file):
                return None
            raise InputError(
                f"There is no folder {self.name}, and the Hugging Face hub did not give its {file} "
                f"({type(error).__name__}). Check the name and the connection, or give a folder "
                f"that holds {WEIGHTS} and {CONFIG}."
            ) from error

    def text(self, file: str) -> str | None:
        """Its contents, if the model has it."""
        try:
            return path.read_text("utf-8-sig") if (path := self.find(file)) else None
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from error

    def json(self, file: str, kind: type = dict) -> Any:
        """Its dict or list, which is empty if the model lacks the file."""
        text = self.text(file)
        try:
            return kind() if text is None else kind(json.loads(text))
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot read {self.find(file)}: {error}.") from error

    def tensors(self) -> dict[str, np.ndarray]:
        """The weights, by PyTorch's names."""
        import safetensors.numpy

        if (path := self.find(self.weights)) is None:
            file = self.folder / self.weights if self.folder else f"{self.weights} in {self.name}"
            raise InputError(f"There is no file {file}. Weights must be saved as safetensors.")
        try:
            return safetensors.numpy.load_file(path)
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read {path} as safetensors: {error}.") from error

    def _lacks(self, file: str) -> bool:
        """By the hub's list of files. Offline, one that was never downloaded may still exist."""
        import huggingface_hub as hub

        try:
            with hub.utils.disable_progress_bars():  # This caches the list, for use offline.
                hub.snapshot_download(self.name, allow_patterns=CONFIG)
            return all(one.path != file for one in hub.get_cached_repo_tree(self.name))
        except (OSError, ValueError, hub.errors.CachedRepoTreeNotFoundError):
            return False
