"""Which of a table's rows are readings, at what times, and in what order."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from htsr_npu.series.reader import names
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.options import DateOrder, Lines, Unreadable, on_lines
from htsr_npu.series.reader.sheets import as_text, distinct, matching
from htsr_npu.series.reader.times import Clock, read_times
from htsr_npu.series.series import Readings

SETBACK = np.timedelta64(1, "h")


def timed_rows(table: Table, order: DateOrder | None, notes: list[str]) -> tuple[Table, Clock | None]:
    """The table without its clocks, and without the rows that hold no readings, such as totals and footers."""
    stamps, used = _stamps(table.columns)
    rest = Table([each for each in table.columns if each.position not in used], table.lines)
    clock = None if stamps is None else read_times(stamps, table.lines, order, notes)
    if stamps is None or clock is None or np.isnat(clock.wall).all():
        if stamps is not None and matching(stamps, r"\d[-/:]\d").any():
            raise Unreadable(
                f"{stamps[0].as_py()!r} is no time that is known. Write 2026-03-14 08:00:00.", table.lines[0]
            )
        notes.append("there are no dates, so rows are taken in the file's order")
        kept = ~_remarks(table.columns[0])
        clock = None
    else:
        kept = ~np.isnat(clock.wall)
        if len(kept) > 1 and len(stamps[-1].as_py()) < len(stamps[-2].as_py()):
            # Cut off within its time, a last line may still read as one.
            kept[-1] &= any(matching(each.cells[-1:], ".")[0] for each in rest.columns)
        _refuse_broken_times(rest.keep(~kept), stamps.filter(~kept), table.lines[-1])
        clock = clock[kept]
    if not kept.all():
        notes.append(f"dropped {on_lines(table.lines[~kept])}: a heading, total or remark, or a row with no time")
    return rest.keep(kept), clock


def _stamps(columns: list[Column]) -> tuple[pa.ChunkedArray | None, set[int]]:
    """Each row's date and time as one text, and the positions of all columns that tell time."""
    dates, clocks = ([each for each in columns if each.kind == kind] for kind in ("date", "clock"))
    counted = [each for each in columns if each.kind in ("number", "text") and names.is_a(names.CLOCK, each.name)]
    parts = [next((each for each in columns if names.is_a(part, each.name)), None) for part in names.TIME_PARTS]
    used = {each.position for each in dates + clocks + counted}
    if not dates and all(parts[:3]):
        year, month, day, *time = (as_text(each.cells) if each else "0" for each in parts)
        joined = pc.binary_join_element_wise(year, "-", month, "-", day, " ", time[0], ":", time[1], ":", time[2], "")
        return joined, used | {each.position for each in parts if each}
    if not dates + counted:
        return None, used
    first = max(dates or counted, key=lambda each: names.is_a(names.TIME, each.name))
    stamps = as_text(first.cells)
    if clocks and not matching(stamps, r"[1-9]\d?:\d|:\d?[1-9]").any():
        # A date may be given only where it changes, and Excel gives it a time of its own.
        stamps = pc.fill_null_forward(pc.if_else(pc.equal(stamps, ""), None, stamps)).fill_null("")
        stamps = pc.replace_substring_regex(stamps, r"[ T]0?0:00(:00(\.0+)?)?$", "")
        stamps = pc.if_else(
            pc.equal(clocks[0].cells, ""), "", pc.binary_join_element_wise(stamps, clocks[0].cells, " ")
        )
    return stamps, used


def _remarks(first: Column) -> np.ndarray:
    odd = ~matching(first.cells, r"^[-+]?[\d.,]*$")
    texts, which = distinct(first.cells.filter(odd))
    is_remark = [
        text == first.name or text.startswith(("#", "//")) or names.is_a(names.SUMMARY, text) for text in texts
    ]
    odd[odd] = np.array(is_remark, dtype=bool)[which]
    return odd


def _refuse_broken_times(untimed: Table, stamps: pa.ChunkedArray, last_line: int) -> None:
    """Readings beside what was meant as a time. The last line may have been cut off as the logger wrote it."""
    has_readings = np.any([matching(each.cells, r"^[-+]?[\d.,]+$") for each in untimed.columns], axis=0)
    for row in np.flatnonzero(has_readings & (untimed.lines != last_line)):
        if re.search(r"\d[-/.:年]\d", stamp := stamps[row].as_py()):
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
