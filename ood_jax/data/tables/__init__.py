"""Tables as people save them, from a file to a `Dataset`.

`read` gives a file's cells, with the help of `layout`. A `Table` parses each column once into
`cells`, and `columns` decides from those what a column holds. `roles` makes labels and environments
of some columns, `encoder` makes features of the others, and `dataset` joins them. Whatever a file
leaves unclear is refused, with the setting that decides it.
"""

from ood_jax.data.tables.cells import find_column, named_columns
from ood_jax.data.tables.dataset import table_dataset
from ood_jax.data.tables.encoder import TableEncoder
from ood_jax.data.tables.read import is_table, read_cells, read_table

__all__ = [
    "TableEncoder",
    "find_column",
    "is_table",
    "named_columns",
    "read_cells",
    "read_table",
    "table_dataset",
]
