"""Find which of a table's rows are readings, at what times, and in what order."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from htsr_npu._base.wording import short_list
from htsr_npu.series.reader import compact, names
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.options import Lines, ReadOptions, Unreadable, on_lines
from htsr_npu.series.reader.roles import is_whole, numbers_in
from htsr_npu.series.reader.sheets import SAMPLE_ROWS, distinct, matching, require_cells, stacked
from htsr_npu.series.reader.times import SETBACK, Clock, read_formatted, read_times, seconds_of_day
from htsr_npu.series.series import Readings


def take_out_times(table: Table, options: ReadOptions, notes: list[str]) -> tuple[Table, Clock | None, Clock | None]:
    """Read the times of a table that `with_times` gave. Return the rest of it, without untimed rows, and the times.

    A table with no dates may have the third in their place: ticks, which only order its rows.
    """
    clocks = [each for each in table.columns if each.role == "time"]
    rest = Table([each for each in table.columns if each not in clocks], table.lines)
    if not rest.columns:
        raise Unreadable("no column holds readings.")
    if not clocks and options.time_format:
        raise Unreadable("--time-format is given, and no column of times was found. Name it with --time-column.")
    stamps = stacked(each.cells for each in clocks)
    lines = np.tile(table.lines, len(clocks))
    if options.time_format:
        clock: Clock | None = read_formatted(stamps, lines, options.time_format)
    else:
        clock = read_times(stamps, lines, options.date_order, notes) if clocks else None
    if clock is None or np.isnat(clock.wall).all():
        if (is_written := matching(stamps, r"\d[-/:]\d")).any() and clocks[0].kind != "clock":
            problem = f"{stamps[np.argmax(is_written)].as_py()!r} is no time that is known. Pass --time-format."
            raise Unreadable(problem, lines[np.argmax(is_written)])
        if len(clocks) > 1:
            raise Unreadable(
                "its curves have times of their own, and no dates. Pass --time-column to take one for all."
            )
        remedy = f"--column '{clocks[0].title}=channel' keeps that column" if clocks else "--time-column names them"
        notes.append(f"there are no dates, so rows are taken in the file's order; {remedy}")
        kept = ~_remarks(rest.columns[0])
        if clocks and clocks[0].kind == "clock" and (is_timed := matching(stamps, r"\d[:：时]")).mean() > 0.5:
            kept &= is_timed
        elif clocks:
            kept &= ~_remarks(clocks[0])
        if clocks and clocks[0].kind == "number":
            kept &= ~matching(stamps, r"^[^-+.,\d]")
        _note_dropped(table.lines[~kept], notes)
        if options.time_columns and not clocks:
            return rest.keep(kept), None, None
        table, ticks = _ticks(table.keep(kept), notes)
        return table, None, ticks
    if len(clocks) > 1:
        return *_on_one_clock(table, clock, notes), None
    kept = _timed(rest, stamps, clock)
    _note_dropped(table.lines[~kept], notes)
    rest, clock = rest.keep(kept), clock[kept]
    copies = [each for each in rest.columns if _repeats_the_clock(each, clocks[0], clock[:SAMPLE_ROWS])]
    return Table(_without(copies, rest.columns, notes), rest.lines), clock, None


def _without(parts: list[Column], columns: list[Column], notes: list[str]) -> list[Column]:
    if parts:
        notes.append(f"left out {short_list([each.title for each in parts])}: part of the time; --column changes that")
    return [each for each in columns if each not in parts]


def _repeats_the_clock(column: Column, time: Column, clock: Clock) -> bool:
    """Whether a column holds the time again, as a count since an epoch, or holds its hour or its milliseconds."""
    if column.role or column.kind != "number" or len(clock.wall) < 2:
        return False
    key, times = names.key(column.name), clock.wall
    if (match := names.MILLISECONDS.fullmatch(key)) and names.key(time.name).startswith(match[1]):
        return bool(matching(column.cells, r"^\d{0,3}(\.0+)?$").all())
    if column.position <= time.position + 2 and str(column.cells[1].as_py()).isdigit() and len(times) >= 30:
        # No sensor leaps about all of 0 to 999, as the milliseconds of a logger's clock do.
        numbers = numbers_in(column, len(times))
        if 0 <= numbers.min() < 100 and 900 < numbers.max() < 1000 and 250 < np.abs(np.diff(numbers)).mean() < 450:
            return bool(matching(column.cells, r"^\d{0,3}$").all() and 2 * len(np.unique(numbers)) > len(numbers))
    for part, pattern in names.TIME_PARTS.items():
        if pattern.fullmatch(key):
            return np.array_equal(numbers_in(column, len(times)), getattr(pd.DatetimeIndex(times), part))
    if not re.match(r"\d{10}|4\d{4}[.,]", str(column.cells[1].as_py())) or times[0] == times[-1]:
        return False
    lags = [each.times - times for each in compact.epoch_guesses(numbers_in(column, len(times)))]
    return any(np.abs(each).max() <= 15 * SETBACK and np.ptp(each) <= SETBACK / 3600 for each in lags)


def _ticks(table: Table, notes: list[str]) -> tuple[Table, Clock | None]:
    """Take out a time of day with its day's number, or an elapsed time. A count that begins again stays in."""
    time = next((each for each in table.columns if each.role == "time"), None)
    rest = [each for each in table.columns if each is not time]
    numeric = [each for each in rest if each.kind == "number" and not each.role]
    day, hour = (
        next((each for each in numeric if names.is_a(kind, each.name) and is_whole(each)), None)
        for kind in (names.DAY_NUMBER, names.TIME_PARTS["hour"])
    )
    if time and time.kind == "clock":
        seconds = seconds_of_day(time.cells, table.lines) + (86_400 * numbers_in(day) if day else 0)
        parts = [day] if day else []
    elif day and hour:
        seconds, parts = 86_400 * numbers_in(day) + 3600 * numbers_in(hour), [day, hour]
    else:
        counts = (each for each in map(numbers_in, numeric[:3]) if len(each) > 20 and (np.diff(each) == 1).mean() > 0.9)
        seconds, parts = numbers_in(time) if time else next(counts, np.array([np.nan])), []
    rest = _without(parts, rest, notes)
    is_known = len(seconds) and np.abs(seconds).max() < 1e12
    return Table(rest, table.lines), Clock((seconds * 1e6).round().astype("datetime64[us]")) if is_known else None


def _timed(table: Table, stamps: pa.ChunkedArray, clock: Clock) -> np.ndarray:
    kept = ~np.isnat(clock.wall)
    if len(kept) > 1 and len(stamps[-1].as_py()) < len(stamps[-2].as_py()):
        # Cut off within its time, a last line may still read as one.
        kept[-1] &= any(matching(each.cells[-1:], ".")[0] for each in table.columns)
    _refuse_broken_times(table.keep(~kept), stamps.filter(~kept), table.lines[-1], kept.sum())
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
    steps, firsts = clocks[kept.ravel()].union(owner_of)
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


def _refuse_broken_times(untimed: Table, stamps: pa.ChunkedArray, last_line: int, timed: int) -> None:
    """Refuse readings beside a time that is not valid. Only the last line may have been cut off by the logger."""
    has_readings = np.any([matching(each.cells, r"^[-+]?[\d.,]+$") for each in untimed.columns], axis=0)
    for row in np.flatnonzero(has_readings & (untimed.lines != last_line)):
        if re.search(r"\d[-/.:年]\d|^\d{6}", stamp := stamps[row].as_py()):
            raise Unreadable(f"{stamp!r} is not a valid time. Correct or remove the row.", untimed.lines[row])
    if has_readings.sum() > max(timed, 10):
        problem = "most rows of readings have no time. Pass --time-column with another column, or with none."
        raise Unreadable(problem, untimed.lines[np.argmax(has_readings)])


def in_time_order(clock: Clock, values: Readings, lines: Lines, notes: list[str], is_wide: bool) -> np.ndarray:
    """The rows to keep, oldest first. A row goes only if another has the same time and the same readings."""
    times, rows = clock.instants, np.arange(len(values))
    if (np.diff(times) > np.timedelta64(0, "s")).all():
        return rows
    shared = pd.Series(times).duplicated(keep=False).to_numpy()
    twins = pd.DataFrame(values[shared]).assign(time=times[shared])
    copies = rows[shared][twins.duplicated().to_numpy()]
    # If most times come with different readings, the clock is coarser than the sampling, and equal rows are real.
    if len(copies) and len(twins.drop_duplicates()) - twins["time"].nunique() < len(rows) / 4:
        notes.append(f"dropped {len(copies)} rows that repeat another ({on_lines(lines[copies])})")
        rows = np.delete(rows, copies)

    steps = np.diff(times[rows])
    if (steps < np.timedelta64(0, "s")).sum() > (steps > np.timedelta64(0, "s")).sum():
        notes.append("the newest row came first, so the rows were reversed")
        rows = rows[::-1]
    steps, seen = np.diff(times[rows]), pd.Series(times[rows]).duplicated().to_numpy()
    back = steps < np.timedelta64(0, "s")
    # Sorting would shuffle the two passes of an hour that daylight saving repeats.
    if (back & ~(seen[1:] & (steps >= -SETBACK))).any():
        if is_wide and seen.sum() > max(10, len(rows) / 4) and back.mean() < 0.1:
            raise Unreadable(
                "the times begin again with other readings, as for another machine or on a clock of 12 hours. Name"
                " the machines' column with --column NAME=tag, or split the file.",
                lines[rows[1 + np.argmax(back)]],
            )
        notes.append("the rows were not in order of time, and were sorted")
        rows = rows[np.argsort(times[rows], kind="stable")]
    if seen.any():
        first = clock.iso(rows[np.argmax(pd.Series(times[rows]).duplicated().to_numpy())])
        notes.append(f"{seen.sum()} rows repeat a time with other readings, first at {first}; all are kept")
    return rows
