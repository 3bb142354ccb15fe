"""Rows of totals are refused, and data that only resembles them is not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_jax.data import read_table, table_dataset
from ood_jax.errors import InputError

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "staff": RNG.integers(1, 30, 60),
        "store": np.repeat(["north", "south", "west"], 20),
        "sales": RNG.uniform(100, 600, 60),
    }
)


def total(rows, store, how="sum", **changes):
    return pd.DataFrame([{**rows[["staff", "sales"]].agg(how), "store": store, **changes}])


def with_subtotals(name, how="sum"):
    blocks = SALES.groupby("store")
    return [part for store, rows in blocks for part in (rows, total(rows, name.format(store), how))]


FOOTER = pd.DataFrame({"store": ["Exported today"]})
SHEETS = {
    "no word": (61, [SALES, total(SALES, None)]),
    "another language": (61, [SALES, total(SALES, "Gesamt")]),
    "in a later column": (61, [SALES, total(SALES, "Total")]),
    "of the label alone": (61, [SALES, total(SALES, None, staff=None)]),
    "beside an average": (61, [SALES, total(SALES, None, staff=SALES["staff"].mean())]),
    "above a footer": (61, [SALES, total(SALES, "All"), total(SALES, "Mean", "mean"), FOOTER]),
    "on top": (1, [total(SALES, "All"), SALES]),
    "an average": (61, [SALES, total(SALES, "Average", "mean")]),
    "an average without a word": (61, [SALES, total(SALES, None, "mean")]),
    "an average on top": (1, [total(SALES, "Mittel", "mean"), SALES]),
    "a median": (61, [SALES, total(SALES, "Median", "median")]),
    "subtotals without a word": (21, with_subtotals("")),
    "each store's average": (21, with_subtotals("{}", "mean")),
    "subtotals": (21, with_subtotals("Subtotal")),
    "named subtotals": (21, [*with_subtotals("{} Total"), total(SALES, "Grand Total")]),
}


@pytest.mark.parametrize("case", SHEETS)
def test_a_total_is_refused_in_a_frame_and_in_its_rounded_export(case, tmp_path):
    row, parts = SHEETS[case]
    frame = pd.concat(parts)[SALES.columns]
    frame.to_csv(tmp_path / "sales.csv", index=False, float_format="%.1f")
    for table in (frame, read_table(tmp_path / "sales.csv")):
        with pytest.raises(InputError, match=f"Row {row} of the table .* looks like a total"):
            table_dataset(table, label="sales", env="store")
        dropped = table_dataset(table, label="sales", env="store", summary_rows="drop")
        assert dropped.y == pytest.approx(SALES["sales"].to_numpy(), abs=0.051)
        assert len(table_dataset(table, label="sales", env="store", summary_rows="keep").y) > 60


def test_a_total_without_a_label_is_dropped_like_any_such_row():
    frame = pd.concat([SALES, total(SALES, "All", sales=None)]).astype({"sales": float})
    assert table_dataset(frame, label="sales").y == pytest.approx(SALES["sales"].to_numpy())


@pytest.mark.slow
@given(seed=st.integers(0, 2**32 - 1), rows=st.integers(20, 300))
def test_counts_outliers_and_a_category_with_the_word_are_data(seed, rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.poisson(0.3, (rows, 30))).assign(
        claim=rng.choice(["Total loss", "Partial"], rows),
        signed=rng.normal(size=rows).round(1),
        y=np.sort(rng.pareto(0.7, rows)),
    )
    assert len(table_dataset(frame, label="y").y) == rows


@pytest.mark.slow
@given(seed=st.integers(0, 2**32 - 1), rows=st.integers(20, 300))
def test_gaps_rare_names_and_imputed_means_are_data(seed, rows):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 90, rows).astype(float)
    age[-3:] = age[:-3].mean()
    jobs = rng.choice(["cook", "vet", "", "pilot"], rows, p=[0.5, 0.44, 0.05, 0.01])
    frame = pd.DataFrame({"age": age, "job": jobs, "pay": rng.normal(50, 9, rows).round(1)})
    assert len(table_dataset(frame.assign(y=np.arange(rows) % 2), label="y").y) == rows


@pytest.mark.slow
@given(seed=st.integers(0, 2**32 - 1), kind=st.sampled_from(["mean", "describe", "sites"]))
def test_statistics_never_turn_classes_into_a_quantity(seed, kind):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(18, 90, 300), "y": rng.integers(0, 2, 300)})
    sites = rng.choice(["north", "south"], 300)
    extra = {
        "mean": frame.agg(["mean"]).round(1).assign(site=None),
        "describe": frame.describe().reset_index(names="site"),
        "sites": frame.groupby(sites).mean().round(3).reset_index(names="site"),
    }[kind]
    whole = pd.concat([frame.assign(site=sites), extra])
    with pytest.raises(InputError, match="Row 301 of the table"):
        table_dataset(whole, label="y", env="site")
    dropped = table_dataset(whole, label="y", env="site", summary_rows="drop")
    assert (dropped.y.tolist(), dropped.class_names) == (frame["y"].tolist(), ("0", "1"))
