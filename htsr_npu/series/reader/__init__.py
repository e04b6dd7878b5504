"""Read a plant's export: CSV, TSV, Excel or parquet, wide or long. docs/exports.md lists the forms."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from htsr_npu._base.errors import HtsrError
from htsr_npu.series.reader import names
from htsr_npu.series.reader.channels import long_channels, wide_channels
from htsr_npu.series.reader.clocks import with_times
from htsr_npu.series.reader.codes import drop_sentinels
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.long import find_tags
from htsr_npu.series.reader.options import ARE_GAPS, IS_LONG, WARNING, Lines, ReadOptions, Unreadable, some
from htsr_npu.series.reader.roles import require_columns, resolved
from htsr_npu.series.reader.rows import in_time_order, on_the_clock
from htsr_npu.series.reader.sections import find_tables, joined
from htsr_npu.series.reader.sheets import read_sheet
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.series import Series
from htsr_npu.series.trace import pauses

__all__ = ["Export", "LabelColumn", "ReadOptions", "read_export", "reading"]


@dataclass(frozen=True)
class LabelColumn:
    """A column's cells as the file has them, with the line and the step of each. A dropped row has step -1."""

    cells: pa.ChunkedArray
    lines: Lines
    steps: np.ndarray


@dataclass(frozen=True)
class Export:
    """Oldest row first. `notes` says what was dropped or assumed."""

    series: Series
    clock: Clock | None
    labels: dict[str, LabelColumn]
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        """The notes that a user must see: something was kept that may be wrong."""
        return [note.removeprefix(WARNING) for note in self.notes if note.startswith(WARNING)]

    def has_bad_readings(self, channel: str) -> bool:
        """Whether some of its gaps were logged as bad, rather than not logged. A long table has one note for all."""
        is_long = any(note.startswith(IS_LONG) for note in self.notes)
        return any(ARE_GAPS in note and (is_long or note.startswith(f"{channel}: ")) for note in self.notes)

    def summary(self) -> dict[str, Any]:
        series = self.series
        start, end = (self.clock.iso(row) for row in (0, -1)) if self.clock else (None, None)
        channels = [
            {
                "name": name,
                "unit": series.units.get(name),
                "count": int(np.count_nonzero(~np.isnan(values))),
                "mean": float(np.nanmean(values)),
            }
            for name, values in zip(series.channels, series.values.T, strict=True)
        ]
        return {"rows": len(series), "start": start, "end": end, "channels": channels, "notes": self.notes}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as problem:
        raise HtsrError(problem.about(path)) from None


def read_export(path: Path, options: ReadOptions | None = None, label_column: str | None = None) -> Export:
    """Columns of labels, `label_column` among them, never become channels: a model would read its answer off them."""
    options = options or ReadOptions()
    notes: list[str] = []
    with reading(path):
        tables = find_tables(read_sheet(path, options, notes), options.header_line, notes)
        table, clock = on_the_clock(
            joined([with_times(*resolved(each, options), notes) for each in tables]), options, notes
        )
        if not len(table.lines):
            raise Unreadable("it has no rows of readings.")
        tags = find_tags(table.columns, clock)
        require_columns(tables, tags.names if tags else [], options)
        labels = [
            each for each in table.columns if _is_label(each, label_column) and not (tags and each in tags.columns)
        ]
        readings = Table([each for each in table.columns if each not in labels], table.lines)
        if tags and clock:
            channels, steps = long_channels(readings, tags, clock, options, notes)
        else:
            channels, steps = wide_channels(readings, options, notes), np.arange(len(table.lines))
        for channel in channels:
            drop_sentinels(channel.name, channel.values, options.missing, notes)
        # WinCC marks where its runtime stopped with rows such as $RT_OFF$.
        unused = [
            each.name
            for each in channels
            if np.isnan(each.values).all() or each.name.startswith("$RT_") or not each.name
        ]
        if len(unused) == len(channels):
            raise Unreadable("no column holds readings.")
    if unused:
        notes.append(f"left out {some(unused, 20)}: no readings; --column NAME=channel numbers a channel's words")
    if labels:
        notes.append(f"took {some([each.name for each in labels])} for labels, and not for channels")
    channels = [each for each in channels if each.name not in unused]
    values = np.stack([each.values for each in channels]).T
    firsts = np.unique(steps, return_index=True)[1]
    rows = np.flatnonzero(~np.isnan(values).all(axis=1)) if tags and unused else np.arange(len(values))
    if clock:
        clock = clock[firsts]
        rows = rows[in_time_order(clock[rows], values[rows] if tags else values, table.lines[firsts][rows], notes)]
        clock = clock[rows]
    step_of = np.full(len(values), -1)
    step_of[rows] = np.arange(len(rows))
    units = {each.name: each.unit for each in channels if each.unit}
    series = Series([each.name for each in channels], values[rows], units, times=clock.instants if clock else None)
    if clock and len(stops := pauses(series)):
        notes.append(f"the recording pauses {len(stops)} times, first after {clock.iso(stops[0] - 1)}")
    columns = {each.name: LabelColumn(each.cells, table.lines, step_of[steps]) for each in labels}
    return Export(series, clock, columns, list(dict.fromkeys(notes)))


def _is_label(column: Column, named: str | None) -> bool:
    is_named = named is not None and names.key(named) == names.key(column.name)
    is_guessed = names.is_a(names.LABEL, column.name) or names.is_a(names.OTHER_LABEL, column.name)
    return is_named or (is_guessed and column.role is None)
