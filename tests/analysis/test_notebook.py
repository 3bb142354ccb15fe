"""A report as a notebook shows it."""

import re

import pandas as pd
from matplotlib.figure import Figure

from ood_jax.analysis import Plot, Report, Table
from ood_jax.sweep import Results

CELLS = pd.DataFrame({"<b>name": ["<script>1</script>"]})
REPORT = Report(
    "A <i>title",
    Results([], [0], {}, {}),
    {"summary": CELLS},
    [Table("First", "", CELLS), Table("Second", "", CELLS)],
    [Plot("empty", "A plot.", Figure((1, 1)))],
    ["A note."],
)


def test_a_report_shows_its_tables_and_plots_and_styles_nothing_else():
    html = REPORT._repr_html_()
    assert html.index("First") < html.index("data:image/png") < html.index("<details")
    assert html.index("<details") < html.index("Second")
    assert not re.search("<(!doctype|html|head|body|title|script|b|i)[ >]", html)
    assert all(html.count(f"<{tag}") == html.count(f"</{tag}>") for tag in ("div", "details"))
    style = re.sub(r"/\*.*\*/", "", re.search("(?s)<style>(.*)</style>", html)[1])
    selectors = [one for rule in re.findall(r"([^{}]+)\{", style) for one in rule.split(",")]
    assert {selector.split()[0] for selector in selectors} == {".ood-jax"}


def test_its_repr_is_one_line():
    assert repr(REPORT) == "Report('A <i>title', 0 runs; data: summary)"
