"""`ood-jax predict`, for the workdir of a domains or a dro study."""

import contextlib
import json
from collections.abc import Iterable

import pandas as pd
from etils import epath

from ood_jax.analysis.text import to_csv
from ood_jax.errors import InputError
from ood_jax.launch.flags import FLAGS
from ood_jax.studies import domains, dro
from ood_jax.sweep.workdir import Workdir

CHOICES = ("method", "test_env", "seed", "selection")
FIELDS = ("model", "algorithms", "sheet", "image_column", "text_column")


def predict(workdir: str, new: str, fields: dict[str, str]) -> None:
    """Prints the predictions as CSV. `fields` are those of `FIELDS` that were given."""
    study = _study_of(epath.Path(workdir).expanduser())
    if study not in ("domains", "dro", None):
        advice = f" In Python, use {study}.load_model." if study in ("vision", "games") else ""
        raise InputError(f"`ood-jax predict` is for domains and dro, and this is {study}.{advice}")
    for number, block in enumerate(
        (_domains if study == "domains" else _dro)(workdir, new, fields)
    ):
        print(to_csv(block, header=number == 0), end="")


def _domains(workdir: str, new: str, fields: dict[str, str]) -> Iterable[pd.DataFrame]:
    model = domains.load_model(
        workdir,
        FLAGS.method,
        FLAGS.test_env,
        FLAGS.seed,
        selection=FLAGS.selection,
        model=fields.get("model"),
        algorithm=fields.get("algorithms"),
    )
    return model.in_blocks(new, *map(fields.get, ("sheet", "image_column", "text_column")))


def _dro(workdir: str, new: str, fields: dict[str, str]) -> Iterable[pd.DataFrame]:
    model = dro.load_model(workdir, fields.get("model"))
    others = [f"--{name}" for name in CHOICES if FLAGS[name].present and name != "method"]
    others += [f"--config.{name}" for name in fields if name not in ("model", "sheet")]
    if others:
        raise InputError(f"{others[0]} is for a domains workdir. dro keeps one seed's two models.")
    return [model.predict(new, FLAGS.method or "dro", fields.get("sheet"))]


def _study_of(path: epath.Path) -> str | None:
    """That of a workdir or its model.json, which may have been copied without the rest."""
    with contextlib.suppress(OSError, AttributeError, ValueError):
        file = path / "model.json" if path.is_dir() else path
        return json.loads(file.read_bytes()).get("study", "dro")
    manifest = Workdir(path).read_manifest()
    return manifest.about.get("study") if manifest else None
