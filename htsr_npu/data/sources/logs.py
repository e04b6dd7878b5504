"""Read faults as ranges of time, from a maintenance log or from the JSON of the Numenta Anomaly Benchmark."""

import json
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from htsr_npu._base.errors import UsageError
from htsr_npu.data.sources.log_columns import is_header, parse_choices
from htsr_npu.data.sources.log_entries import LogEntry, Reason
from htsr_npu.data.sources.log_files import (
    FileMatch,
    as_path,
    files_beside,
    files_named,
    files_of_machine,
    machines_named,
)
from htsr_npu.data.sources.log_table import LogTable, find_table, read_entries, rows_of
from htsr_npu.data.sources.log_times import PeriodText, periods_of, shape_of
from htsr_npu.series.reader import ReadOptions, names, reading
from htsr_npu.series.reader.blocks import SAMPLE_ROWS
from htsr_npu.series.reader.formats import read_sheet
from htsr_npu.series.reader.formats.excel import EXCEL
from htsr_npu.series.reader.options import WARNING, DateOrder, Lines, Unreadable, some
from htsr_npu.series.reader.source import NamedFrame, Source
from htsr_npu.series.reader.times import Clock

MAX_JSON_BYTES = 64 << 20


@dataclass(frozen=True)
class LogOptions:
    """What the user says about the logs.

    `columns` are ROLE=COLUMN, and replace the guesses. The date order and encoding default to the export's.
    """

    columns: Sequence[str] = ()
    sheets: Sequence[str] = ()
    date_order: DateOrder | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Log:
    """One log, or one sheet of it, as it was read.

    `files` are those that it speaks of, even if only to say that they have no fault. None means all. Each of its rows
    is one of the `entries`, or is `skipped`. `columns` has the titles that were read for each role.
    """

    path: Path
    entries: list[LogEntry]
    files: list[str] | None
    skipped: list[tuple[str, Reason]] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    sheet: str | None = None
    names_machines: bool = False

    @property
    def name(self) -> str:
        return f"{self.path.name}, sheet {self.sheet!r}" if self.sheet else self.path.name

    def named(self, files: Sequence[Path]) -> dict[str, FileMatch]:
        """Which of these files each name in the log stands for."""
        if self.files is None:
            return {"": FileMatch(files)}
        return (machines_named if self.names_machines else files_named)(self.files, files, self.path)

    def entries_for(self, path: Path) -> list[LogEntry] | None:
        """The entries about one file. None if the log does not speak of it."""
        own = {name for name, each in self.named([path]).items() if each.sure and each.files}
        return [entry for entry in self.entries if entry.file in own] if own else None


def read_logs(
    path: Source, options: ReadOptions, notes: list[str], given: LogOptions, files: Sequence[Path] = ()
) -> list[Log]:
    """Read a file or a DataFrame as logs, one for each sheet. `files` are the recordings, which a log may name."""
    source, path = (_as_written(path) if isinstance(path, NamedFrame) else path), as_path(path)
    chosen, logs = parse_choices(given.columns), []
    options = ReadOptions(given.date_order or options.date_order, encoding=given.encoding or options.encoding)
    recordings = [*files, *(each for each in files_beside(files) if each.name != path.name)]
    with reading(source):
        if path.suffix.lower() == ".json":
            own: list[str] = []
            log = _nab(path, own)
            notes += notes_about(log.name, own)
            return [log]
        for sheet in _sheets(path, options, given.sheets):
            own = []
            try:
                rows = rows_of(read_sheet(source, replace(options, sheet=sheet), own))
                table = find_table(rows, chosen, lambda name: bool(files_of_machine(name, recordings)))
                own += _notes_on_columns(table, set(chosen), len(files))
                entries, skipped = read_entries(table, options.date_order, path.suffix.lower() in EXCEL, own)
            except Unreadable as problem:
                text = f"sheet {sheet!r}: " * bool(sheet) + _for_logs(str(problem))
                raise Unreadable(text, problem.line) from None
            columns = {role: [each.name for each in found] for role, found in table.roles.items() if found}
            named = list(dict.fromkeys(entry.file for entry in entries)) if table.roles["file"] else None
            by_machine = any(each.rank("file") is None for each in table.roles["file"])
            logs.append(Log(path, entries, named, skipped, columns, sheet, by_machine))
            notes += notes_about(logs[-1].name, list(map(_for_logs, own)))
    return logs


def read_log(path: Path, options: ReadOptions, notes: list[str]) -> Log:
    """Read a log that has one sheet, with no options of its own."""
    return read_logs(path, options, notes, LogOptions())[0]


def notes_about(source: str, notes: Sequence[str]) -> list[str]:
    """Put the name of their file before some notes. A warning stays one."""
    return [f"{WARNING * note.startswith(WARNING)}{source}: {note.removeprefix(WARNING)}" for note in notes]


def read_periods(
    starts: Sequence[str], ends: Sequence[str], lines: Lines, options: ReadOptions, notes: list[str]
) -> list[Clock]:
    """Read pairs of a start and an end.

    An end without a time of day is the end of that day, and an empty one is the end of the data.
    """
    return periods_of([PeriodText(*pair) for pair in zip(starts, ends, strict=True)], lines, options.date_order, notes)


def read_normal_period(period: tuple[str, str] | None, options: ReadOptions) -> Clock | None:
    """Read the two times of --normal-period. Raises `UsageError` if they are no period."""
    try:
        return read_periods([period[0]], [period[1]], np.array([1]), options, [])[0] if period else None
    except Unreadable as problem:
        raise UsageError(f"--normal-period: {problem}") from None


def _as_written(log: NamedFrame) -> NamedFrame:
    """Spell a DataFrame's durations and bare dates as a log would. An end without a time is the end of its day."""
    frame = log.frame.reset_index(allow_duplicates=True) if any(log.frame.index.names) else log.frame.copy()
    columns = {at: frame.iloc[:, at] for at in range(frame.shape[1])}
    times = {at: each for at, each in columns.items() if pd.api.types.is_datetime64_dtype(each)}
    are_days = all(each.equals(each.dt.normalize()) for each in times.values())
    for at, column in columns.items():
        if column.dtype.kind == "m":
            frame.isetitem(at, column.dt.round("s").map(lambda each: str(each.to_pytimedelta()), na_action="ignore"))
        elif at in times and are_days:
            frame.isetitem(at, column.dt.strftime("%Y-%m-%d"))
    return replace(log, frame=frame)


def _for_logs(message: str) -> str:
    """Make a message of the reader name the log's options, in place of the export's."""
    return re.sub(r"--(sheet|encoding)\b", r"--log-\1", message).replace(
        "--date-order mdy.", "--date-order mdy, or --log-date-order for the log alone."
    )


def _sheets(path: Path, options: ReadOptions, wanted: Sequence[str]) -> list[str | None]:
    """The sheets of a workbook to read as logs.

    A log's size says nothing, so its sheet is the one that holds periods. None is a file's only sheet.
    """
    if path.suffix.lower() not in EXCEL:
        return [None]
    from openpyxl import load_workbook

    # The reader explains a workbook that cannot be opened.
    read_sheet(path, options, [])
    with closing(load_workbook(path, read_only=True)) as book:
        titles = [each.title for each in book.worksheets]
    if len(titles) == 1:
        return [None]
    if wanted:
        return list({names.key(title): title for title in wanted}.values())
    timed = []
    for title in titles:
        with suppress(Unreadable):
            rows = read_sheet(path, replace(options, sheet=title), []).rows(SAMPLE_ROWS)
            timed += [title] * _holds_periods(rows)
    if len(timed) != 1:
        raise Unreadable(f"choose its sheet with --log-sheet, which may be repeated: {some(timed or titles, 20)}.")
    return list(timed)


def _holds_periods(rows: Sequence[Sequence[str]]) -> bool:
    timed = [sum(shape_of(cell) in ("stamp", "date", "clock") for cell in row) for row in rows]
    return any(count > 1 for count in timed) or any(is_header(row, {}) for row in rows)


def _notes_on_columns(table: LogTable, chosen: set[str], recordings: int) -> list[str]:
    used = {role: " and ".join(map(str, columns)) for role, columns in table.roles.items() if columns}
    notes = ["read " + ", ".join(f"the {role} from {titles}" for role, titles in used.items())]
    unused = [each for each in table.columns if not any(each in found for found in table.roles.values())]
    if unused := [each for each in unused if any(each.cells)]:
        notes[0] += f"; not read: {some(unused, 10)}; --log-column ROLE=COLUMN changes that"
    for column in unused if "file" not in {*used, *chosen} else []:
        if column.rank("machine") is not None and len(machines := sorted(set(column.cells) - {""})) > 1:
            remedy = "If they are machines, name each file after its machine. If not, pass --log-column file=."
            if recordings > 1:
                raise Unreadable(f"{column} names {some(machines, 3)}, and no file is named so. {remedy}")
            # They may be the parts of one machine, or several machines in one file.
            notes.append(f"{WARNING}{column} names {some(machines, 3)}, and every row is applied to the file. {remedy}")
    return notes


def _nab(path: Path, notes: list[str]) -> Log:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise Unreadable(f"it is larger than {MAX_JSON_BYTES >> 20} MiB.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON ({error}).") from None
    if not isinstance(content, dict) or not all(isinstance(each, list) for each in content.values()):
        raise Unreadable('it must map each file to a list of [start, end] times, as in {"a.csv": [["...", "..."]]}.')
    entries, points = [], []
    for file, windows in content.items():
        for number, window in enumerate(windows, start=1):
            pair, where = [window] * 2 if isinstance(window, str) else window, f"{file}, entry {number}"
            if not isinstance(pair, list) or len(pair) != 2:
                raise Unreadable(f"{where} is neither a time nor a pair of times.")
            try:
                (period,) = read_periods([str(pair[0])], [str(pair[1])], np.array([number]), ReadOptions(), notes)
            except Unreadable as problem:
                raise Unreadable(f"{where}: {problem}") from None
            entries.append(LogEntry(where, period, file=file))
            points += [file] * isinstance(window, str)
    if points:
        notes.append(f"single times label single rows, in {some(list(dict.fromkeys(points)), 2)}")
    return Log(path, entries, list(content))
