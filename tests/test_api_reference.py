import runpy
import types

import pytest
from commands import TESTS

import ood_jax

tool = types.SimpleNamespace(**runpy.run_path(str(TESTS.parent / "tools" / "api_reference.py")))


def test_the_committed_pages_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in tool.FOLDER.iterdir()}
    made = tool.pages()
    stale = sorted(name for name in committed | made if committed.get(name) != made.get(name))
    assert not stale, "Run `make docs`."


def test_every_public_package_has_a_page():
    assert set(ood_jax.__all__) <= set(tool.PACKAGES)


def test_every_exported_name_has_a_docstring():
    exports = [export for page in tool.PACKAGES for export in tool.exports(page)]
    assert [f"{export.page}.{export.name}" for export in exports if not export.docstring] == []


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("a * b < c, for x[E, N]\nand `a * b`.", [r"a \* b \< c, for x[E, N] and `a * b`."]),
        ("sum_{i} w_i f[x](y)\n- z", [r"sum\_{i} w_i f[x]\(y) - z"]),
        ("`a`-b", ["`a`-b"]),
        ("Is:\n\n- one,\n  wrapped\n- two", ["Is:", "- one, wrapped\n- two"]),
        ("Args:\n    x: One,\n        b: c.\n    y: 2.", ["Args:", "- `x`: One, b: c.\n- `y`: 2."]),
        (">>> 2 * 3\n6", ["```pycon\n>>> 2 * 3\n6\n```"]),
    ],
)
def test_a_docstring_is_not_mistaken_for_markup(docstring, expected):
    assert tool.markdown(docstring) == expected
