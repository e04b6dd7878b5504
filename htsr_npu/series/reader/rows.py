"""Find which of a table's rows are readings, at what times, and in what order."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from htsr_npu.series.reader import names
from htsr_npu.series.reader.blocks import require_cells
from htsr_npu.series.reader.clocks import with_times
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.options import DateOrder, Lines, ReadOptions, Unreadable, on_lines
from htsr_npu.series.reader.sheets import distinct, matching
from htsr_npu.series.reader.times import Clock, read_formatted, read_times
from htsr_npu.series.series import Readings

SETBACK = np.timedelta64(1, "h")


def timed_rows(table: Table, order: DateOrder | None, notes: list[str]) -> tuple[Table, Clock | None]:
    """Take a table's times out of it, and drop the rows that hold no readings, such as totals and footers."""
    options = ReadOptions(date_order=order)
    return take_out_times(with_times(table, options, notes), options, notes)


def take_out_times(table: Table, options: ReadOptions, notes: list[str]) -> tuple[Table, Clock | None]:
    """Read the times of a table that `with_times` gave. Return the rest of it, without untimed rows, and the times."""
    clocks = [each for each in table.columns if each.role == "time"]
    rest = Table([each for each in table.columns if each not in clocks], table.lines)
    if not rest.columns:
        raise Unreadable("no column holds readings.")
    if not clocks and options.time_format:
        raise Unreadable("--time-format is given, and no column of times was found. Name it with --time-column.")
    stamps = pa.chunked_array([chunk for each in clocks for chunk in each.cells.chunks], pa.string())
    lines = np.tile(table.lines, len(clocks))
    if options.time_format:
        clock: Clock | None = read_formatted(stamps, lines, options.time_format)
    else:
        clock = read_times(stamps, lines, options.date_order, notes) if clocks else None
    if clock is None or np.isnat(clock.wall).all():
        if (is_written := matching(stamps, r"\d[-/:]\d")).any():
            problem = f"{stamps[np.argmax(is_written)].as_py()!r} is no time that is known. Pass --time-format."
            raise Unreadable(problem, lines[np.argmax(is_written)])
        if len(clocks) > 1:
            raise Unreadable(
                "its curves have times of their own, and no dates. Pass --time-column to take one for all."
            )
        remedy = f"--column '{clocks[0].title}=channel' keeps that column" if clocks else "--time-column names them"
        notes.append(f"there are no dates, so rows are taken in the file's order; {remedy}")
        kept = ~_remarks(table.columns[0])
        if clocks and clocks[0].kind == "number":
            kept &= ~matching(stamps, r"^[^-+.,\d]")
        clock = None
    elif len(clocks) > 1:
        return _on_one_clock(table, clock, notes)
    else:
        kept = _timed(rest, stamps, clock)
        clock = clock[kept]
    _note_dropped(table.lines[~kept], notes)
    return rest.keep(kept), clock


def _timed(table: Table, stamps: pa.ChunkedArray, clock: Clock) -> np.ndarray:
    kept = ~np.isnat(clock.wall)
    if len(kept) > 1 and len(stamps[-1].as_py()) < len(stamps[-2].as_py()):
        # Cut off within its time, a last line may still read as one.
        kept[-1] &= any(matching(each.cells[-1:], ".")[0] for each in table.columns)
    _refuse_broken_times(table.keep(~kept), stamps.filter(~kept), table.lines[-1])
    return kept


def _note_dropped(lines: Lines, notes: list[str]) -> None:
    if len(lines):
        notes.append(f"dropped {on_lines(lines)}: a heading, total or remark, or a row with no time")


def _on_one_clock(table: Table, clocks: Clock, notes: list[str]) -> tuple[Table, Clock]:
    """A row for each time that any curve has. `clocks` has the times of one column after those of the other."""
    count = len(table.lines)
    owners = np.cumsum([each.role == "time" for each in table.columns]) - 1
    groups = [
        [each for each, its in zip(table.columns, owners, strict=True) if its == owner] for owner in np.unique(owners)
    ]
    kept = np.stack(
        [
            _timed(Table(curves, table.lines), stamps.cells, clocks[owner * count : (owner + 1) * count])
            for owner, (stamps, *curves) in enumerate(groups)
        ]
    )
    _note_dropped(table.lines[~kept.any(axis=0)], notes)
    owner_of, row_of = np.nonzero(kept)
    moments = pd.DataFrame({"time": clocks[kept.ravel()].instants, "owner": owner_of})
    moments["turn"] = moments.groupby(["time", "owner"]).cumcount()
    steps = moments.groupby(["time", "turn"]).ngroup().to_numpy()
    firsts = np.unique(steps, return_index=True)[1]
    require_cells(len(firsts), len(table.columns))
    columns = []
    for owner, (_, *curves) in enumerate(groups):
        rows = np.full(len(firsts), -1)
        rows[steps[owner_of == owner]] = row_of[owner_of == owner]
        columns += [replace(each, cells=each.cells.take(pa.array(rows, mask=rows < 0))) for each in curves]
    columns = [
        replace(each, cells=each.cells.fill_null("")) if each.cells.type == pa.string() else each for each in columns
    ]
    return Table(columns, table.lines[row_of[firsts]]), clocks[kept.ravel()][firsts]


def _remarks(first: Column) -> np.ndarray:
    odd = ~matching(first.cells, r"^[-+]?[\d.,]*$")
    texts, which = distinct(first.cells.filter(odd))
    is_remark = [
        text == first.name or text.startswith(("#", "//")) or names.is_a(names.SUMMARY, text) for text in texts
    ]
    odd[odd] = np.array(is_remark, dtype=bool)[which]
    return odd


def _refuse_broken_times(untimed: Table, stamps: pa.ChunkedArray, last_line: int) -> None:
    """Refuse readings beside a time that is not valid. Only the last line may have been cut off by the logger."""
    has_readings = np.any([matching(each.cells, r"^[-+]?[\d.,]+$") for each in untimed.columns], axis=0)
    for row in np.flatnonzero(has_readings & (untimed.lines != last_line)):
        if re.search(r"\d[-/.:年]\d|^\d{6}", stamp := stamps[row].as_py()):
            raise Unreadable(f"{stamp!r} is not a valid time. Correct or remove the row.", untimed.lines[row])


def in_time_order(clock: Clock, values: Readings, lines: Lines, notes: list[str]) -> np.ndarray:
    """The rows to keep, oldest first. A row goes only if another has the same time and the same readings."""
    times, rows = clock.instants, np.arange(len(values))
    if (np.diff(times) > np.timedelta64(0)).all():
        return rows
    shared = pd.Series(times).duplicated(keep=False).to_numpy()
    twins = pd.DataFrame(values[shared]).assign(time=times[shared])
    copies = rows[shared][twins.duplicated().to_numpy()]
    # If most times come with different readings, the clock is coarser than the sampling, and equal rows are real.
    if len(copies) and len(twins.drop_duplicates()) - twins["time"].nunique() < len(rows) / 4:
        notes.append(f"dropped {len(copies)} rows that repeat another ({on_lines(lines[copies])})")
        rows = np.delete(rows, copies)

    steps = np.diff(times[rows])
    if (steps < np.timedelta64(0)).sum() > (steps > np.timedelta64(0)).sum():
        notes.append("the newest row came first, so the rows were reversed")
        rows = rows[::-1]
    steps, seen = np.diff(times[rows]), pd.Series(times[rows]).duplicated().to_numpy()
    back = steps < np.timedelta64(0)
    # Sorting would shuffle the two passes of an hour that daylight saving repeats.
    if (back & ~(seen[1:] & (steps >= -SETBACK))).any():
        notes.append("the rows were not in order of time, and were sorted")
        rows = rows[np.argsort(times[rows], kind="stable")]
    if seen.any():
        first = clock.iso(rows[np.argmax(pd.Series(times[rows]).duplicated().to_numpy())])
        notes.append(f"{seen.sum()} rows repeat a time with other readings, first at {first}; all are kept")
    return rows
