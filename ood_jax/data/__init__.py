"""Datasets and their readers, splits and samplers, and generators that turn a key into data.

The top level is what all data has in common. A `Dataset` lies on the host, `Rows` are its arrays
on the device, a `Splitter` gives each row a part, and a `Sampler` draws a `Batch`. `tables` and
`readers` make a `Dataset` from files, and `tasks` generates data. Apart from this file, the top
level imports neither `readers` nor `tasks`.
"""

import importlib
import typing

from ood_jax.data.batch import Batch, Census, GroupedRows, stack_environments, with_census
from ood_jax.data.dataset import Dataset, Official
from ood_jax.data.readers.images.folders import read_image_folder
from ood_jax.data.readers.images.sources import ImageFiles, read_images
from ood_jax.data.readers.npz import read_npz
from ood_jax.data.readers.tfds import read_tfds
from ood_jax.data.readers.wilds import read_wilds
from ood_jax.data.rows import Rows, Scaling, TextRows
from ood_jax.data.samplers import AugmentingSampler, Sampler
from ood_jax.data.splits import Split, Splitter
from ood_jax.data.tasks.clevr import NotSoClevr, Scene, SortOfClevr, place_objects, render_scene
from ood_jax.data.tasks.image_task import ImageTask
from ood_jax.data.tasks.linear import LINEAR_PROBLEMS, LinearData, LinearProblem, linear_problem
from ood_jax.data.tasks.made_up import (
    majority_and_minority,
    segment_digits,
    spurious_table,
    tinted_digits,
)
from ood_jax.data.tasks.mnist import MultiMnist, colored_mnist, rotated_mnist
from ood_jax.data.tasks.streams import Labelled, Stream, Streamer
from ood_jax.data.tasks.synbols import Synbols, draw_synbols, read_synbols, split_synbols
from ood_jax.data.tasks.worlds import (
    HoldOut,
    World,
    WorldSplit,
    adjacency_world,
    attribute_world,
    graph_world,
    random_graphs,
    tree_world,
)
from ood_jax.data.text import NGrams, Tokenizer

if typing.TYPE_CHECKING:
    from ood_jax.data.tables import TableEncoder, read_table, table_dataset
else:

    def __getattr__(name: str) -> object:
        """Generated data need not wait for pandas, which `tables` imports."""
        if name in ("TableEncoder", "read_table", "table_dataset"):
            return getattr(importlib.import_module("ood_jax.data.tables"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "LINEAR_PROBLEMS",
    "AugmentingSampler",
    "Batch",
    "Census",
    "Dataset",
    "GroupedRows",
    "HoldOut",
    "ImageFiles",
    "ImageTask",
    "Labelled",
    "LinearData",
    "LinearProblem",
    "MultiMnist",
    "NGrams",
    "NotSoClevr",
    "Official",
    "Rows",
    "Sampler",
    "Scaling",
    "Scene",
    "SortOfClevr",
    "Split",
    "Splitter",
    "Stream",
    "Streamer",
    "Synbols",
    "TableEncoder",
    "TextRows",
    "Tokenizer",
    "World",
    "WorldSplit",
    "adjacency_world",
    "attribute_world",
    "colored_mnist",
    "draw_synbols",
    "graph_world",
    "linear_problem",
    "majority_and_minority",
    "place_objects",
    "random_graphs",
    "read_image_folder",
    "read_images",
    "read_npz",
    "read_synbols",
    "read_table",
    "read_tfds",
    "read_wilds",
    "render_scene",
    "rotated_mnist",
    "segment_digits",
    "split_synbols",
    "spurious_table",
    "stack_environments",
    "table_dataset",
    "tinted_digits",
    "tree_world",
    "with_census",
]
