"""Read one sheet's cells as a recording: channels, times and labels, oldest row first."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from htsr_npu._base.wording import short_list
from htsr_npu.series.reader import names
from htsr_npu.series.reader.channels import Channel, long_channels, wide_channels
from htsr_npu.series.reader.clocks import refuse_guessed_day, with_times
from htsr_npu.series.reader.codes import drop_sentinels
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.long import as_long
from htsr_npu.series.reader.options import Lines, Note, ReadOptions, Unreadable
from htsr_npu.series.reader.quality import channels_named_by
from htsr_npu.series.reader.roles import with_given_roles
from htsr_npu.series.reader.rows import in_time_order, take_out_times
from htsr_npu.series.reader.sections import find_tables, join_tables
from htsr_npu.series.reader.sheets import Sheet, matching
from htsr_npu.series.reader.states import FALSE, SWITCHES, TRUE
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.reader.unfinished import without_unfinished_line
from htsr_npu.task.claim import canonical


@dataclass(frozen=True)
class LabelColumn:
    """A column of labels as the file has it, with the line and the step of each cell. A dropped row has step -1."""

    cells: pa.ChunkedArray
    lines: Lines
    steps: np.ndarray


@dataclass(frozen=True, eq=False)
class Recording:
    """What one sheet holds, or several. `titles` are the names and positions that --column may give."""

    channels: list[Channel]
    clock: Clock | None
    labels: dict[str, LabelColumn]
    titles: list[tuple[str, int | None]]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.channels[0].values)

    @cached_property
    def by_key(self) -> dict[str, Channel]:
        return {canonical(each.name): each for each in self.channels}

    @cached_property
    def seconds(self) -> np.ndarray:
        return (self.clock.instants - np.datetime64(0, "s")) / np.timedelta64(1, "s") if self.clock else np.zeros(1)

    @cached_property
    def step(self) -> float:
        """The usual seconds between rows, or 0 if that is not known."""
        return float(np.median(steps)) if len(steps := np.diff(np.unique(self.seconds))) else 0


def read_recording(sheet: Sheet, options: ReadOptions, label_column: str | None) -> Recording:
    """Columns of labels, `label_column` among them, never become channels: a model would read its answer off them."""
    notes: list[str] = []
    tables = find_tables(without_unfinished_line(sheet, notes), options.header_line, notes)
    timed = join_tables([with_times(*with_given_roles(each, options), notes) for each in tables])
    table, clock, ticks = take_out_times(timed, options, notes)
    refuse_guessed_day(sheet, notes)
    if not len(table.lines):
        raise Unreadable("it has no rows of readings.")
    table, tags = as_long(table, clock or ticks, is_dated=bool(clock))
    labels = [
        each for each in table.columns if not (tags and each in tags.columns) and _is_label(each, table, label_column)
    ]
    readings = Table([each for each in table.columns if each not in labels], table.lines)
    if (order := clock or (ticks if tags else None)) and tags:
        channels, steps = long_channels(readings, tags, order, options, notes)
    else:
        channels, steps = wide_channels(readings, options, notes), np.arange(len(table.lines))
    for each in channels:
        drop_sentinels(each.name, each.values, options.missing, notes, each.is_given)
    # WinCC marks where its runtime stopped with rows such as $RT_OFF$.
    unused = [each.name for each in channels if np.isnan(each.values).all() or each.name[:4] in ("$RT_", "")]
    if not (channels := [each for each in channels if each.name not in unused]):
        raise Unreadable("no column holds readings.")
    if unused:
        notes.append(f"left out {short_list(unused, 20)}: no readings; --column NAME=channel numbers a channel's words")
    if labels:
        shown = short_list([each.name for each in labels])
        notes.append(Note(f"took {shown} for labels, and not for channels", "label_columns"))
    firsts = np.unique(steps, return_index=True)[1]
    rows = step_of = np.arange(len(firsts))
    if order and (tags or (np.diff(order.instants) <= np.timedelta64(0, "s")).any()):
        values = np.stack([each.values for each in channels]).T
        rows = np.flatnonzero(~np.isnan(values).all(axis=1)) if tags and unused else rows
        own = firsts[rows]
        rows = rows[in_time_order(order[own], values[rows], table.lines[own], notes if clock else [], not tags)]
        channels = [replace(each, values=each.values[rows]) for each in channels]
        step_of = np.full(len(values), -1)
        step_of[rows] = np.arange(len(rows))
    return Recording(
        channels,
        clock[firsts[rows]] if clock else None,
        {each.name: LabelColumn(each.cells, table.lines, step_of[steps]) for each in labels},
        [(each.title, each.position) for part in tables for each in part.columns]
        + [(name, None) for name in (tags.names if tags else [])],
        notes,
    )


def _is_label(column: Column, table: Table, named: str | None) -> bool:
    if named is not None and names.key(named) == names.key(column.name):
        return True
    if column.role or names.is_a(names.LABEL, column.name):
        return column.role is None
    # Under a looser name, it must hold only flags, and be neither a switch nor a channel's quality.
    return (
        names.is_a(names.OTHER_LABEL, column.name)
        and SWITCHES.keys().isdisjoint(names.key(column.name).split("_"))
        and not (names.is_a(names.OF_READINGS, column.name) or channels_named_by(column, table.columns))
        and bool(matching(column.cells, rf"^(|-1|-999|{'|'.join(TRUE + FALSE)})([.,]0+)?$").all())
    )
