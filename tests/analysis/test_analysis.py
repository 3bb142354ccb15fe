import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ood_jax.analysis import select_draws, sweep_report, write_report
from ood_jax.sweep import Trial, grid, load, sweep

errors = st.sampled_from([0.0, 0.25, 0.5, 1.0, np.nan, np.inf])


@given(arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=errors))
def test_selection_equals_a_plain_loop(table):
    def finite(values):
        return [(value, index) for index, value in enumerate(values) if np.isfinite(value)]

    per_seed = [min(finite(column), default=(0, -1))[1] for column in table.T]
    assert select_draws(table, per_seed=True).tolist() == per_seed
    ranks = [(-len(finite(row)), sum(value for value, _ in finite(row))) for row in table]
    best = ranks.index(min(ranks))
    assert select_draws(table).tolist() == [best if np.isfinite(e) else -1 for e in table[best]]


def test_a_users_sweep_gets_a_summary(tmp_path):
    trials = grid(lambda key, x, n: {"inverse": n / x}, x=[0.0, 0.5, 2.0], n=[1])
    sweep(trials, 2, workdir=tmp_path)
    write_report(sweep_report(load(tmp_path)), tmp_path)
    expected = "x,n_label,metric,mean,std,n\n0.5,1,inverse,2.0,0.0,2\n2.0,1,inverse,0.5,0.0,2\n"
    assert (tmp_path / "summary.csv").read_text() == expected
    assert "| 2 runs diverged " in (tmp_path / "table.md").read_text()


def test_a_users_text_stays_text(tmp_path):
    label = "=1+1 <b>|$\\frac{$ & 5% _a_ [x](y)\nnext"
    (trial,) = grid(lambda key: {"<i>": -1.0})
    write_report(sweep_report(sweep(Trial(trial.experiment, labels={"@name": label}), 2)), tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv").loc[0, ["'@name", "mean"]].tolist() == [
        "'" + label,
        -1,
    ]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page
    markdown = r"=1+1 \<b\>\|\$\\frac{\$ \& 5% \_a\_ [x\](y) next"
    assert markdown in (tmp_path / "table.md").read_text()
    latex = r"b\textgreater{}\textbar{}\$\textbackslash{}frac\{\$ \& 5\% \_a\_ {[}x{]}(y) next"
    assert latex in (tmp_path / "table.tex").read_text()


def test_the_page_keeps_plots_legible_and_counts_one_run(tmp_path):
    report = sweep_report(sweep(grid(lambda key: {"a": 1.0, "b": 2.0, "c": 3.0}), 1))
    write_report(report, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert f"min-width: {int(65 * report.plots[0].figure.get_figwidth())}px" in page
    assert "1 run on" in page
