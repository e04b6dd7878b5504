"""What a cell holds, going by its text alone."""

import re
from collections import Counter
from typing import Literal

from htsr_npu.series.reader.numbers import split_known_number, split_number
from htsr_npu.series.reader.times import DAY_AGAINST_MONTH, is_date, is_time_of_day

Kind = Literal["date", "clock", "number", "text", "empty"]
TIMED = ("date", "clock")
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_DAY_AGAINST_MONTH = re.compile(DAY_AGAINST_MONTH, re.IGNORECASE)
_COMPACT_WITH_TIME = re.compile(r"(\d{8}|\d{6})[tT_ ]\d\d(:?\d\d){1,2}(\D.*)?|\d{8}[tT_ ]\d\d|\d{10}:\d\d")


def kind_of(cell: str) -> Kind:
    """Whether a cell is a date, a time of day (`clock`), a number, other text, or empty."""
    if not cell:
        return "empty"
    if _PLAIN.fullmatch(cell):
        return "number"
    if is_date(cell) or _COMPACT_WITH_TIME.fullmatch(cell) or _DAY_AGAINST_MONTH.match(cell):
        return "date"
    return "clock" if is_time_of_day(cell) else "number" if split_known_number(cell) else "text"


def kinds_of(rows: list[list[str]]) -> list[list[Kind]]:
    """The kind of each cell in some rows.

    Unknown words after a number are a unit where they recur down a column. `2m wind` alone is a name.
    """
    kinds = [[kind_of(cell) for cell in row] for row in rows]
    worded = [
        (at, column, number)
        for at, row in enumerate(rows)
        for column, cell in enumerate(row)
        if kinds[at][column] == "text" and (number := split_number(cell))
    ]
    counts = Counter((column, unit) for _, column, (_, unit) in worded)
    for at, column, (_, unit) in worded:
        if counts[column, unit] > 2:
            kinds[at][column] = "number"
    return kinds


def usual_kinds(kinds: list[list[Kind]]) -> list[Kind]:
    """The commonest kind in each column, apart from empty cells."""
    usual: list[Kind] = []
    for column in zip(*kinds, strict=True):
        counts = Counter(kind for kind in column if kind != "empty")
        usual.append(counts.most_common(1)[0][0] if counts else "empty")
    return usual
