import numpy as np
import pandas as pd
import pytest

from ood_jax.errors import InputError
from ood_jax.studies import continual
from ood_jax.studies.continual.data.order import stream_order

SERIES = [
    "Jan|Feb|Apr|Aug|Dec",
    "january|MARCH|May|Sept.|October",
    "Mon|Tues|Wednesday|Thu|Fri|Sun",
    "week2|week10|Week 11|wk100",
    "day-1|day-2|day-10",
    "day -7|day -1|day 0|day 14",
    "-10|-2|0.25|0.5|3|20",
    "dose 0.25|dose 0.5|dose 10",
    "v1.2|v1.9|v1.10|v2.0",
    "Q3 2022|Q4 2022|Q1 2023|Q2 2024",
    "2022Q4|2023Q1|2023Q3",
    "Q4-22|Q1-23|Q3-23",
    "4Q99|1Q00|3Q00",
    "Q4 FY22|Q1 FY23|Q2 FY23",
    "H2 2022|H1 2023|H2 2023",
    "2H22|1H23|2H23",
    "Nov 2023|Dec 2023|Jan 2024|Apr 2024",
    "2023/Nov|2023/Dec|2024/Apr",
    "Nov-23|Dec-23|Jan-24|Feb-24",
    "Jan 5|Jan 12|Feb 2|Apr 1",
    "11/2023|12/2023|1/2024|02/2024",
    "11.2023|12.2023|01.2024",
    "2023.9|2023.10|2024.1",
    "11/23|12/23|01/24",
    "2023-9|2023-10|2024-1",
    "2023-12-31|2024-1-5|2024-01-20",
    "2024-01-05T09:00:00|2024-01-05T10:30:00|2024-01-06T00:00:00",
    "31/12/2023|05/01/2024|01/02/2024",
    "12/31/23|1/5/24|2/1/24",
    "31.12.1999|1.1.2000 9:00|1.1.2000 10:00",
    "30 Dec 2023|5 Jan 2024|2 Feb 2024",
    "Dec 30th 2023|Jan 1st 2024|Feb 2nd 2024",
    "Sat 30 Dec 2023|Mon 1 Jan 2024|Fri 2 Feb 2024",
    "30-Dec-23|05-Jan-24|02-Feb-24",
    "W52 2023|W1 2024|W10 2024",
    "day3_week1|day1_week2|day2_week10",
    "Mon 9am|Mon 12pm|Mon 1pm|Tue 8am",
    "12am|9:30|11 AM|1 PM",
    "spring|summer|autumn|winter",
    "Spring 2020|Fall 2020|Spring 2021",
    "morning|afternoon|evening|night",
    "first|second|third|fourth",
    "phase II|phase IV|phase V|phase IX",
    "before|during|after",
    "3 days|2 weeks|1 month|1 year",
    "<18|18-24|25-100|100+",
    "baseline|week2|week10|missing",
    "Jan|Feb|Apr|missing",
]


def streamed(rows, what="domains", given=()):
    names, codes = np.unique(rows, return_inverse=True)
    order, why = stream_order(names.tolist(), codes, what, given)
    return names[order].tolist(), why


@pytest.mark.parametrize("series", SERIES)
def test_periods_come_in_their_real_order_however_the_rows_are_sorted(series):
    names, rng = series.split("|"), np.random.default_rng(0)
    for rows in (names, sorted(names), *(rng.permutation(names * 9) for _ in range(5))):
        assert streamed(rows)[0] == names


@pytest.mark.parametrize(
    "series",
    [
        "Nov|Dec|Jan|Feb",
        "Sun|Mon|Tue",
        "Q3|Q4|Q1|Q2",
        "Winter 2020|Spring 2020|Fall 2020",
        "01/02/2024|02/01/2024|03/01/2024",
        "02/01/2024|01/02/2024|01/03/2024",
        "janvier|février|avril",
        "zoe7|bob3|mia5",
        "webcam|New York|dslr",
    ],
)
def test_the_rows_decide_what_the_names_leave_open(series):
    assert streamed(np.repeat(series.split("|"), 3))[0] == series.split("|")


def test_an_order_that_nothing_shows_is_named_refused_or_given():
    assert "alphabetical" in streamed(["art", "photo", "sketch"])[1]
    names, why = streamed(["dog", "cat", "dog"], "classes")
    assert (names, "alphabetical" in why) == (["cat", "dog"], True)
    dates = ["01/02/2024", "02/01/2024"] * 2
    with pytest.raises(InputError, match="day or the month first"):
        streamed(dates)
    assert streamed(dates, given=dates[1:3])[0] == dates[1:3]
    with pytest.raises(InputError, match="lacks 02/01/2024"):
        streamed(dates, given=dates[:1])


def test_a_tables_rows_are_numbered_in_the_streams_order():
    months = np.array(["Feb", "Apr", "Aug"])
    at = np.random.default_rng(0).integers(0, 3, 90)
    frame = pd.DataFrame({"x": at / 2, "y": np.arange(90) % 2, "month": months[at]})

    def plan(**options):
        config = continual.Config(data=frame, learners="slda", **options)
        return continual.STUDY.trials(config)[0].data.arrays, continual.STUDY.describe(config)

    by_month = {"label": "y", "env": "month", "scenario": "domain"}
    rows, about = plan(**by_month)
    assert (rows.env.tolist(), about["dealt"]["names"]) == (at.tolist(), [*months])
    assert plan(label="month")[0].y.tolist() == at.tolist()
    assert plan(**by_month, task_order=("aug", "apr", "feb"))[0].env.tolist() == (2 - at).tolist()
    frame["month"] = pd.Categorical(frame["month"], months[::-1], ordered=True)
    assert plan(**by_month)[0].env.tolist() == (2 - at).tolist()
