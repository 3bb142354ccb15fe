"""The world of a tree or graph game, made or read."""

import dataclasses
import pathlib
from typing import Any

import jax
import jraph
import numpy as np
import pandas as pd

from ood_jax import data
from ood_jax.data.npz import read_arrays
from ood_jax.data.table_cells import Cells, find_column, named_columns
from ood_jax.data.table_roles import name_combinations
from ood_jax.errors import InputError
from ood_jax.nets import Graphs
from ood_jax.ops.rounds import require_enough
from ood_jax.studies.games.config import Config
from ood_jax.sweep import SharedData


@dataclasses.dataclass
class Symbolic:
    """`values` names each attribute's values, where they have names."""

    world: data.World
    notes: list[str] = dataclasses.field(default_factory=list)
    values: list[list[str]] | None = None


def load(config: Config) -> tuple[SharedData, dict[str, Any]]:
    """A sweep's data, and what the report needs to know of it."""
    found, split = _world(config), data.HoldOut(config.ood_fraction, config.eval_objects)
    train, held_out = split.sizes(found.world.size)
    distractors, fewer = max(config.distractors), "Use fewer distractors or more objects"
    require_enough(found.world.size, distractors, "the world holds", f"{fewer}.")
    require_enough(train, distractors, "training has", f"{fewer}, or lower ood_fraction.")
    if config.ood_fraction:
        fix = f"{fewer}, raise ood_fraction, or set it to 0."
        require_enough(held_out, distractors, "the ood split holds", fix)
    require_enough(config.eval_objects, distractors, "eval_objects is")
    sizes = {"test": train} | ({"ood": held_out} if held_out else {})
    about = {"training": train, "sizes": sizes, "notes": found.notes, "values": found.values}
    return SharedData(found.world, split), about


def _world(config: Config) -> Symbolic:
    given = config.data
    if isinstance(given, data.World):
        return _distinct(_checked(given))
    if config.game == "tree":
        if given is None:
            return Symbolic(data.tree_world(config.properties))
        is_npz = isinstance(given, str) and given.casefold().endswith(".npz")
        if is_npz or not isinstance(given, str | pd.DataFrame):
            raise InputError(
                "For game=tree, data is a table of attributes or a World. For graphs set "
                "game=graph, and for images game=visual."
            )
        return _from_table(data.read_table(given) if isinstance(given, str) else given, config)
    if given is None:
        made: Any = config.objects, config.nodes, config.edge_probability
        return Symbolic(data.graph_world(jax.random.key(config.data_seed), *made))
    graphs = _graphs(given)
    world = data.adjacency_world(graphs)
    count = len(graphs.adjacency if isinstance(graphs, Graphs) else graphs)
    notes = [f"Isomorphic graphs count as one object, which leaves {world.size:,} of {count:,}."]
    return Symbolic(world, notes * (world.size < count))


def _from_table(frame: pd.DataFrame, config: Config) -> Symbolic:
    columns = named_columns(frame)
    notes = list(frame.attrs.get("notes", ()))
    ignored = {find_column(name, columns, "column to ignore") for name in config.ignore}
    attributes = [Cells.of(name, column) for name, column in columns.items() if name not in ignored]
    if not attributes:
        raise InputError("ignore leaves the table no column.")
    for cells in attributes:
        if len(attributes) > 1 and cells.one_per_row():
            raise InputError(
                f"Column {cells.name!r} has a different value in nearly every row, so it is no "
                "attribute. Group its values, or leave it out with ignore."
            )
    codes, names = zip(*(name_combinations([c], "value", notes) for c in attributes), strict=True)
    world = data.attribute_world(np.stack(codes, axis=1))
    if world.size < len(frame):
        notes.append(f"Equal rows are one object, which leaves {world.size:,} of {len(frame):,}.")
    values = [[f"{c.name}={n}" for n in own] for c, own in zip(attributes, names, strict=True)]
    return Symbolic(world, notes, values)


def _graphs(given: Any) -> Any:
    if isinstance(given, Graphs | np.ndarray | jax.Array):
        return given
    parts = [given] if isinstance(given, jraph.GraphsTuple) else given
    if (
        isinstance(parts, list)
        and parts
        and all(isinstance(part, jraph.GraphsTuple) for part in parts)
    ):
        return Graphs.from_jraph(parts)
    if not isinstance(given, str) or pathlib.Path(given).suffix.casefold() != ".npz":
        raise InputError(
            "For game=graph, data is an .npz with adjacency[graphs, nodes, nodes], or in Python "
            f"such an array, Graphs, jraph's graphs or a World. It is {given!r:.60}."
        )
    arrays = read_arrays(given)
    if "adjacency" not in arrays or ("mask" in arrays and "nodes" not in arrays):
        raise InputError(
            f"{given} needs the key adjacency, and may have nodes, or nodes and mask. Its keys "
            f"are: {', '.join(arrays) or 'none'}."
        )
    if "nodes" not in arrays:
        return arrays["adjacency"]
    return Graphs(*(arrays.get(name) for name in Graphs._fields))  # type: ignore[arg-type]


def _checked(world: data.World) -> data.World:
    world = data.World(jax.tree.map(np.asarray, world.objects), *map(_codes, world[1:]))
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(world)}
    if len(lengths) != 1 or () in lengths or not jax.tree.leaves(world.objects):
        raise InputError("Every array of a World needs a first axis with a row for each object.")
    if not all(
        leaf.dtype.kind in "biuf" and np.isfinite(leaf).all() for leaf in jax.tree.leaves(world)
    ):
        raise InputError("A World's objects must be finite numbers.")
    if world.labels is not None and world.labels.ndim != 1:
        raise InputError(f"A World's labels are [objects], not {list(world.labels.shape)}.")
    meanings = None if world.meanings is None else world.meanings.reshape(world.size, -1)
    return world._replace(meanings=meanings)


def _distinct(world: data.World) -> Symbolic:
    """Without copies, which could train and be held out at once."""
    leaves = [leaf.reshape(world.size, -1) for leaf in jax.tree.leaves(world.objects)]
    rows = np.hstack([np.ascontiguousarray(leaf).view(np.uint8) for leaf in leaves])
    kept = np.sort(np.unique(rows.view(f"V{rows.shape[1]}"), return_index=True)[1])
    if len(kept) == world.size:
        return Symbolic(world)
    note = f"Equal objects count as one, which leaves {len(kept):,} of {world.size:,}."
    return Symbolic(jax.tree.map(lambda leaf: leaf[kept], world), [note])


def _codes(values: Any) -> np.ndarray | None:
    if values is None or np.asarray(values).dtype.kind in "iu":
        return None if values is None else np.asarray(values)
    return np.unique(values, return_inverse=True)[1].reshape(np.shape(values)).astype(np.int32)
