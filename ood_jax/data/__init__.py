"""Datasets and their readers, splits and samplers, and generators that turn a key into data."""

from ood_jax.data.batch import Batch, stack_environments
from ood_jax.data.dataset import Dataset
from ood_jax.data.encoding import TableEncoder
from ood_jax.data.grouped import GroupedRows
from ood_jax.data.images import read_image_folder, read_images
from ood_jax.data.linear import LINEAR_PROBLEMS, LinearData, LinearProblem, linear_problem
from ood_jax.data.made_up import majority_and_minority, spurious_table
from ood_jax.data.mnist import colored_mnist, rotated_mnist
from ood_jax.data.npz import read_npz
from ood_jax.data.rows import Rows, Scaling
from ood_jax.data.samplers import Sampler
from ood_jax.data.splits import Split, Splitter
from ood_jax.data.table_dataset import table_dataset
from ood_jax.data.tables import read_table
from ood_jax.data.tfds import read_tfds

__all__ = [
    "LINEAR_PROBLEMS",
    "Batch",
    "Dataset",
    "GroupedRows",
    "LinearData",
    "LinearProblem",
    "Rows",
    "Sampler",
    "Scaling",
    "Split",
    "Splitter",
    "TableEncoder",
    "colored_mnist",
    "linear_problem",
    "majority_and_minority",
    "read_image_folder",
    "read_images",
    "read_npz",
    "read_table",
    "read_tfds",
    "rotated_mnist",
    "spurious_table",
    "stack_environments",
    "table_dataset",
]
