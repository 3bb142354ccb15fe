"""Hashes of what code computes, by which stored results are told from stale ones."""

import ast
import collections
import functools
import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

_FUNCTION = re.compile(r"^  func\.func \w+ ", re.MULTILINE)
_SYMBOL = re.compile(r'@(?:"[^"]*"|[\w.$-]+)')
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_DOCUMENTED = ast.Module, ast.ClassDef, ast.FunctionDef


def trace_afresh(function: Callable[..., Any], *arguments: Any) -> jax.stages.Traced:
    """A trace of the function as it is now, for `program_digest`. Its result is `out_info[0]`."""
    # JAX would reuse a trace of the same function from before a global was changed. It would also
    # drop unused arguments, after which a program that reads x looks like one that reads y.
    using_all = jax.jit(lambda *given: (function(*given), jax.lax.optimization_barrier(given)))
    return using_all.trace(*arguments)


def program_digest(traced: jax.stages.Traced) -> str:
    """A hash of a program's operations and constants, which is the same on every device.

    Comments, names and code that is never reached do not enter it.
    """
    checksum = hashlib.sha256(_main_digest(traced.lower(lowering_platforms=("cpu",)).as_text()))
    for jaxpr in _nested(traced.jaxpr):
        # JAX 0.12 leaves large constants out of the program's text.
        for constant in _constants(jaxpr):
            checksum.update(array_bytes(constant))
        # So does any version with the branches for other platforms.
        for equation in jaxpr.eqns:
            if equation.params.get("branches_platforms"):
                checksum.update(_ADDRESS.sub("", str(equation.params["branches"])).encode())
    return checksum.hexdigest()[:20]


def primitives(traced: jax.stages.Traced) -> collections.Counter[str]:
    """How often each operation is written anywhere in a program, by its name."""
    equations = (eqn for jaxpr in _nested(traced.jaxpr) for eqn in jaxpr.eqns)
    return collections.Counter(eqn.primitive.name for eqn in equations)


def array_bytes(array: Any) -> memoryview:
    """An array's or a key's values in row order, without a copy where they lie so."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array, order="C").reshape(-1).view(np.uint8).data


def source_digest(*modules: str) -> str:
    """A hash of these modules' code without comments and docstrings, for code without a trace."""
    checksum = hashlib.sha256()
    for name in modules:
        spec: Any = importlib.util.find_spec(name)
        tree = ast.parse(spec.loader.get_source(name))
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
        checksum.update(ast.unparse(tree).encode())
    return checksum.hexdigest()[:20]


def file_digest(path: str | os.PathLike) -> str:
    """A hash of a file's contents. Its size and time of change would survive a swap of files."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _main_digest(module: str) -> bytes:
    """Each function is known by its body, as JAX's caches decide its name and its copies."""
    head, *functions = _FUNCTION.split(module.rstrip().removesuffix("}"))
    parts = (_SYMBOL.match(text) for text in functions)
    bodies = {match[0]: match.string[match.end() :].rstrip() for match in parts if match}

    @functools.cache
    def known_by(symbol: str) -> str:
        if symbol not in bodies:  # The target of a custom call.
            return symbol
        body = _SYMBOL.sub(lambda match: known_by(match[0]), bodies[symbol])
        return hashlib.sha256(body.encode()).hexdigest()

    assert "@main" in bodies, head
    return known_by("@main").encode()


def _nested(jaxpr: Any) -> Iterator[Any]:
    yield jaxpr
    for eqn in jaxpr.eqns:
        for param in eqn.params.values():
            for inner in param if isinstance(param, tuple | list) else [param]:
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from _nested(inner)


def _constants(jaxpr: Any) -> list[Any]:
    atoms = [*(atom for eqn in jaxpr.eqns for atom in eqn.invars), *jaxpr.outvars]
    literals = [atom.val for atom in atoms if isinstance(atom, core.Literal) and np.ndim(atom.val)]
    return [*getattr(jaxpr, "consts", ()), *literals]
