"""Writes docs/api/ from the docstrings: python tools/api_reference.py

The imported package says what is exported and which fields a class has. Every type and default is
read from the source, so that the pages do not depend on the version of Python or JAX.
"""

import collections
import dataclasses
import functools
import importlib
import inspect
import pathlib
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import griffe

ROOT = pathlib.Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs" / "api"
PACKAGES = (
    *("ops", "nets", "data", "pretrained", "algorithms"),
    *("sweep", "analysis", "studies", "estimators", "errors"),
)

_NOTICE = "<!-- Made from the docstrings by `make docs`. Edit those, not this page. -->"
_INTRODUCTION = """\
These are the public names. A class lists all of its fields in the constructor's order, and links to
its base for the methods that it inherits. A field marked `static` is no leaf of the pytree, so
another value compiles again."""
_STARS = {"var_positional": "*", "var_keyword": "**"}


@dataclasses.dataclass(frozen=True)
class Export:
    """A name in an `__all__`. `name` is relative to the page's package, as in `linear.Config`."""

    page: str
    name: str
    value: Any
    source: Any

    @property
    def docstring(self) -> str:
        return self.source.docstring.value if self.source.docstring else ""


@functools.cache
def _tree() -> Any:
    return griffe.load("ood_jax", search_paths=[ROOT], allow_inspection=False)


def _source(module: str, name: str = "") -> Any:
    path = f"{module}.{name}".strip(".").removeprefix("ood_jax.")
    found = _tree()[path]
    return found.final_target if found.is_alias else found


def exports(page: str, prefix: str = "") -> Iterator[Export]:
    """A package's names, and then each module that it exports, followed by that one's."""
    module = importlib.import_module(f"ood_jax.{page}.{prefix}".strip("."))
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.casefold)}
    for name, value in sorted(values.items(), key=lambda item: inspect.ismodule(item[1])):
        # A function may share its module's name, which the source alone cannot tell apart.
        home = value.__module__ if hasattr(value, "__qualname__") else module.__name__
        is_ours = home.startswith("ood_jax.")
        yield Export(
            page, prefix + name, value, _source(home if is_ours else module.__name__, name)
        )
        if inspect.ismodule(value):
            yield from exports(page, f"{prefix}{name}.")


def prose(text: str) -> str:
    """Text on one line, in which only code spans are markup."""
    parts = re.split(r"(`[^`]+`)", " ".join(text.split()))
    special = r"[\\*<$~&]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]"
    parts[::2] = [re.sub(special, r"\\\g<0>", part) for part in parts[::2]]
    line = re.sub(r"^(?=[#>+-])", r"\\", "".join(parts))
    return re.sub(r"\bdocs/(\w+\.md)", r"[\1](../\1)", line)


def markdown(docstring: str) -> list[str]:
    """The blocks of a docstring: paragraphs, lists, sections such as Args, and doctests."""
    blocks = []
    for block in filter(None, re.split(r"\n\s*\n", docstring)):
        title, _, body = block.partition("\n")
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block}\n```")
        elif block.startswith(" "):
            blocks.append(f"```text\n{textwrap.dedent(block)}\n```")
        elif block.startswith("- "):
            blocks.append("\n".join(f"- {prose(item)}" for item in f"\n{block}".split("\n- ")[1:]))
        elif body and re.fullmatch(r"[A-Z][a-z]+:", title):
            entries = re.split(r"\n(?=[\w*]+: )", textwrap.dedent(body))
            blocks += [title, "\n".join(map(_entry, entries))]
        else:
            blocks.append(prose(block))
    return blocks


def _entry(text: str) -> str:
    return "- " + prose(re.sub(r"^([\w*]+): ", r"`\1`: ", text))


def _code(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])


def _declared(name: str, annotation: object, default: object) -> str:
    return name + (f": {annotation}" if annotation else "") + (f" = {default}" if default else "")


def _signature(function: griffe.Function | griffe.Attribute) -> list[str]:
    if isinstance(function, griffe.Attribute):
        return ["@property", f"def {function.name}(self) -> {function.annotation}: ..."]
    words: list[str] = []
    for parameter in function.parameters:
        kind = parameter.kind.name if parameter.kind else ""
        if kind == "keyword_only" and not any(word.startswith("*") for word in words):
            words.append("*")
        default = None if kind in _STARS else parameter.default
        words.append(
            _declared(_STARS.get(kind, "") + parameter.name, parameter.annotation, default)
        )
    marks = sorted(function.labels & {"abstractmethod", "classmethod", "staticmethod"})
    returns = f" -> {function.returns}" if function.returns else ""
    return [
        *(f"@{mark}" for mark in marks),
        f"def {function.name}({', '.join(words)}){returns}: ...",
    ]


def _default(value: Any) -> object:
    """A field's default, without the call that declares the field."""
    if not isinstance(value, griffe.ExprCall) or value.canonical_name not in ("field", "option"):
        return value
    for argument in value.arguments:
        if not isinstance(argument, griffe.ExprKeyword):
            return argument
        if argument.name in ("default", "default_factory"):
            return argument.value if argument.name == "default" else _made(argument.value)
    return None


def _made(factory: Any) -> object:
    return factory.body if isinstance(factory, griffe.ExprLambda) else f"{factory}()"


def _ancestry(kind: type) -> list[tuple[type, Any]]:
    ours = [own for own in kind.__mro__ if own.__module__.startswith("ood_jax.")]
    return [(own, _source(own.__module__, own.__qualname__)) for own in ours]


def _fields(kind: type) -> tuple[dict[str, str], list[str]]:
    """The line of each field of a dataclass or a named tuple, and any line of it in `--help`."""
    fields = {f.name: f for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    keywords_only = all(field.kw_only for field in fields.values())
    lines, helps = {}, []
    for name in fields or getattr(kind, "_fields", {}):
        owners = [source for _, source in _ancestry(kind) if name in source.members]
        if name.startswith("_") or not owners:
            continue
        attribute, field = owners[0].members[name], fields.get(name)
        metadata = field.metadata if field else {}
        marks = {
            "static": not metadata.get("pytree_node", True),
            "keyword only": field and field.kw_only and not keywords_only,
        }
        comment = ", ".join(mark for mark, holds in marks.items() if holds)
        line = _declared(name, attribute.annotation, _default(attribute.value))
        lines[name] = f"{line}  # {comment}" if comment else line
        helps += [_entry(f"{name}: {metadata['help']}")] if "help" in metadata else []
    return ({"_": "_: KW_ONLY"} if lines and fields and keywords_only else {}) | lines, helps


def _class(export: Export, links: Mapping[type, str]) -> list[str]:
    ancestry = _ancestry(export.value)
    public = [own for own, _ in ancestry[1:] if own in links]
    # What comes from a base without an entry of its own is listed here.
    members: dict[str, Any] = {}
    for own, source in ancestry:
        if not any(issubclass(base, own) for base in public):
            members = members | {n: m for n, m in source.members.items() if n not in members}
    lines, helps = _fields(export.value)
    methods, overridden = [], []
    for name, member in members.items():
        is_special = name == "__call__" or (name == "__init__" and member.lineno)
        if name in lines or name == "setup" or (name.startswith("_") and not is_special):
            continue
        if member.is_attribute and "property" not in member.labels:
            if "class-attribute" in member.labels:
                lines[name] = _declared(name, "ClassVar", member.value)
        elif not member.docstring and any(hasattr(base, name) for base in public):
            overridden.append(f"`{name}`")
        else:
            text = member.docstring.value if member.docstring else ""
            methods += [_code(*_signature(member)), *markdown(text)]
    bases = ", ".join(map(str, export.source.bases))
    head = f"class {export.source.name}({bases}):"
    blocks = [_code(head, *(f"    {line}" for line in lines.values() or ["..."]))]
    blocks += [*markdown(export.docstring), "\n".join(helps)]
    if public:
        inherits = f"Inherits from {', '.join(links[base] for base in public)}."
        blocks.append(inherits + (f" Overrides {', '.join(overridden)}." if overridden else ""))
    return blocks + methods


def _blocks(export: Export, links: Mapping[type, str]) -> list[str]:
    source, value = export.source, export.value
    if source.is_class:
        return _class(export, links)
    if source.is_function:
        return [_code(*_signature(source)), *markdown(export.docstring)]
    blocks = markdown(export.docstring)
    if isinstance(value, Mapping | tuple):
        word = "Keys" if isinstance(value, Mapping) else "Values"
        blocks.append(f"{word}: {', '.join(f'`{key}`' for key in value)}.")
    elif type(value) in links:
        blocks.append(f"An instance of {links[type(value)]}.")
    elif source.is_attribute:
        blocks.insert(0, _code(_declared(source.name, source.annotation, source.value)))
    return blocks


def _anchors(found: list[Export]) -> dict[str, str]:
    """As GitHub numbers them, since names such as `NMI` and `nmi` differ in case alone."""
    seen: collections.Counter[str] = collections.Counter()
    anchors = {}
    for export in found:
        slug = export.name.lower().replace(".", "")
        anchors[export.name] = f"#{slug}-{seen[slug]}" if seen[slug] else f"#{slug}"
        seen[slug] += 1
    return anchors


def _formatted(blocks: list[str]) -> str:
    """Ruff wraps the signatures, as `make lint` expects of any page."""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename=page.md"]
    text = "\n\n".join(filter(None, [_NOTICE, *blocks])) + "\n"
    return subprocess.check_output(command, input=text, cwd=ROOT, encoding="utf-8")


def pages() -> dict[str, str]:
    """The text of each file of docs/api/."""
    found = {page: list(exports(page)) for page in PACKAGES}
    anchors = {page: _anchors(own) for page, own in found.items()}
    links = {
        export.value: f"[`{export.name}`]({page}.md{anchors[page][export.name]})"
        for page, own in found.items()
        for export in own
        if export.source.is_class
    }
    texts, rows = {}, ["| Package | Has |", "|---|---|"]
    for page, own in found.items():
        summary = markdown(_source(f"ood_jax.{page}").docstring.value)
        contents = ", ".join(f"[`{name}`]({anchor})" for name, anchor in anchors[page].items())
        blocks = [f"# `ood_jax.{page}`", *summary, contents]
        for export in own:
            level = "#" * (2 + export.name.count("."))
            blocks += [f"{level} `{export.name}`", *_blocks(export, links)]
        texts[f"{page}.md"] = _formatted(blocks)
        rows.append(f"| [`ood_jax.{page}`]({page}.md) | {summary[0]} |")
    return texts | {"README.md": _formatted(["# API reference", _INTRODUCTION, "\n".join(rows)])}


def main() -> None:
    texts = pages()
    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.md"):
        old.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
