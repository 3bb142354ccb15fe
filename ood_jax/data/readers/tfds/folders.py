"""Where TFDS keeps prepared datasets: DATA_DIR/NAME/VERSION, or DATA_DIR/NAME/CONFIG/VERSION."""

import json
import os
import pathlib
import re

from ood_jax.errors import InputError

# Earlier releases prepared the four published sets under names of their own, in the original order.
OWN_PREFIX = "ood_jax_"
NOTES_KEY = "ood_jax_notes"  # In the metadata.json of such a folder.


def is_prepared_folder(path: str | os.PathLike) -> bool:
    """Whether `path` is a dataset that TFDS has prepared, or holds its versions or configs."""
    folder = pathlib.Path(path).expanduser()
    return _is_version(folder) or bool(_versions(folder) or _configs(folder))


def data_root(data_dir: str | os.PathLike | None) -> pathlib.Path:
    """The folder that holds all datasets, with TFDS's own default."""
    given = os.fspath(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    if "://" in given:
        raise InputError(f"The TFDS folder must be local, not {given}. Copy or mount the data.")
    return pathlib.Path(given).expanduser()


def prepared_under(root: pathlib.Path) -> dict[str, pathlib.Path]:
    """Folders by NAME and by NAME/CONFIG. Ours comes before a stock one of the same name."""
    found = {}
    for folder in sorted(_children(root), key=lambda child: child.name.startswith(OWN_PREFIX)):
        configs = _configs(folder)
        if configs or _versions(folder):
            found[folder.name.removeprefix(OWN_PREFIX)] = found[folder.name] = folder
        found |= {f"{folder.name}/{config.name}": config for config in configs}
    return found


def pick(folder: pathlib.Path, version: str = "") -> tuple[pathlib.Path, tuple[str, ...]]:
    """The default config's latest or given version, and a note if there were others."""
    if _is_version(folder):
        return folder, ()
    configs = [] if _versions(folder) else _configs(folder)
    if configs:
        names, default = [config.name for config in configs], _default_config(folder)
        # The only prepared config is not necessarily the one that the bare name means.
        if default not in names and (default or len(names) > 1):
            choices = ", ".join(f"{folder.name}/{name}" for name in names)
            raise InputError(f"Name one of the configs prepared in {folder}: {choices}.")
        folder = folder / (default or names[0])
    versions = _versions(folder)
    if not (matching := [found for found in versions if found.match(version or "*")]):
        listed = ", ".join(found.name for found in versions)
        raise InputError(f"Version {version} is not prepared in {folder}. Choices: {listed}.")
    had_choice = len(configs) > 1 or len(matching) > 1
    return matching[-1], (f"Read {matching[-1]}, of several prepared.",) if had_choice else ()


def files_of(folder: pathlib.Path) -> list[pathlib.Path]:
    """Those of one version, in order."""
    # Earlier releases left their caches in the folder.
    files = [file for file in folder.iterdir() if not file.name.startswith((".", "ood_jax_cache"))]
    return sorted(file.absolute() for file in files if file.is_file() and os.access(file, os.R_OK))


def _default_config(folder: pathlib.Path) -> str | None:
    try:
        return json.loads((folder / ".config/metadata.json").read_text())["default_config_name"]
    except (OSError, ValueError, KeyError):
        return None


def _is_version(folder: pathlib.Path) -> bool:
    # Hugging Face's folders have the first file too.
    return all(os.path.isfile(folder / name) for name in ("dataset_info.json", "features.json"))


def _versions(folder: pathlib.Path) -> list[pathlib.Path]:
    """Oldest first. An unfinished one has a longer name."""
    named = [child for child in _children(folder) if re.fullmatch(r"\d+\.\d+\.\d+", child.name)]
    return sorted(filter(_is_version, named), key=lambda v: tuple(map(int, v.name.split("."))))


def _configs(folder: pathlib.Path) -> list[pathlib.Path]:
    return [child for child in _children(folder) if _versions(child)]


def _children(folder: pathlib.Path) -> list[pathlib.Path]:
    try:
        with os.scandir(folder) as scan:
            return sorted(folder / entry.name for entry in scan if entry.is_dir())
    except OSError:
        return []
