"""Sort keys for names such as Feb, Q3 2023, week10 and 31/01/2024."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# Units from the longest to the shortest. A name is compared by its longest unit first.
_YEAR, _HALF, _QUARTER, _MONTH, _WEEK, _DAY, _WEEKDAY, _HOUR = range(8)
_UNIT_WORDS = {
    _YEAR: "year years yr y fy",
    _HALF: "half semester h",
    _QUARTER: "quarter qtr q",
    _MONTH: "month months mo m",
    _WEEK: "week weeks wk w cw",
    _DAY: "day days d",
    _HOUR: "hour hours hr",
}
_UNITS = {word: unit for unit, words in _UNIT_WORDS.items() for word in words.split()}
_DAYS = {_YEAR: 365, _QUARTER: 91, _MONTH: 30.4, _WEEK: 7, _DAY: 1, _HOUR: 1 / 24}
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx"
_MONTHS = "january february march april may june july august september october november december"


class _Series(NamedTuple):
    """Words with an order, by their place; their unit, if any; and their number, if they recur."""

    places: dict[str, int]
    unit: int | None = None
    cycle: int = 0


def _series(words: str, unit: int | None = None, cycle: int = 0, shortest: int = 99) -> _Series:
    """A word may be cut to its `shortest` letters or more, and a slash joins synonyms."""
    places = {
        word[:length]: place
        for place, synonyms in enumerate(words.split())
        for word in synonyms.split("/")
        for length in range(min(shortest, len(word)), len(word) + 1)
    }
    return _Series(places, unit, cycle)


_SEASONS = _series("spring summer autumn/fall winter", _QUARTER, 4)
_SERIES = (
    _series(_MONTHS, _MONTH, 12, shortest=3),
    _series("monday tuesday wednesday/weds thursday friday saturday sunday", _WEEKDAY, 7, 2),
    _SEASONS,
    _series("dawn morning noon/midday afternoon evening night", _HOUR),
    _series("first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"),
    _series("zero one two three four five six seven eight nine ten eleven twelve"),
    _series("early mid/middle late"),
    _series("before/pre during after/post"),
    _series(_ROMAN),
)


class Periods(NamedTuple):
    """What some names say of their order.

    Attributes:
        readings: For each way to read them, likeliest first, a sort key for each name.
        are_dates: Whether they are dates in figures, so that no reading is likelier than another.
    """

    readings: list[list[Any]]
    are_dates: bool = False


class _Column(NamedTuple):
    """The same part of every name, as numbers; its unit, if that is known; and any series."""

    values: list[int]
    unit: int | None = None
    series: _Series | None = None
    is_ordered: bool = True

    @property
    def is_number(self) -> bool:
        return self.is_ordered and self.series is None


def read_periods(names: Sequence[str]) -> Periods:
    """No readings if the names show no order. Other words rank by where they first stand.

    >>> read_periods(["Q1 2024", "Q4 2023"]).readings[0]
    [(2024, 1), (2023, 4)]
    """
    texts = [_plain(name) for name in names]
    if amounts := _amounts(texts):
        return Periods([amounts])
    if dates := _dates(texts):
        return Periods(dates, are_dates=True)
    parts = [re.findall(r"\d+|[^\W\d_]+", text) for text in texts]
    if len({tuple(map(str.isdecimal, own)) for own in parts}) == 1:
        return _by_columns(parts)
    # Such as 18-24 and 65+, or week2 and week2b.
    numbers = [tuple(map(int, re.findall(r"\d+", text))) for text in texts]
    stems = {re.sub(r"[\W_]", "", re.split(r"\d", text)[0]) for text in texts}
    is_series = all(numbers) and len(stems - {"under", "over"}) == 1
    return Periods([numbers] if is_series else [])


def _plain(name: str) -> str:
    """In lower case, without the endings of 1st and 2nd, and with a time of day as one number."""

    def clock(found: re.Match) -> str:
        hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
        hours = hours % 12 + 12 * (found[4] == "p") if found[4] else hours
        return f" hour {3600 * hours + 60 * minutes + seconds:06} "

    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", name.casefold())
    time = r"(?<!\d)(\d\d?)(?=:\d\d| ?[ap]m\b)(?::(\d\d))?(?::(\d\d))?(?: ?([ap])m\b)?"
    return re.sub(time, clock, text).strip()


def _amounts(texts: list[str]) -> list[float] | None:
    """One number in each name, which may have a sign or a fraction, or be a length of time."""
    # Not v1.10 or 01.2024, which are two numbers; and day-1 has a hyphen.
    number = r"((?<!\w)-)?(\d+(?:(?<!v\d)\.(?!(?:19|20)\d\d\b)\d+)?(?:e-\d+)?)"
    found = [match for text in texts if (match := re.fullmatch(rf"(\D*?){number}(\D*)", text))]
    if len(found) < len(texts) or all(re.match(r"\D*(19|20)\d\d\.", text) for text in texts):
        return None
    values = [float((match[2] or "") + match[3]) for match in found]
    words = [re.sub(r"[\W_]", "", match[1] + match[4]) for match in found]
    if len(set(words)) == 1:
        return None if _UNITS.get(words[0]) == _QUARTER else values  # Quarters may wrap.
    days = [_DAYS.get(_UNITS.get(word, -1), 0) for word in words]
    return [v * length for v, length in zip(values, days, strict=True)] if all(days) else None


def _dates(texts: list[str]) -> list[list[Any]]:
    """Each possible reading of dates in figures with the year last, and any time after them."""
    date = r"(?:\D+ )?(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b(.*)"
    found = [match for text in texts if (match := re.fullmatch(date, text))]
    if len(found) < len(texts):
        return []
    rows = [[*map(int, re.findall(r"\d+", match[0]))] for match in found]
    readings = [
        [(_year(row[2]), row[month], row[1 - month], *row[3:]) for row in rows] for month in (1, 0)
    ]
    return [own for own in readings if all(0 < key[1] <= 12 and 0 < key[2] <= 31 for key in own)]


def _year(number: int) -> int:
    return number if number > 99 else number + (1900 if number > 68 else 2000)


def _by_columns(parts: list[list[str]]) -> Periods:
    """Names of one pattern, compared part by part."""
    words = [*zip(*parts, strict=True)]
    columns = [
        _numbers(words, at) if own[0].isdecimal() else _words(own) for at, own in enumerate(words)
    ]
    # Words that all names share, such as week, have told the numbers their unit.
    columns = [c for c in columns if c.is_ordered or any(c.values)]
    varying = [c for c in _ranked(columns) if len(set(c.values)) > 1]
    if not any(column.is_ordered for column in varying):
        return Periods([])
    if not varying[0].is_ordered and len(set(varying[0].values)) == len(parts):
        return Periods([])  # Such as alice7 and bob3, where the numbers decide nothing.
    ranked = map(_ranked, _readings(columns))
    return Periods([[*zip(*(column.values for column in own), strict=True)] for own in ranked])


def _words(words: Sequence[str]) -> _Column:
    if series := next((s for s in _SERIES if s.places.keys() >= set(words)), None):
        return _Column([series.places[word] for word in words], series.unit, series)
    stems = [_UNITS.get(word, word) for word in words]
    ranks = {stem: rank for rank, stem in enumerate(dict.fromkeys(stems))}
    return _Column([ranks[stem] for stem in stems], is_ordered=False)


def _are_years(words: Sequence[str]) -> bool:
    return all(re.fullmatch(r"(18|19|20|21)\d\d", word) for word in words)


def _numbers(words: list[tuple[str, ...]], at: int) -> _Column:
    """A number's unit is the word before it, as in week 3, or the q of 1Q24 after it."""
    values = [*map(int, words[at])]
    before = _UNITS.get(words[at - 1][0]) if at else None
    after = _UNITS.get(words[at + 1][0]) if at + 1 < len(words) else None
    is_short_year = before in (_HALF, _QUARTER) and at > 1 and {*words[at - 2]} <= {*"1234"}
    if _are_years(words[at]) or (is_short_year and {*map(len, words[at])} == {2}):
        return _Column([*map(_year, values)], _YEAR)
    if before is None and after in (_HALF, _QUARTER) and max(values) <= 4:
        return _Column(values, after)
    return _Column(values, None if before == _HALF and max(values) > 2 else before)  # Or an hour.


def _readings(columns: list[_Column]) -> list[list[_Column]]:
    """The columns again, for each likely meaning of their bare numbers, seasons and cycles."""
    units = {column.unit for column in columns}
    bare = [at for at, column in enumerate(columns) if column.unit is None and column.is_number]

    def given(*own: int) -> list[_Column]:
        changed = list(columns)
        for at, unit in zip(bare, own, strict=False):
            values = columns[at].values
            changed[at] = _Column([*map(_year, values)] if unit == _YEAR else values, unit)
        return changed

    if _YEAR in units:
        dated = given(_DAY) if _MONTH in units else columns
        # Winter 2024 may also open its year.
        return [dated, [_turned(c, 3) if c.series is _SEASONS else c for c in dated]]
    if bare and units & {_HALF, _QUARTER}:
        return [given(_YEAR)]
    if _MONTH in units and len(bare) > 1:
        return [given(_DAY, _YEAR)]
    if (_MONTH in units and bare) or (len(bare) == 2 and max(columns[bare[0]].values) <= 12):
        # Jan-24 and 01/24 have a day, unless their numbers follow each other as years do.
        last, month = sorted(set(columns[bare[-1]].values)), [_MONTH] * (len(bare) - 1)
        by_day, by_year = given(*month, _DAY), given(*month, _YEAR)
        are_years = last[-1] > 31 or (last[0] > 12 and last[-1] - last[0] < len(last))
        return [by_year, by_day] if are_years else [by_day, by_year, *_wrapped(by_day)]
    return [columns, *_wrapped(columns)]


def _wrapped(columns: list[_Column]) -> list[list[_Column]]:
    """A reading that starts at the first name, if they step evenly as Nov, Dec and Jan do."""
    lead = next(c for c in _ranked(columns) if len(set(c.values)) > 1)
    values, cycle = [value for value, _ in itertools.groupby(lead.values)], _cycle(lead)
    steps = {(b - a) % cycle for a, b in itertools.pairwise(values)} if cycle else set()
    if len(steps) != 1 or 2 * min(steps) > cycle:
        return []
    return [[_turned(c, values[0]) if c is lead else c for c in columns]]


def _cycle(column: _Column) -> int:
    if column.series:
        return column.series.cycle
    return 4 if column.unit == _QUARTER else 0


def _turned(column: _Column, first: int) -> _Column:
    return column._replace(values=[(value - first) % _cycle(column) for value in column.values])


def _ranked(columns: list[_Column]) -> list[_Column]:
    """Any year leads. Other units take each other's places, longest first, and the rest stay."""
    columns = sorted(columns, key=lambda column: column.unit != _YEAR)
    timed = iter(sorted((c for c in columns if c.unit is not None), key=lambda c: c.unit or 0))
    return [column if column.unit is None else next(timed) for column in columns]
