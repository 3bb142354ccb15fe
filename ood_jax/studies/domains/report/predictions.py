"""predictions.parquet: what each chosen run predicts for each of its test rows."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.experiment.scored import test_rows
from ood_jax.studies.domains.report.selection import selected
from ood_jax.studies.domains.trials.about import About
from ood_jax.studies.domains.trials.inputs import Inputs
from ood_jax.studies.shared.predictions import classes_of, prediction_columns
from ood_jax.studies.shared.variants import keyed
from ood_jax.sweep import Results, Trial

PREDICTIONS_FILE = "predictions.parquet"


def predictions_exporter(
    config: Config, inputs: Inputs, trials: list[Trial]
) -> Callable[[Results], dict[str, bytes]]:
    """What gives the file by its name, or nothing if no row was tested."""
    dataset = inputs.dataset
    classes = classes_of(dataset, config.data, config.label)
    return lambda results: _file(results, classes, dataset.positions)


def _file(
    results: Results, classes: Sequence[Any] | None, positions: np.ndarray | None
) -> dict[str, bytes]:
    """Besides the compressed file, it holds one run's rows at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    about, file, writer = About.of(results), io.BytesIO(), None
    for key, columns in _runs(results, about, classes, positions):
        # Keyed as one row, which is then repeated.
        first = keyed(pd.DataFrame([key]), about.variants, taken=[*key, *columns])
        keys = pa.Table.from_pandas(first, preserve_index=False)
        keys = keys.take(np.zeros(len(columns["row"]), int))
        table = pa.table(dict(zip(keys.column_names, keys.columns, strict=True)) | columns)
        # Probabilities hardly repeat, so a dictionary of them would only take time.
        writer = writer or pq.ParquetWriter(
            file, table.schema, use_dictionary=[*keys.column_names, "test_env", "label"]
        )
        writer.write_table(table.cast(writer.schema))
    if writer is None:
        return {}
    writer.close()
    return {PREDICTIONS_FILE: file.getvalue()}


def _runs(
    results: Results, about: About, classes: Sequence[Any] | None, positions: np.ndarray | None
) -> Iterator[tuple[dict[str, str], dict[str, np.ndarray]]]:
    """For each chosen run, its method and rule, and its other columns."""
    for (algorithm, rule), tests in selected(results, about).items():
        for one in (one for test in tests for one in test.setting.finished):
            if (test := test_rows(results, one.record, one.step)) is None or not len(test.row):
                continue
            columns = {
                "test_env": np.array(about.environments, object)[test.env],
                "seed": np.full(len(test.row), one.record.seed, np.int64),
                "row": (test.row if positions is None else positions[test.row]).astype(np.int64),
                "label": np.array(classes)[test.labels] if classes else test.labels.astype(float),
                **prediction_columns(classes, test.outputs),
            }
            yield {"algorithm": algorithm, "selection": rule}, columns
