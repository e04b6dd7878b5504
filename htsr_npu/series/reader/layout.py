"""Where a sheet's table is: its header, any row of units, and its first row of data."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from htsr_npu.series.reader import names
from htsr_npu.series.reader.blocks import SAMPLE_ROWS
from htsr_npu.series.reader.numbers import undress
from htsr_npu.series.reader.options import Lines, Unreadable, on_lines
from htsr_npu.series.reader.sheets import Sheet, matching
from htsr_npu.series.reader.times import is_date, is_time_of_day

Kind = Literal["date", "clock", "number", "text", "empty"]


@dataclass(frozen=True, eq=False)
class Column:
    """`kind` is what most of its first cells are. A column without a header has no `name`."""

    position: int
    name: str
    unit: str | None
    kind: Kind
    cells: pa.ChunkedArray


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    lines: Lines

    def keep(self, rows: np.ndarray) -> "Table":
        if rows.all():
            return self
        columns = [replace(each, cells=each.cells.filter(rows)) for each in self.columns]
        return Table(columns, self.lines[rows])


def kind_of(cell: str) -> Kind:
    if not cell:
        return "empty"
    return "date" if is_date(cell) else "clock" if is_time_of_day(cell) else "number" if undress(cell) else "text"


def find_table(sheet: Sheet, notes: list[str]) -> Table:
    rows = sheet.rows(SAMPLE_ROWS)
    kinds = [[kind_of(cell) for cell in row] for row in rows]
    if sheet.names is not None:
        return _table(sheet, sheet.names, [], _usual(kinds))
    # However long the preamble, the later half of the sample is data.
    usual = _usual(kinds[len(kinds) // 2 :])
    start = next((index for index, row in enumerate(kinds) if _is_data(row, usual)), None)
    if start is None:
        raise Unreadable("it has no rows of readings. Columns must be separated by commas, semicolons, tabs or bars.")
    clock = next((index for index, kind in enumerate(usual) if kind in ("date", "clock")), None)
    while start and clock is not None and kinds[start - 1][clock] == usual[clock]:
        start -= 1

    header = _header(rows[:start], usual, clock)
    below = range(start if header is None else header + 1, start)
    units = next((index for index in [*below, *range(header or 0)] if _is_units(rows[index], usual)), None)
    if header is None:
        notes.append("there is no header, so columns are named by their position")
    if skipped := [index for index in range(start) if index not in (header, units)]:
        notes.append(f"skipped {on_lines(sheet.lines[skipped])}, above the data")
    body = sheet.take(slice(start, None))
    if header is None:
        return _table(body, [""] * len(usual), [], usual)
    titles = [rows[header][0].lstrip("# ") or rows[header][0], *rows[header][1:]]
    _refuse_overflow(body, titles)
    return _table(body, titles, [] if units is None else rows[units], usual)


def _usual(kinds: list[list[Kind]]) -> list[Kind]:
    usual: list[Kind] = []
    for column in zip(*kinds, strict=True):
        counts = Counter(kind for kind in column if kind != "empty")
        usual.append(counts.most_common(1)[0][0] if counts else "empty")
    return usual


def _is_data(row: list[Kind], usual: list[Kind]) -> bool:
    pairs = [(kind, wanted) for kind, wanted in zip(row, usual, strict=True) if wanted != "empty"]
    has_number = ("number", "number") in pairs
    if timed := [kind == wanted for kind, wanted in pairs if wanted in ("date", "clock")]:
        return timed[0] and (has_number or "number" not in usual)
    numeric = [kind for kind, wanted in pairs if wanted == "number"]
    filled = sum(kind != "empty" for kind, _ in pairs)
    return has_number and 2 * filled > len(pairs) and numeric.count("number") > numeric.count("text")


def _header(rows: list[list[str]], usual: list[Kind], clock: int | None) -> int | None:
    """The row that names most of the columns, each differently. Among equals, the one that names the time."""
    used = [index for index, kind in enumerate(usual) if kind != "empty"]

    def merit(index: int) -> tuple[bool, int, bool]:
        row = rows[index]
        names_time = clock is not None and names.is_a(names.TIME, row[clock])
        different = len({row[column] for column in used} - {""})
        overflows = any(cell for cell, kind in zip(row, usual, strict=True) if kind == "empty")
        return names_time, different, not overflows

    full = [index for index, row in enumerate(rows) if 2 * sum(bool(row[column]) for column in used) >= len(used)]
    # One cell above two columns is a title, unless it leaves only the index unnamed, as pandas does.
    full = [index for index in full if len(used) != 2 or rows[index][used[1]] or len(rows) == 1]
    # A row of units or of time zones may name the time as well.
    named = [index for index in full if not _is_units(rows[index], usual)] or full
    return max(named if len(used) > 1 else reversed(named), key=merit, default=None)


def _is_units(row: list[str], usual: list[Kind]) -> bool:
    cells = [cell for cell, kind in zip(row, usual, strict=True) if kind == "number" and cell]
    return bool(cells) and (names.is_a(names.UNITS, row[0]) or 2 * sum(map(names.is_unit, cells)) >= len(cells))


def _refuse_overflow(body: Sheet, titles: list[str]) -> None:
    """A cell beyond the header means that a separator has slipped in, and the cells before it may be shifted."""
    last = max(index for index, title in enumerate(titles) if title)
    for column in body.columns[last + 1 :]:
        if (overflowing := matching(column, r"^[-+]?[\d.,]+$")).any():
            problem = "the row has more cells than the header. Name every column; quote a number that holds a comma."
            raise Unreadable(problem, body.lines[np.argmax(overflowing)])


def _table(body: Sheet, titles: list[str], units: list[str], kinds: list[Kind]) -> Table:
    columns = []
    for index, (title, kind, cells) in enumerate(zip(titles, kinds, body.columns, strict=True)):
        if title or kind != "empty":
            unit = units[index].strip("()[]- ") if units else None
            columns.append(Column(index + 1, " ".join(title.split()), unit or None, kind, cells))
    return Table(columns, body.lines)
