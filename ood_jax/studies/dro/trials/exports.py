"""What a user takes away from a dro study: a model, and weights for any other learner."""

import jax
import numpy as np
import pandas as pd

from ood_jax.analysis.text import to_csv
from ood_jax.data.splits import TEST
from ood_jax.studies.dro.config import Config
from ood_jax.studies.dro.data import GroupedTable
from ood_jax.studies.dro.trials.fitted import MODEL_FILE, fitted_model
from ood_jax.sweep import Record, Results, Trial
from ood_jax.sweep.experiment import generate


def first_record(results: Results) -> Record | None:
    """That of the first seed that finished well."""
    return next((record for record in results.records.values() if record.status == "ok"), None)


def export(config: Config, table: GroupedTable, trial: Trial, results: Results) -> dict[str, str]:
    """model.json and sample_weights.csv."""
    if (record := first_record(results)) is None:
        return {}
    return {
        MODEL_FILE: fitted_model(config, table, trial, record).to_json(),
        "sample_weights.csv": to_csv(row_weights(table, trial, record).reset_index()),
    }


def row_weights(table: GroupedTable, trial: Trial, record: Record) -> pd.DataFrame:
    """The `group`, `split` and `weight` of each of the table's rows, in its order.

    A row of group k weighs N w_k / n_k, counting training rows, so that their weighted mean loss
    is the mixture's. A row without a label, or of a group that is too small, weighs 0.
    """
    dataset, whole = table.dataset, table.whole
    held_out = jax.jit(lambda rows, key: generate(rows, key)[1].test_rows)
    split = np.full(len(dataset.y), "train", object)
    split[np.asarray(held_out(trial.data, jax.random.key(record.seed)))] = "test"
    if dataset.split is not None:
        split[dataset.split == TEST] = "unused"
    counts = np.bincount(dataset.env[split == "train"])
    weights = np.array(record.metrics["weights"][-1]) * counts.sum() / counts
    columns = {
        "group": pd.Series(np.array(whole.env_names, object)[whole.env], whole.positions),
        "split": pd.Series(split, dataset.positions),
        "weight": pd.Series(weights[dataset.env], dataset.positions),
    }
    frame = pd.DataFrame(columns, index=pd.RangeIndex(table.length, name="row"))
    return frame.fillna({"group": "", "split": "unused", "weight": 0.0})
