"""Read a plant's export into a series: a file in any of the `formats`, or a DataFrame, wide or long.

The steps are: cells (`formats`), the table among them (`sections`, `layout`, `header`), its times (`clocks`, `times`,
`rows`), and its channels (`long`, `channels`, `numbers`). docs/data.md lists the forms that are understood.
"""

from dataclasses import dataclass, field
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from htsr_npu.series.reader import names
from htsr_npu.series.reader.channels import long_channels, wide_channels
from htsr_npu.series.reader.clocks import with_times
from htsr_npu.series.reader.codes import drop_sentinels
from htsr_npu.series.reader.formats import read_sheet
from htsr_npu.series.reader.keywords import read_options
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.long import find_tags
from htsr_npu.series.reader.options import Lines, Note, ReadOptions, Unreadable, some, warnings_in
from htsr_npu.series.reader.roles import require_columns, with_given_roles
from htsr_npu.series.reader.rows import in_time_order, take_out_times
from htsr_npu.series.reader.sections import find_tables, join_tables
from htsr_npu.series.reader.source import SourceLike, as_source, reading
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.series import Series
from htsr_npu.series.trace import pauses

__all__ = ["Export", "LabelColumn", "ReadOptions", "read_export", "read_options", "reading"]


@dataclass(frozen=True)
class LabelColumn:
    """A column of labels as the file has it, with the line and the step of each cell. A dropped row has step -1."""

    cells: pa.ChunkedArray
    lines: Lines
    steps: np.ndarray


@dataclass(frozen=True)
class Export:
    """A table of readings as it was understood, oldest row first.

    `series` has the channels, their units and their readings. `notes` says what was dropped or assumed, and `warnings`
    are those that need a look. `clock` has the times as they were written, and `labels` any columns of labels.
    """

    series: Series
    clock: Clock | None
    labels: dict[str, LabelColumn]
    notes: list[str]
    typed_notes: list[Note] = field(default_factory=list, repr=False)

    @property
    def warnings(self) -> list[str]:
        """The notes that a user must see: something was kept that may be wrong."""
        return warnings_in(self.notes)

    def has_bad_readings(self, channel: str) -> bool:
        """Whether some of a channel's gaps were logged as bad, and not just absent.

        In a long table, one channel's bad readings count for all.
        """
        is_long = any(note.kind == "long_table" for note in self.typed_notes)
        return any(note.kind == "bad_readings" and (is_long or note.channel == channel) for note in self.typed_notes)

    def to_frame(self, *, units: bool = False) -> pd.DataFrame:
        """A copy of the readings, with a column for each channel and the times, if any, as the index.

        With `units`, a column is named like `pressure [bar]`, which the reader understands. Times keep their offset
        from UTC, or are in UTC if that offset changes.
        """
        series, index = self.series, None
        if self.clock:
            index = pd.DatetimeIndex(self.clock.instants, name="time", copy=True)
            if self.clock.offsets is not None:
                minutes, *others = np.unique(self.clock.offsets).tolist()
                index = index.tz_localize("UTC").tz_convert(timezone(timedelta(minutes=0 if others else minutes)))
        shown = series.units if units else {}
        titles = [f"{name} [{shown[name]}]" if name in shown else name for name in series.channels]
        return pd.DataFrame(series.values, index, titles, copy=True)

    def summary(self) -> dict[str, Any]:
        """The rows, times, channels and notes, as `data inspect --json` prints them."""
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


def read_export(path: SourceLike, options: ReadOptions | None = None, label_column: str | None = None) -> Export:
    """Read a file or a DataFrame. Raises `HtsrError` if it cannot be understood.

    Columns of labels, `label_column` among them, never become channels: a model would read its answer off them.
    """
    options = options or ReadOptions()
    notes: list[str] = []
    with reading(source := as_source(path)):
        tables = find_tables(read_sheet(source, options, notes), options.header_line, notes)
        table, clock = take_out_times(
            join_tables([with_times(*with_given_roles(each, options), notes) for each in tables]), options, notes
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
        notes.append(
            Note(f"took {some([each.name for each in labels])} for labels, and not for channels", "label_columns")
        )
    channels = [each for each in channels if each.name not in unused]
    values = np.stack([each.values for each in channels]).T
    firsts = np.unique(steps, return_index=True)[1]
    rows = np.flatnonzero(~np.isnan(values).all(axis=1)) if tags and unused else np.arange(len(values))
    if clock:
        clock = clock[firsts]
        with reading(source):
            rows = rows[in_time_order(clock[rows], values[rows] if tags else values, table.lines[firsts][rows], notes)]
        clock = clock[rows]
    step_of = np.full(len(values), -1)
    step_of[rows] = np.arange(len(rows))
    units = {each.name: each.unit for each in channels if each.unit}
    series = Series([each.name for each in channels], values[rows], units, times=clock.instants if clock else None)
    if clock and len(stops := pauses(series)):
        notes.append(f"the recording pauses {len(stops)} times, first after {clock.iso(stops[0] - 1)}")
    columns = {each.name: LabelColumn(each.cells, table.lines, step_of[steps]) for each in labels}
    typed = [note for note in notes if isinstance(note, Note)]
    return Export(series, clock, columns, list(dict.fromkeys(map(str, notes))), typed)


def _is_label(column: Column, named: str | None) -> bool:
    is_named = named is not None and names.key(named) == names.key(column.name)
    is_guessed = names.is_a(names.LABEL, column.name) or names.is_a(names.OTHER_LABEL, column.name)
    return is_named or (is_guessed and column.role is None)
