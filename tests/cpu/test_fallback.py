"""A private name of JAX that has moved costs speed on a CPU, and nothing else."""

import pathlib
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import python
from jax.interpreters import mlir

import ood_jax
from ood_jax import cpu
from ood_jax.sweep import sweep


def hide_the_table_of_rules(patch):
    patch.delattr(mlir, "_platform_specific_lowerings")


def empty_the_table_of_rules(patch):
    patch.setattr(mlir, "_platform_specific_lowerings", {})


def rename_the_parameter(patch):
    patch.setattr(mlir, "LoweringParameters", lambda rules=None: None)


def drop_the_private_argument(patch):
    lower = jax.stages.Traced.lower

    def public(self, *, lowering_platforms=None):
        return lower(self, lowering_platforms=lowering_platforms)

    patch.setattr(jax.stages.Traced, "lower", public)


def break_an_import(patch):
    patch.delattr(cpu, "lapack", raising=False)
    patch.setitem(sys.modules, "ood_jax.cpu.lapack", None)


@pytest.mark.parametrize(
    "change",
    [
        hide_the_table_of_rules,
        empty_the_table_of_rules,
        rename_the_parameter,
        drop_the_private_argument,
        break_an_import,
    ],
)
def test_a_sweep_falls_back_to_plain_jax(change, monkeypatch):
    change(monkeypatch)
    with pytest.warns(UserWarning, match="CPU lowerings do not fit"):
        results = sweep(lambda key, x: jnp.convolve(x, x), 1, data=np.array([1.0, 2.0]))
    assert results.final("value")[0, 0].tolist() == [1, 4, 4]


def test_an_error_of_the_program_itself_is_raised_without_a_warning(recwarn):
    primitive = jax.extend.core.Primitive("broken")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda context, x: {}["the program's own"])
    with pytest.raises(KeyError, match="the program's own"):
        cpu.lower(jax.jit(primitive.bind).trace(1.0))
    assert not recwarn.list


@pytest.mark.slow
def test_importing_the_engine_imports_no_cpu_lowering():
    script = "import sys, ood_jax.sweep; print(any('ood_jax.cpu.' in m for m in sys.modules))"
    assert python("-c", script).strip() == "False"


def test_no_other_package_uses_a_private_name_of_jax():
    package = pathlib.Path(ood_jax.__file__).parent
    private = re.compile(r"\b(jax|jaxlib|jnp|lax|mlir)(\.\w+)*\._[a-z]|\b_(private|override)_")
    users = {path.parent for path in package.rglob("*.py") if private.search(path.read_text())}
    assert users == {package / "cpu"}
