"""The manual's links lead somewhere, its commands are real, and its code runs."""

import collections
import dataclasses
import functools
import re
import shlex

import pytest
from commands import TESTS, python

import ood_jax
from ood_jax.errors import InputError
from ood_jax.launch.flags import FLAGS, parse
from ood_jax.launch.settings import resolve
from ood_jax.studies import STUDIES

pytestmark = pytest.mark.slow

ROOT = TESTS.parent
WRITTEN = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
GENERATED = sorted(ROOT.glob("docs/api/*.md"))
FIELDS = {f.name for study in STUDIES.values() for f in dataclasses.fields(study.config_type)}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return [code for found, code in FENCE.findall(read(page)) if found == language]


def prose(page):
    return FENCE.sub("", read(page))


@functools.cache
def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    slugs = collections.Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
    )
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def commands(page):
    """The arguments of each `ood-jax` in a shell block or a code span."""
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    for line in [*lines, *spans]:
        if found := re.search(r"(?:^|[\s/])ood-jax ([^>&|']*)", line):
            yield shlex.split(re.sub(r"\$\w+", "0", found[1]), comments=True)


def check(arguments):
    """Checks all that the launcher does before it reads data."""
    words, overrides = parse([word for word in arguments if word != "--help"], FIELDS)
    if words and words[0] not in ("check", "inspect", "report", "predict", "STUDY"):
        (name,) = words
        resolve(STUDIES[name], FLAGS.config, overrides)


@each_page(WRITTEN + GENERATED)
def test_links_resolve(page):
    text = re.sub(r"`[^`]+`", "", prose(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page(WRITTEN)
def test_commands_name_real_studies_configs_flags_and_fields(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for arguments in commands(page):
        check(arguments)
    assert set(re.findall(r"--config\.([a-z_\d]+)", read(page))) <= FIELDS


@each_page(WRITTEN)
def test_names_such_as_ops_cvar_exist(page):
    for package, name in re.findall(rf"`({'|'.join(ood_jax.__all__)})\.(\w+)[`(]", prose(page)):
        assert name in ("py", "md") or hasattr(getattr(ood_jax, package), name)


@pytest.mark.parametrize(
    "command",
    ["linar", "linear --config=fast", "linear --config.label=y", "linear --fast", "dro a"],
)
def test_a_wrong_command_would_be_noticed(command, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Run `ood-jax {command}`.\n\n```sh\nood-jax \\\n  {command}  # So.\n```\n")
    assert list(commands(page)) == [command.split()] * 2
    with pytest.raises((InputError, KeyError, ValueError)):
        check(command.split())


@each_page([page for page in WRITTEN if blocks(page, "python")])
def test_the_code_runs(page, tmp_path):
    assert "nan" not in python("-c", "\n".join(blocks(page, "python")), cwd=tmp_path).lower()
