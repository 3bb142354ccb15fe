"""Tables that could put the wrong method first."""

import pathlib
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import TESTS
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax.analysis import Score, Scores
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import rank

MEANS = [[85.5, 77.5], [80.5, 70.5]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, file="results.csv", **flags):
    """What `rank` makes of a table whose rows are separated by |."""
    pathlib.Path(file).write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
    return rank.STUDY.describe(resolve(rank.STUDY, "quick", {"results": file, **flags}))


def first(found):
    return found["algorithms"][found["rankings"]["average"]["ranks"].index(1)]


def advice(text, **flags):
    """The flags that the refusal offers, as a shell would pass them."""
    with pytest.raises(InputError) as caught:
        read(text, **flags)
    offered = re.findall(r"--config\.(\w+)=('[^']*'|[^\s]*[^\s.,])", str(caught.value))
    return {name: shlex.split(value)[0] for name, value in reversed(offered)}


def with_column(name, one, other):
    return f"method,{name},PACS,VLCS|ERM,{one},85.5,77.5|IRM,{other},80.5,70.5"


@pytest.mark.parametrize("name", ["SD", "SE", "Mean", "Avg", "ERR", "Oracle", "NA", "All", "Best"])
def test_a_method_stays_whatever_its_name(name):
    wide = f"algorithm,PACS,VLCS|ERM,85.5,77.5|IRM,80.5,70.5|{name},86.2,78.8"
    long = f"algorithm,task,value|ERM,a,85.5|IRM,a,80.5|{name},a,86.2|ERM,b,77.5|IRM,b,70.5"
    for found in (read(wide), read(f"{long}|{name},b,78.8")):
        assert first(found) == name
        assert_allclose(found["rankings"]["average"]["values"], [81.5, 75.5, 82.5])


@pytest.mark.parametrize(
    "name", ["SD", "SE", "Mean", "Avg", "ERR", "Oracle", "NA", "all", "Year", "Rank", "Time", "Run"]
)
def test_a_task_stays_whatever_its_name_or_a_flag_keeps_it(name):
    wide = f"algorithm,a,b,{name}|ERM,85.5,77.5,60.5|IRM,80.5,70.5,90.5"
    long = f"algorithm,task,value|ERM,a,85.5|ERM,b,77.5|ERM,{name},60.5|IRM,a,80.5|IRM,b,70.5"
    for text in (wide, f"{long}|IRM,{name},90.5"):
        try:
            found = read(text)
        except InputError:
            found = read(text, tasks=advice(text)["tasks"])
        assert found["means"] == [[85.5, 77.5, 60.5], [80.5, 70.5, 90.5]]


@pytest.mark.parametrize(
    "text",
    [
        with_column("Year", 1998, 2019),
        with_column("Params (M)", 25.6, 86.5),
        with_column("#Params", "25.6M", "1.2B"),
        with_column("GFLOPs", 4.1, 17.6),
        with_column("num_epochs", 30, 90),
        with_column("Venue", "ICLR'21", "2019 arXiv"),
        with_column("Train time (h)", 3.5, 70.2),
        with_column("Memory [GB]", 3.5, 70.2),
        with_column("Rank", 1, 2),
        with_column("Avg. rank ↓", 1.0, 2.0),
        with_column("ID", 1, 2),
        with_column("Avg.", 81.5, 75.5),
        with_column("Average accuracy", 81.5, 75.5),
        with_column("Worst", 77.5, 70.5),
        with_column("Δ", 0.0, -6.0),
        "method,PACS,VLCS,Avg,Std|ERM,85.5,77.5,81.5,0.3|IRM,80.5,70.5,75.5,0.2",
        "method,PACS,VLCS,SD|ERM,85.5,77.5,5.66|IRM,80.5,70.5,7.07",
        "method,PACS,VLCS|ERM,85.5,77.5|IRM,80.5,70.5|Mean,83,74|SD,3.5,4.9",
        "method,PACS,VLCS|Baselines,,|ERM,85.5,77.5|IRM,80.5 (-5.0),70.5 (-7.0)",
        "method,PACS (%) ↑,VLCS (%) ↑|ERM,85.5,77.5|IRM,80.5,70.5",
        "method,PACS acc,VLCS acc,Avg acc|ERM,85.5,77.5,81.5|IRM,80.5,70.5,75.5",
        "method,PACS,std,VLCS,std|ERM,85.5,1.1,77.5,1.2|IRM,80.5,1.3,70.5,1.4",
        "method,PACS,,VLCS,|,mean,std,mean,std|ERM,85.5,1,77.5,1|IRM,80.5,1,70.5,1",
        "method,Year,PACS,,VLCS,,Avg|,,acc,std,acc,std,|ERM,1998,85.5,1,77.5,1,81.5"
        "|IRM,2019,80.5,1,70.5,1,75.5",
        "method,Params,PACS,VLCS|,M,-,%|ERM,25,85.5,77.5|IRM,44,80.5,70.5",
        "dataset,ERM,IRM|PACS,85.5,80.5|VLCS,77.5,70.5|Average,81.5,75.5",
        "method,dataset,year,val_acc,test_acc|ERM,PACS,1998,1.5,85.5|,VLCS,1998,2.5,77.5"
        "|IRM,PACS,2019,99,80.5|,VLCS,2019,99,70.5",
        "method,task,metric,mean,std,n|ERM,PACS,acc,85.5,1,3|ERM,VLCS,acc,77.5,1,3"
        "|IRM,PACS,acc,80.5,1,3|IRM,VLCS,acc,70.5,1,3",
    ],
)
def test_an_ordinary_table_gives_its_two_tasks(text):
    found = read(text, "to_rank.csv")
    assert (found["algorithms"], found["tasks"]) == (["ERM", "IRM"], ["PACS", "VLCS"])
    assert (found["means"], found["lower_is_better"]) == (MEANS, False)


@pytest.mark.parametrize(
    "column",
    [
        ("Size", 25.6, 86.5),
        ("Seeds", 60.3, 75.3),
        ("Wall clock", 60.3, 75.3),
        ("Stars", 120, 4500),
        ("Heads", 4, 12),
        ("Weights (B)", 25.5, 86.5),
        ("Avg", 80.1, 79.9),
        ("ECE", 3.5, 30.5),
        ("Both", "85/77", "80/70"),
    ],
)
def test_a_doubtful_column_is_refused_with_the_flag_that_settles_it(column):
    text = with_column(*column)
    assert advice(text)["ignore"] == column[0]
    assert read(text, ignore=column[0])["means"] == read(text, tasks="PACS,VLCS")["means"] == MEANS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("one", "other"),
    [("accuracy", "worst_group_accuracy"), ("Acc (%)", "F1"), ("avg", "worst"), ("foo", "bar")],
)
def test_one_metric_of_several_is_chosen_in_every_form(one, other):
    body = "|ERM,97,60,95,45|DRO,93,90,92,88"
    rows = [("ERM,a", 97, 60), ("ERM,b", 95, 45), ("DRO,a", 93, 90), ("DRO,b", 92, 88)]
    by_row = "".join(f"|{key},{x},{y}" for key, x, y in rows)
    for text in (
        f"method,dataset,{one},{other}{by_row}",
        f"method,task,{one},{other}{by_row}",
        "method,task,metric,value" + "".join(f"|{k},{one},{x}|{k},{other},{y}" for k, x, y in rows),
        f"method,a {one},a {other},b {one},b {other}{body}",
        f"method,a,a,b,b|,{one},{other},{one},{other}{body}",
        f"method,a,,b,|,{one},{other},{one},{other}{body}",
        f"method,metric,a,b|ERM,{one},97,95|,{other},60,45|DRO,{one},93,92|,{other},90,88",
    ):
        assert read(text, metric=advice(text)["metric"])["means"] == [[97, 95], [93, 92]], text
        assert read(text, metric=other)["means"] == [[60, 45], [90, 88]], text
        with pytest.raises(InputError, match="metric"):
            read(text, metric="auroc")


def test_what_the_reader_sets_aside_is_read():
    body = "|ERM,85.5,77.5|IRM,80.5,70.5"
    assert read(f",PACS,VLCS{body}")["algorithms"] == ["ERM", "IRM"]
    assert read(",ERM,IRM|PACS,85.5,80.5|VLCS,77.5,70.5")["means"] == MEANS
    assert advice(f"Test error (%),,|method,PACS,VLCS{body}") == {"lower_is_better": "true"}
    text = ",Accuracy,,Loss,|method,PACS,VLCS,PACS,VLCS|ERM,85.5,77.5,1,2|IRM,80.5,70.5,3,4"
    assert read(text, metric="accuracy")["means"] == MEANS


def test_a_frame_may_have_an_index_and_two_levels_of_columns():
    columns = pd.MultiIndex.from_product([["a", "b"], ["acc", "loss"]])
    frame = pd.DataFrame([[9.0, 0.5, 8, 1.5], [7, 0.2, 6, 9.5]], ["ERM", "IRM"], columns)
    found = rank.STUDY.describe(rank.Config(results=frame, metric="loss"))
    assert (found["means"], first(found)) == ([[0.5, 1.5], [0.2, 9.5]], "ERM")


def test_a_metric_that_the_table_does_not_name_is_refused():
    with pytest.raises(InputError, match="names no metric"):
        read(with_column("Year", 1998, 2019), metric="f1")


def test_tasks_of_different_metrics_are_averaged_only_on_request():
    text = "method,task,metric,value|ERM,a,acc,85.5|ERM,b,f1,77.5|IRM,a,acc,80.5|IRM,b,f1,70.5"
    assert advice(text)
    assert read(text, metric="acc,f1")["means"] == MEANS
    with pytest.raises(InputError, match="cannot be averaged"):
        read(text.replace("f1", "loss"), metric="acc,loss", lower_is_better=False)


@pytest.mark.parametrize(
    ("header", "file"),
    [
        ("PACS error,VLCS error", "results.csv"),
        ("pacs_err,vlcs_err", "results.csv"),
        ("RMSE (PACS),RMSE (VLCS)", "results.csv"),
        ("PacsLoss,VlcsLoss", "results.csv"),
        ("PACS,VLCS", "test_errors.csv"),
        ("PACS,VLCS", "MSE-2024.csv"),
    ],
)
def test_a_name_like_an_error_asks_for_the_direction(header, file):
    text = f"algorithm,{header}|ERM,14.5,22.5|IRM,19.5,29.5"
    assert advice(text, file=file) == {"lower_is_better": "true"}
    assert first(read(text, file, lower_is_better="true")) == "ERM"
    assert first(read(text, file, lower_is_better="false")) == "IRM"


def test_arrows_give_the_direction_and_must_agree():
    body = "|ERM,14.5,22.5|IRM,19.5,29.5"
    assert first(read(f"algorithm,a ↓,b (↓){body}")) == "ERM"
    assert first(read(f"algorithm,a ↑,b ↑{body}", "errors.csv")) == "IRM"
    for header in ("a ↑,b ↓", "a,b ↓"):
        with pytest.raises(InputError, match="cannot be averaged"):
            read(f"algorithm,{header}{body}", lower_is_better="false")
    assert advice("method,task,metric,value|x,a,error reduction,5|y,a,error reduction,6")


def test_error_rates_are_no_error_bars():
    text = "model,top1,top1_err,top5,top5_err|ERM,35,65,52,48|wide,58,42,71,29|tiny,21,79,40,60"
    assert "metric" in advice(text)
    assert read(text, "error_rates.csv", tasks="top1,top5")["rankings"]["score"]["values"] == [
        0,
        2,
        -2,
    ]
    assert advice(text, tasks="top1_err,top5_err") == {"lower_is_better": "true"}
    assert read("model,a,a err|ERM,85,0.5|IRM,86,0.25")["errors"] == [[0.5], [0.25]]


@pytest.mark.parametrize("unit", ["percent", "mixed"])
@pytest.mark.parametrize(
    "text", ["method,a|ERM,0.855 ± 0.02|IRM,0.86 ± 0.02", "method,a,a se|ERM,.855,2%|IRM,.86,2%"]
)
def test_error_bars_change_unit_with_their_values(text, unit):
    found = read(text, unit=unit)
    assert_allclose([found["means"], found["errors"]], [[[85.5], [86]], [[2], [2]]])
    assert found["rankings"]["score"]["values"] == [0, 0]


def test_flags_settle_the_other_doubts():
    text = "method,net,a|ERM,small,70|ERM,large,80|IRM,small,75"
    assert first(read(text, **advice(text))) == "ERM large"
    text = "who,a|ERM,70|IRM,75"
    assert first(read(text, **advice(text))) == "IRM"
    text = 'method,a|ERM,"72,601"|IRM,80'
    assert read(text, **advice(text))["means"] == [[72.601], [80]]
    text = "method,a,b|ERM,85.5,77.5|IRM,80.5,70.5|Total,400,900"
    assert read(text, ignore=advice(text)["ignore"])["means"] == MEANS
    with pytest.raises(InputError, match="Did you mean 'Total'"):
        read(text, ignore="Total,Totl")


def test_the_report_says_what_was_read():
    read(with_column("Year", 1998, 2019))
    page = rank.STUDY.run(rank.Config(results="results.csv")).to_markdown(tables=1)
    for words in ("algorithm from method", "results from PACS, VLCS", "Year (years)", "Higher"):
        assert words in page


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_summaries_and_facts_in_any_order_never_change_the_averages(seed):
    random = np.random.default_rng(seed)
    values = random.uniform(40, 95, (4, 3))
    frame = pd.DataFrame(values, ["ERM", "SD", "Oracle", "NA"], ["a", "b", "c"])
    frame["Avg"] = values.mean(axis=1)
    frame.loc["Mean"] = frame.mean()
    frame = frame.round(1).assign(Year=random.integers(1990, 2025, 5), FLOPs=random.uniform(1, 99))
    found = rank.STUDY.describe(rank.Config(results=frame[random.permutation(frame.columns)]))
    assert_allclose(found["rankings"]["average"]["values"], values.round(1).mean(axis=1))


def test_a_dro_workdir_without_seeds_gives_its_summary():
    shutil.copytree(TESTS / "fixtures/format_1/dro", "dro")
    summary = pd.read_csv("dro/summary.csv").set_index(["metric", "group"])["mean"]
    found = rank.STUDY.describe(rank.Config(results="dro"))
    assert_allclose(np.ravel(found["means"]), summary.sort_index()["test_accuracy", "worst"])
    found = rank.STUDY.describe(rank.Config(results="dro", metric="test_risk"))
    assert (found["tasks"], found["lower_is_better"]) == (["a", "b", "c"], True)


def test_marks_in_seeds_are_no_tasks_and_warm_up_is_noted():
    rows = [Score((name,), "test_accuracy", np.array([0.5, 0.6])) for name in ("erm", "irm")]
    scores = Scores(("algorithm",), [0, 1], rows)
    frame = scores.for_ranking(["test_accuracy"], lambda name: ("d", "a", name, ""))
    frame["in_warm_up"] = [0, 0, 0, 1]
    frame.insert(0, "stale_runs", 4)
    found = read(frame.to_csv(index=False), "seeds.csv")
    assert found["tasks"] == ["a"]
    assert any("of irm are from checkpoints" in note for note in found["notes"])


@pytest.mark.parametrize("metric", ["NMAE", "MSLE", "BCE", "KL", "errorrate", "1-AUC"])
def test_less_common_errors_ask_for_the_direction(metric):
    text = f"Method,ETT {metric},Weather {metric} | ERM,10.5,12.5 | IRM,20.5,22.5"
    with pytest.raises(InputError, match="lower_is_better"):
        read(text)
