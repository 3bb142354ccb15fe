"""Tables as people save them, from a file to a `Dataset`.

`read` gives a file's cells, with the help of `layout`. `cells` parses each column once, by the
spellings in `values`, and `columns` decides what it holds. `summaries` finds rows of totals,
`encoder` makes the features, and `roles` makes labels and environments and joins them all. Whatever
a file leaves unclear is refused, with the setting that decides it. This package imports pandas, so
`ood_jax.data` loads it on first use.
"""

from ood_jax.data.tables.cells import as_text, find_column, named_columns
from ood_jax.data.tables.encoder import TableEncoder
from ood_jax.data.tables.read import is_table, read_cells, read_table
from ood_jax.data.tables.roles import table_dataset

__all__ = [
    "TableEncoder",
    "as_text",
    "find_column",
    "is_table",
    "named_columns",
    "read_cells",
    "read_table",
    "table_dataset",
]
