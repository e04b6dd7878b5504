"""Faults as ranges of time: a maintenance log, or the JSON of the Numenta Anomaly Benchmark."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from htsr_npu.errors import UsageError
from htsr_npu.series.reader import Export, ReadOptions, names, reading
from htsr_npu.series.reader.blocks import SAMPLE_ROWS
from htsr_npu.series.reader.options import Lines, Unreadable, some
from htsr_npu.series.reader.sheets import EXCEL, read_sheet
from htsr_npu.series.reader.times import Clock, is_date, is_time_of_day, read_times

MAX_ENTRIES = 20_000
MAX_JSON_BYTES = 64 << 20
_WHEN = r"(?:_?(?:time|date|datetime|timestamp|at|step|row|index))?"
# For each role, the names in order of preference.
ROLES = {
    "start": [rf"(?:.*_)?(?:start(?:ed)?|begin|from|onset){_WHEN}|.{{0,4}}(?:开始|起始|发生)(?:时间|日期|时刻)?"],
    "end": [
        rf"(?:.*_)?(?:end(?:ed)?|stop|finish|to|until){_WHEN}|.{{0,4}}(?:结束|终止|截止|恢复|消除)(?:时间|日期|时刻)?"
    ],
    "cause": [
        r"(?:.*_)?cause|.*原因",
        r"(?:fault|failure|event|anomaly|alarm)_?(?:type|mode|name|class)?|reason|label|(?:故障|缺陷|异常|事件)(?:类型|类别|名称|模式)?",
        r"type|category|problem|issue|(?:.*_)?description|类型|.*(?:描述|现象|内容)",
    ],
    "urgency": [
        "urgency|紧急程度|紧急度|紧迫性",
        "priority|优先级",
        r"severity|criticality|level|严重程度|.*(?:等级|级别)",
    ],
    "action": [r"(?:.*_)?action(?:_taken)?|remedy|fix|repair|advice|.*(?:措施|建议|处理方法|处理方式|处理)"],
    "channels": [r"(?:affected_)?(?:channels?|tags?|sensors?|signals?)|.*(?:测点|通道)"],
    "file": [r"file(?:_?name)?|path|recording|文件名?"],
}
MIDNIGHT = " 00:00:00"
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class LogEntry:
    """`period` is two times, both included, or else `steps` is half-open. No `file` means any."""

    where: str
    period: Clock | None
    steps: tuple[int, int] = (0, 0)
    file: str = ""
    cause: str = ""
    urgency: str = ""
    action: str = ""
    channels: list[str] = field(default_factory=list)

    def rows_in(self, export: Export) -> tuple[int, int]:
        if self.period is None:
            return self.steps[0], min(self.steps[1], len(export.series))
        return export.clock.rows_between(self.period) if export.clock else (0, 0)


@dataclass(frozen=True)
class Log:
    """`files` are those that it speaks of, even if only to say that they have no fault. None means all."""

    path: Path
    entries: list[LogEntry]
    files: list[str] | None

    def entries_for(self, path: Path) -> list[LogEntry] | None:
        """None if the log does not speak of this file."""
        if self.files is None:
            return self.entries
        tail = path.absolute().as_posix().casefold()
        named = {
            file for file in self.files if tail.endswith("/" + _posix(file)) or _posix(file) == path.stem.casefold()
        }
        # A file may have been copied out of its folder.
        named = named or {file for file in self.files if _posix(file).endswith("/" + path.name.casefold())}
        return [entry for entry in self.entries if entry.file in named] if len(named) == 1 else None


def _posix(file: str) -> str:
    return file.casefold().replace("\\", "/").removeprefix("./").lstrip("/")


def read_log(path: Path, options: ReadOptions, notes: list[str]) -> Log:
    own: list[str] = []
    with reading(path):
        log = _nab(path, own) if path.suffix.lower() == ".json" else _table(path, options, own)
    notes += [f"{path.name}: {note}" for note in own]
    return log


def read_periods(
    starts: Sequence[str], ends: Sequence[str], lines: Lines, options: ReadOptions, notes: list[str]
) -> list[Clock]:
    """An end without a time of day is the end of that day, and the latest period may have no end yet."""
    cells = [cell for pair in zip(starts, ends, strict=True) for cell in pair]
    clock = read_times(pa.chunked_array([cells], pa.string()), np.repeat(lines, 2), options.date_order, notes)
    wall = clock.wall.copy()
    periods = []
    for index, line in enumerate(lines):
        first, last = 2 * index, 2 * index + 1
        if not cells[last] and not np.isnat(wall[first]) and not (wall[::2] > wall[first]).any():
            notes.append(f"line {line} has no end, and is taken to last to the end of the data")
            wall[last] = np.datetime64("9999-01-01")
        elif is_date(cells[last]) and not re.search(r"[:：时]|[ T]\d\d?\.\d\d$", cells[last]):
            wall[last] += DAY - np.timedelta64(1, "us")
        for place, edge in ((first, "start"), (last, "end")):
            if np.isnat(wall[place]):
                raise Unreadable(f"the {edge} is {cells[place]!r}, which is no time. Write 2026-03-14 08:00.", line)
        periods.append(Clock(wall, clock.offsets)[first : last + 1])
        if periods[-1].instants[1] < periods[-1].instants[0]:
            raise Unreadable(f"the end, {cells[last]}, is before the start, {cells[first]}.", line)
    return periods


def read_normal_period(period: tuple[str, str] | None, options: ReadOptions) -> Clock | None:
    try:
        return read_periods([period[0]], [period[1]], np.array([1]), options, [])[0] if period else None
    except Unreadable as problem:
        raise UsageError(f"--normal-period: {problem}") from None


def _table(path: Path, options: ReadOptions, notes: list[str]) -> Log:
    sheet = read_sheet(path, replace(options, sheet=None), notes)
    if len(sheet.lines) > MAX_ENTRIES:
        raise Unreadable(f"it has over {MAX_ENTRIES:,} rows. A log has one row for each fault.")
    rows, lines = sheet.rows(MAX_ENTRIES), sheet.lines
    if sheet.names is not None:
        rows, lines = [sheet.names, *rows], np.append(0, lines)
    top = next(
        (i for i, row in enumerate(rows[:SAMPLE_ROWS]) if all(_columns(row, edge) for edge in ("start", "end"))), None
    )
    if top is None:
        raise Unreadable("no row names a `start` and an `end` column (or 开始时间 and 结束时间).")
    header = rows[top]
    found = {role: _columns(header, role) for role in ROLES}
    found["day"] = [index for index, title in enumerate(header) if names.key(title) in ("date", "day", "日期")]
    used = {role: header[columns[0]] for role, columns in found.items() if columns}
    notes.append("read " + ", ".join(f"the {role} from {title!r}" for role, title in used.items()))

    kept = [index for index in range(top + 1, len(rows)) if not _is_remark(rows[index], header)]
    rows, lines = [rows[index] for index in kept], lines[kept]
    if not rows:
        raise Unreadable("it has no entries.")
    starts, ends = ([_moment(row, found[edge], found["day"]) for row in rows] for edge in ("start", "end"))
    is_excel = path.suffix.lower() in EXCEL
    if is_excel and all(cell.endswith(MIDNIGHT) for cell in starts):
        # Excel gives a bare date a time.
        ends = [cell.removesuffix(MIDNIGHT) for cell in ends]
    in_steps = all(re.fullmatch(r"\d{1,7}", cell) for cell in starts + ends) and not is_excel
    periods = [None] * len(rows) if in_steps else read_periods(starts, ends, lines, options, notes)
    entries = []
    for row, line, start, end, period in zip(rows, lines, starts, ends, periods, strict=True):
        if in_steps and int(end) <= int(start):
            raise Unreadable(f"the end, {end}, is not after the start, {start}.", line)
        cell = {role: " ".join(row[columns[0]].split()) if columns else "" for role, columns in found.items()}
        if found["file"] and not cell["file"]:
            raise Unreadable("the entry names no file.", line)
        channels = [name.strip() for name in re.split("[,;|，；、]", cell["channels"]) if name.strip()]
        steps = (int(start), int(end)) if in_steps else (0, 0)
        entries.append(
            LogEntry(
                f"line {line}", period, steps, cell["file"], cell["cause"], cell["urgency"], cell["action"], channels
            )
        )
    return Log(path, entries, list({entry.file for entry in entries}) if found["file"] else None)


def _columns(header: list[str], role: str) -> list[int]:
    for pattern in ROLES[role]:
        if found := [index for index, title in enumerate(header) if names.is_a(re.compile(pattern), title)]:
            return found
    return []


def _is_remark(row: list[str], header: list[str]) -> bool:
    first = next(filter(None, row), "")
    is_footer = sum(map(bool, row)) == 1 and not is_date(first)
    return row == header or is_footer or row[0].startswith("# ") or names.is_a(names.SUMMARY, first)


def _moment(row: list[str], columns: list[int], day: list[int]) -> str:
    """A date and a time of day may have a column each."""
    cells = [row[column] for column in columns]
    clock = next(filter(is_time_of_day, cells), None)
    date = next(filter(is_date, [*cells, *(row[column] for column in day if clock)]), None)
    return f"{date.removesuffix(MIDNIGHT)} {clock}" if date and clock else date or cells[0]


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
