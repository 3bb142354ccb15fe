"""A user's file imports the files beside it."""

import os
import sys

import pytest

from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import linear
from ood_jax.studies.shared.fingerprints import fingerprint
from ood_jax.studies.shared.loading import named_object
from ood_jax.studies.shared.neighbours import code_digest
from ood_jax.sweep import sweep


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/', 1)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (0, 0))  # With its size, this is all that Python's bytecode goes by.
    return folder


@pytest.mark.parametrize(
    "source",
    [
        "import utils\ndef f(): return utils.VALUE",
        "from utils import *\ndef f(): return VALUE",
        "from . import utils\ndef f(): return utils.VALUE",
        "def f():\n    import utils\n    return utils.VALUE",
        "import parts.inner\ndef f(): return parts.inner.VALUE",
        "import parts.inner as i\ndef f(): return i.VALUE",
        "from parts import outer\ndef f(): return outer.VALUE",
    ],
)
def test_each_folder_has_its_own_neighbours_and_an_edit_shows(source, tmp_path):
    files = {"parts__inner": "from utils import VALUE", "parts__outer": "from .inner import VALUE"}
    path = list(sys.path)
    a, b = (write(tmp_path / n, mine=source, utils=f"VALUE = '{n}'", **files) for n in "ab")
    first, second = (named_object(f"{folder}/mine.py:f") for folder in (a, b))
    assert (first(), second()) == ("a", "b")
    before, as_metric = code_digest(a / "mine.py"), fingerprint(first)
    write(a, utils="VALUE = 'a'  # A comment.", unused="1")
    assert code_digest(a / "mine.py") == before
    write(a, utils="VALUE = 'c'")
    edited = named_object(f"{a}/mine.py:f")
    assert edited() == "c"
    assert fingerprint(edited) != as_metric
    assert code_digest(a / "mine.py") != before
    assert (sys.path, "utils" in sys.modules) == (path, False)


def test_a_neighbour_hides_no_installed_module(tmp_path):
    source = "import json, optax, ood_jax\nfrom . import json as own\nnames = json, optax, own"
    write(tmp_path, mine=source, json="OWN = 1", optax="1 / 0", ood_jax="1 / 0")
    json, optax, own = named_object(f"{tmp_path}/mine.py:names")
    assert (json, optax, own.OWN) == (sys.modules["json"], sys.modules["optax"], 1)


def test_a_failure_names_the_neighbours_line(tmp_path):
    write(tmp_path, mine="import utils", utils="\n1 / 0")
    with pytest.raises(InputError, match=r"at line 1, in utils\.py at line 2: ZeroDivision"):
        named_object(f"{tmp_path}/mine.py:f")


@pytest.mark.slow
def test_an_edited_neighbour_trains_its_runs_again(tmp_path):
    method = (
        "from ood_jax.algorithms import ERM\nimport utils\n"
        "class Mine(ERM):\n"
        "    def objective(self, risks): return utils.SIGN * risks.values.mean()"
    )
    config = (
        "from mine import Mine\n"
        "def get_config():\n"
        "    sizes = dict(seeds=1, draws=1, steps=5, n_samples=20)\n"
        "    return dict(algorithms=[Mine], problems='example1', **sizes)"
    )

    def run(sign):
        write(tmp_path, mine=method, config=config, utils=f"SIGN = {sign}")
        settings = resolve(linear.STUDY, str(tmp_path / "config.py"), {})
        trials = linear.STUDY.trials(settings)
        return sweep(trials, 1, workdir=tmp_path / "work", progress=False)

    down, up, again = run("+1"), run("-1"), run("-1")
    assert [results.effort.runs for results in (down, up, again)] == [1, 1, 0]
    assert down.final("validation_error").mean() < up.final("validation_error").mean()
