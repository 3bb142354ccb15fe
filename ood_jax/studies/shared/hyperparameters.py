"""A config's `hyperparameters`: what it fixes for each method, and the variants that lists make."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.errors import InputError, choose, require_number, unknown
from ood_jax.pytree import fields_of
from ood_jax.studies.shared.values import convert

HYPERPARAMETERS_HELP = "Values to fix, or lists to compare: lr=0.01,irm_v1.irm_weight=0.1,0.9."
MAX_VARIANTS = 1000
# Past these a method has no meaning, or learns nothing.
_AT_MOST_ONE = (
    "cvar_dro.alpha",
    "and_mask.tau",
    "irm_v1_scale_offset.irm_weight",
    "lisa.same_class",
    "mtl.fresh_share",
    "cnc.contrast",
    "lff.q",
    "rsc.row_share",
)
_BELOW_ONE = (
    "eqrm.alpha",
    "fishr.ema",
    "sand_mask.tau",
    "dann.beta1",
    "dann_uda.beta1",
    "cdann.beta1",
    "cb_loss.cb_beta",
    "rsc.feature_share",
    "pseudo_label.threshold",
    "icp.significance",
    "urm.noise_low",
)
_ABOVE_ZERO = (
    "cnc.temperature",
    "cad.temperature",
    "cond_cad.temperature",
    "lisa.lisa_alpha",
    "cb_loss.cb_beta",
    "self.chosen_rows",
    "xrm.pairs",
)
_SIGNED = ("eqrm.alpha", "urm.noise_low")
_WIDTHS = tuple[int, ...]
_SEQUENCES = (list, tuple, range, np.ndarray, jax.Array)
# What a decimal comma or a separator of thousands leaves behind, as in 0,01 and 1,000.
_TAIL_OF_A_NUMBER = re.compile(r"0\d+")


class Variant(NamedTuple):
    """An algorithm at one value of each hyperparameter that is listed for it.

    >>> Variant("irm_v1", {"irm_weight": 10.0, "lr": 0.01}).name
    'irm_v1 irm_weight=10 lr=0.01'
    """

    algorithm: str
    values: dict[str, Any]

    @property
    def name(self) -> str:
        """What the study calls it."""
        return " ".join([self.algorithm, *(f"{k}={as_text(v)}" for k, v in self.values.items())])


def as_text(value: Any) -> str:
    """A hyperparameter's value as the command line takes it. Different values differ as text."""
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value)) or "[]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def field_types(kind: type) -> dict[str, Any]:
    """The type of each field of a learner that a config may set."""
    simple = {t.__name__: t for t in (bool, int, float, str)}

    def type_of(field: dataclasses.Field) -> Any:
        holds_several = isinstance(field.default, _SEQUENCES) or re.search(
            "(?i)tuple|list|sequence|array", str(field.type)
        )
        name = getattr(field.type, "__name__", str(field.type))
        return simple.get(name, Sequence if holds_several else Any)

    return {f.name: type_of(f) for f in fields_of(kind) if f.name not in ("model", "loss")}


def assigned(
    given: Any,
    types: Mapping[str, Mapping[str, Any]],
    built_in: Collection[str],
    apart: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """By algorithm, what `hyperparameters` gives its fields. `types` is by algorithm too.

    The algorithms in `apart` take only the values that are given under their own names.
    """
    general, own = _parse(given, list(dict.fromkeys([*types, *built_in])))
    # A config file's dict may serve more algorithms than one command runs.
    if isinstance(given, str) and (idle := sorted(own.keys() - types.keys())):
        raise InputError(f"hyperparameters names {idle[0]}, which is not among the algorithms.")
    shared = {name: {} if name in apart else fields for name, fields in types.items()}
    known = sorted({name for fields in shared.values() for name in fields})
    for name in apart:
        if unnamed := [field for field in general if field in types[name] and field not in known]:
            raise unknown(unnamed[0], [*known, f"{name}.{unnamed[0]}"], "hyperparameter")
        if own.get(name) and not types[name]:
            raise InputError(f"{name} has no hyperparameters.")
    general = {choose(name, known, "hyperparameter"): value for name, value in general.items()}
    return {
        name: {field: value for field, value in general.items() if field in shared[name]}
        | {choose(f, fields, f"hyperparameter of {name}"): v for f, v in own.get(name, {}).items()}
        for name, fields in types.items()
    }


def variants_of(
    algorithm: str,
    given: Mapping[str, Any],
    types: Mapping[str, Any],
    check: Callable[[str, Any, Any], Any],
) -> list[tuple[Variant, dict[str, Any]]]:
    """Each combination of the listed values, with all that is fixed in it. Without a list, one.

    `check` takes ALGORITHM.FIELD, a value and its type, and gives the value as that type.
    """
    axes = {}
    for field, value in given.items():
        name = f"{algorithm}.{field}"
        values = [check(name, one, types[field]) for one in _listed(name, value, types[field])]
        if not values:
            raise InputError(f"The list for {name} is empty.")
        if len(values) > 1 and not all(map(_is_plain, values)):
            raise InputError(f"The list for {name} may hold numbers, text and booleans only.")
        axes[field] = list({as_text(one): one for one in values}.values())
    if (count := math.prod(map(len, axes.values()))) > MAX_VARIANTS:
        raise InputError(
            f"The lists make {count:,} variants of {algorithm}, and the limit is {MAX_VARIANTS:,}."
        )
    keys = [field for field, values in axes.items() if len(values) > 1]
    grid = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return [(Variant(algorithm, {key: fixed[key] for key in keys}), fixed) for fixed in grid]


def checked(name: str, value: Any, kind: Any, is_built_in: bool) -> Any:
    """The value of ALGORITHM.FIELD as its type, and within a built-in method's bounds."""
    value = convert(name, value, Any if kind is Sequence else kind)
    if kind in (int, float) and value < 0 and is_built_in and name not in _SIGNED:
        raise InputError(f"{name} must be at least 0, not {value}.")
    if name in _AT_MOST_ONE:
        require_number(name, value, at_most=1)
    if name in _ABOVE_ZERO:
        require_number(name, value, above=0)
    if name in _BELOW_ONE:
        require_number(name, value, below=1)
    return value


def _parse(given: Any, algorithms: list[str]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The values for every algorithm that has such a field, and those for one."""
    if isinstance(given, str):
        given = _pairs(given)
    if not isinstance(given, Mapping | None):
        raise InputError(f"hyperparameters must be text or a dict, not {given!r:.80}.")
    general: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {}
    for key, value in (given or {}).items():
        name, dot, field = key.partition(".")
        if dot or isinstance(value, Mapping):
            values = {field: value} if dot else value
            own.setdefault(choose(name, algorithms, "algorithm"), {}).update(values)
        elif key in algorithms:
            raise unknown(key, [f"{key}.FIELD"], "hyperparameter")
        else:
            general[key] = value
    return general, own


def _pairs(text: str) -> dict[str, str]:
    """By name, the text of its values. An item without a name continues the one before."""
    pairs: dict[str, str] = {}
    name = ""
    for item in filter(None, map(str.strip, text.split(","))):
        if "=" in item:
            name, _, value = map(str.strip, item.partition("="))
            pairs[name] = value
        elif name:
            pairs[name] += f",{item}"
        else:
            raise InputError(
                f"hyperparameters look like lr=0.01,irm_v1.irm_weight=1,10, and {item!r} does not."
            )
    return pairs


def _listed(name: str, value: Any, kind: Any) -> list[Any]:
    """The values of a list, or the one value. A field that holds several takes a list of lists."""
    if isinstance(value, str):
        return _widths_in(name, value) if kind == _WIDTHS else _values_in(name, value, kind)
    if not isinstance(value, _SEQUENCES) or getattr(value, "ndim", 1) == 0:
        return [value]
    values = value.tolist() if hasattr(value, "tolist") else list(value)
    if kind in (_WIDTHS, Sequence):
        is_nested = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
        # A field of the user's own may hold a tuple of tuples itself.
        return values if is_nested and (kind == _WIDTHS or isinstance(value, list)) else [value]
    return values


def _values_in(name: str, text: str, kind: Any) -> list[str]:
    inner = _unbracketed(text)
    if kind not in (int, float):
        return [item.strip() for item in inner.split(",")] if "," in inner else [text]
    items = inner.replace(",", " ").split()
    if inner == text and kind is int and re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        return [text]  # `convert` says that it is ambiguous.
    if any(map(_TAIL_OF_A_NUMBER.fullmatch, items[1:])):
        raise InputError(
            f"{name}={text} is ambiguous. Commas separate the values of a list, so write a number "
            "with a decimal point and without separators."
        )
    return items if items or inner != text else [text]


def _widths_in(name: str, text: str) -> list[str]:
    if groups := re.findall(r"[\[(][^\[\]()]*[\])]", text):
        rest = re.sub(r"[\[(][^\[\]()]*[\])]", "", text)
        if rest.strip("[](), "):
            raise InputError(f"Put each value of {name} in brackets, as in [64 64],[32].")
        if len(groups) > 1 or not re.search(r"\d +\d.*,|,.*\d +\d", text):
            return groups
    items = _unbracketed(text).split(",")
    if len(items) > 1 and not any(" " in item.strip() for item in items):
        raise InputError(
            f"{name}={text} is ambiguous. Put spaces between the widths of one model, or each "
            "model of a list in brackets, as in [64],[32]."
        )
    return items


def _unbracketed(text: str) -> str:
    return text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
