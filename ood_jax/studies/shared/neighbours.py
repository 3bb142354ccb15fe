"""Runs a user's file so that it can import the files beside it.

Each folder is a package with a name of its own, to which the file's `import` statements are
redirected. `sys.path` stays as it is, so a neighbour hides nothing from other code, and two folders
may each have a `utils.py`.
"""

import ast
import builtins
import contextlib
import hashlib
import importlib.util
import os
import pathlib
import runpy
import sys
from collections.abc import Iterator, Sequence
from importlib import machinery
from types import CodeType, ModuleType
from typing import Any

_PREFIX = "_beside_"
_folders: dict[str, "_Folder"] = {}


def run_beside_neighbours(path: pathlib.Path) -> dict[str, Any]:
    """The names that a file defines. Its neighbours are loaded again once any has been edited."""
    home = path.resolve().parent
    package = _PREFIX + hashlib.sha256(os.fsencode(home)).hexdigest()[:12]
    folder = _folders.setdefault(package, _Folder(home, package))
    folder.refresh()
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    name = f"{package}.{path.stem.replace('.', '_')}"
    # Under its own name it would pass for the module that a neighbour may have imported.
    return runpy.run_path(str(path), {"__builtins__": folder.builtins}, f"{name}-run")


def code_digest(path: str | os.PathLike) -> str:
    """A hash of a file's code and of all neighbours that it imports, without their comments.

    It is for code that runs on the host. What is traced shows in the hash of the program.
    """
    first = pathlib.Path(path).expanduser().resolve()
    files, checksum = [first], hashlib.sha256()
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:  # Python will say so, if that import is ever reached.
            continue
        checksum.update(hashlib.sha256(ast.unparse(tree).encode()).digest())
        files += [
            new for new in dict.fromkeys(_imported(tree, file, first.parent)) if new not in files
        ]
    return checksum.hexdigest()[:20]


class _Folder:
    """A folder's package, and the source of each module of it that is loaded."""

    def __init__(self, home: pathlib.Path, package: str) -> None:
        self.home, self.package = home, package
        self.sources: dict[str, bytes] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}

    def refresh(self) -> None:
        """Makes the package, anew if a source has changed, as the others may hold its old names."""
        if self.package in sys.modules and self._is_current():
            return
        self.sources.clear()
        for name in [name for name in sys.modules if name.partition(".")[0] == self.package]:
            del sys.modules[name]
        spec = machinery.ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = [str(self.home)]
        sys.modules[self.package] = importlib.util.module_from_spec(spec)

    def _is_current(self) -> bool:
        with contextlib.suppress(OSError):
            return all(pathlib.Path(p).read_bytes() == text for p, text in self.sources.items())
        return False

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not _is_neighbour(top, self.home):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> machinery.ModuleSpec | None:
        if name.partition(".")[0] not in _folders or not path:
            return None
        loaders = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_Loader, [".py"])
        # A new finder has no stale listing of the folder.
        return machinery.FileFinder(next(iter(path)), *loaders).find_spec(name)


class _Loader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Python would run old bytecode after an edit that keeps the file's size and second.
        source = _folders[fullname.partition(".")[0]].sources[self.path] = self.get_data(self.path)
        return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _folders[self.name.partition(".")[0]].builtins
        super().exec_module(module)


def _is_neighbour(name: str, home: pathlib.Path) -> bool:
    """Whether the folder has such a module, and Python and the installed packages have none."""
    if name in sys.stdlib_module_names or name == "ood_jax":
        return False
    if (home / f"{name}.py").is_file() or (home / name / "__init__.py").is_file():
        places = [place for place in sys.path if place.endswith(("site-packages", "dist-packages"))]
        installed = machinery.PathFinder.find_spec(name, places)
        return not (installed and installed.origin)
    if not (home / name).is_dir():
        return False
    # As in Python, a folder without __init__.py gives way to any module that can be imported.
    other = importlib.util.find_spec(name)
    return not (other and other.origin) and any((home / name).rglob("*.py"))


def _imported(tree: ast.AST, file: pathlib.Path, home: pathlib.Path) -> Iterator[pathlib.Path]:
    """The neighbours' files that any import statement in this one may load."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        for alias in node.names:
            parts = f"{start}.{alias.name}".strip(".").split(".")
            if level > len(file.parents) or not (level or _is_neighbour(parts[0], home)):
                continue
            place = file.parents[level - 1] if level else home
            for part in parts:
                place /= part
                candidates = place / "__init__.py", place.with_name(f"{part}.py")
                yield from filter(pathlib.Path.is_file, candidates)
