"""The attributes of a user's table or World: which are quantities, and how runs record them."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pandas as pd

from ood_jax import data
from ood_jax.analysis.meanings import Attributes, is_quantity, read_attributes
from ood_jax.data.tables import find_column
from ood_jax.data.tables.cells import Reading, Table
from ood_jax.data.tables.columns import read_quantity, require_numbers
from ood_jax.data.tables.roles import name_combinations
from ood_jax.data.tables.summaries import keep_examples
from ood_jax.data.tasks.worlds import graph_meanings
from ood_jax.errors import InputError, some
from ood_jax.nets import Graphs
from ood_jax.studies.games.config import Config
from ood_jax.studies.games.data.meanings import Meanings
from ood_jax.studies.shared.sources import reading_of


@dataclasses.dataclass
class Symbolic:
    """A world, and how to measure its meanings if it has any.

    `values` names each attribute's values, where they have names. A quantity has its own name only.
    """

    world: data.World
    meanings: Meanings | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    values: list[list[str]] | None = None


def of_trees(world: data.World, config: Config) -> Symbolic:
    """For the trees that the study makes, whose attributes are categories."""
    quantities = np.zeros(world.meanings.shape[1], bool)
    attributes = Attributes(world.meanings, world.meanings, quantities)
    return Symbolic(world, Meanings(_distance(attributes, config), quantities.tolist()))


def of_graphs(world: data.World, config: Config) -> Symbolic:
    """For a world whose meanings are `graph_meanings`."""
    _refuse_kinds(config, "graphs, which are compared by their sorted degrees and features")
    attributes = Attributes(world.meanings, world.meanings, np.array(True))
    return Symbolic(world, Meanings(_distance(attributes, config, "cityblock"), True, "graphs"))


def of_world(world: data.World, config: Config) -> Symbolic:
    """For a user's world, whose meanings [N, A] may be numbers or text."""
    if world.meanings is None:
        _refuse_kinds(config, "a World without meanings")
        if config.meaning_distance:
            raise InputError("meaning_distance needs meanings, and this World has none.")
        return Symbolic(world)
    if isinstance(graphs := world.objects, Graphs):
        # Meanings that only describe the graphs themselves must not depend on the nodes' order.
        free, degrees = graph_meanings(graphs), np.sum(graphs.adjacency, axis=-1)
        if any(np.array_equal(world.meanings, own) for own in (free, degrees)):
            return of_graphs(world._replace(meanings=free), config)
    codes, numbers, _ = read_attributes(world.meanings, quantities=False)
    names = [*map(str, range(codes.shape[1]))]
    stated = _stated(config, names, "attribute of the World")
    flags = [stated.get(name, is_quantity(own)) for name, own in zip(names, numbers.T, strict=True)]
    attributes = read_attributes(world.meanings, flags)
    recorded, meanings = _recorded(attributes, names, _distance(attributes, config))
    if world.meanings.dtype.kind in "iu" and np.abs(numbers).max() < 2**31:
        recorded, meanings = world.meanings, meanings._replace(levels=None)
    notes = _kinds_note(attributes, names, "World's attributes, counting from 0")
    return Symbolic(world._replace(meanings=recorded), meanings, notes)


def of_table(frame: pd.DataFrame, config: Config) -> Symbolic:
    """A tree for each different row."""
    table = Table(frame, Reading(**reading_of(config)), ignored=config.ignore)
    if not (names := table.features):
        raise InputError("ignore leaves the table no column.")
    keep_examples(table, np.ones(len(frame), bool))
    read, notes = [_read_column(table, name) for name in names], table.notes
    codes, numbers, flags, values = zip(*read, strict=True)
    attributes = Attributes(np.stack(codes, axis=1), np.stack(numbers, axis=1), np.array(flags))
    # Columns have units of their own, which must not decide how much each counts.
    distance = _distance(attributes, config, "seuclidean" if all(flags) else None)
    recorded, meanings = _recorded(attributes, names, distance)
    world = data.attribute_world(recorded, attributes.quantities)
    if world.size < len(frame):
        notes.append(f"Equal rows are one object, which leaves {world.size:,} of {len(frame):,}.")
    return Symbolic(world, meanings, notes + _kinds_note(attributes, names, "columns"), [*values])


def _read_column(table: Table, name: str) -> tuple[np.ndarray, np.ndarray, bool, list[str]]:
    """Its codes [N] and numbers [N], whether it is a quantity, and the names of its values."""
    cells = table.cells[name]
    is_numeric = {"number": True, "category": False}.get(cells.kind)
    quantity = read_quantity(table, name)
    numbers = quantity.values if quantity else np.full(len(cells.codes), np.nan)
    if is_numeric is False and not np.isnan(cells.point[cells.filled]).any():
        numbers = np.where(cells.filled, cells.point, np.nan)[cells.codes]
    present = numbers[~np.isnan(numbers)]
    distinct = len(np.unique(present)) if len(present) else cells.filled.sum()
    is_one_per_row = distinct >= max(10, 0.9 * cells.counts[cells.filled].sum())
    if is_one_per_row and not (len(table.features) == 1 or is_numeric or (present % 1).any()):
        raise InputError(
            f"Column {cells.name!r} has a different value in nearly every row, so it is no "
            "category. Leave it out with ignore, or if it is a quantity, name it in numeric."
        )
    if is_numeric is None:
        is_numeric = bool(len(present)) and is_quantity(present)
    if not is_numeric:
        codes, names = name_combinations(table, [name], "value")
        return codes, numbers, False, [f"{cells.name}={name}" for name in names]
    require_numbers(cells, numbers)
    if missing := len(numbers) - len(present):
        raise InputError(
            f"Column {cells.name!r} is a quantity, and has no value in {missing:,} rows. Fill "
            "those cells, remove the rows, or name the column in ignore or categorical."
        )
    return np.unique(numbers, return_inverse=True)[1], numbers, True, [cells.name]


def _recorded(
    attributes: Attributes, names: list[str], distance: str
) -> tuple[np.ndarray, Meanings]:
    """What runs record of the attributes: a quantity's value, and a category's code."""
    codes, numbers, quantities = attributes
    for at in np.flatnonzero(quantities):
        if 0 < 2**14 * np.ptp(numbers[:, at]) < np.abs(numbers[:, at]).max():
            raise InputError(
                f"Attribute {names[at]!r} varies too little for float32. Subtract "
                f"{numbers[:, at].min():.17g} from it."
            )
    levels = None
    if distance not in ("hamming", "gower") and not quantities.all():
        levels = [
            None if flag else numbers[np.unique(codes[:, at], return_index=True)[1], at].tolist()
            for at, flag in enumerate(quantities)
        ]
    table = np.where(quantities, numbers, codes).astype("float32" if quantities.any() else "int32")
    return table, Meanings(distance, quantities.tolist(), levels=levels)


def _distance(attributes: Attributes, config: Config, default: str | None = None) -> str:
    distance = str(attributes.distance(config.meaning_distance or default))
    if distance == "cosine" and not attributes.numbers.any(axis=1).all():
        raise InputError("One object's meaning is all zeros, so it has no cosine. Use euclidean.")
    return distance


def _stated(config: Config, names: Collection[str], what: str) -> dict[str, bool]:
    """Whether each attribute that the config names is a quantity."""
    categorical, numeric = (
        {find_column(name, names, what) for name in given}
        for given in (config.categorical, config.numeric)
    )
    if both := categorical & numeric:
        raise InputError(f"{min(both)!r} is in both categorical and numeric.")
    return dict.fromkeys(categorical, False) | dict.fromkeys(numeric, True)


def _refuse_kinds(config: Config, what: str) -> None:
    if config.categorical or config.numeric:
        raise InputError(f"categorical and numeric do not apply to {what}.")


def _kinds_note(attributes: Attributes, names: list[str], what: str) -> list[str]:
    """How the attributes that are numbers were read."""
    are_numbers = ~np.isnan(attributes.numbers).all(axis=0)
    kinds = {"quantities": attributes.quantities, "categories": ~attributes.quantities}
    parts = [
        f"as {kind}: {some(np.array(names)[chosen & are_numbers], 10)}"
        for kind, chosen in kinds.items()
        if (chosen & are_numbers).any()
    ]
    note = f"Of the {what}, those with numbers were read {'; '.join(parts)}."
    return [f"{note} The fields numeric and categorical change that."] if parts else []
