"""Times from cells, however their dates are spelled."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from htsr_npu.series.reader.options import DateOrder, Lines, Unreadable
from htsr_npu.series.reader.sheets import as_text, distinct, matching
from htsr_npu.series.series import Times

NO_TIME = np.datetime64("NaT", "us")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MORNING, AFTERNOON = ("am", "a.m.", "上午", "오전", "午前"), ("pm", "p.m.", "下午", "오후", "午後")
_HALF = "|".join(map(re.escape, MORNING + AFTERNOON))
_MONTH = f"(?:{'|'.join(MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATE = (
    rf"(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/.年년 ]) ?(?P<b>\d{{1,2}}|{_MONTH})(?:st|nd|rd|th)?"
    r"(?:[-/.月월,] ?| )(?P<c>\d{4}|\d{1,2})[日일.]?"
)
_CLOCK = (
    rf"(?P<before>{_HALF})? ?(?P<hour>\d{{1,2}})[:.时h](?P<minute>\d{{1,2}})分?(?:[:.]?(?P<second>\d{{1,2}})秒?"
    rf"(?:[.,:](?P<fraction>\d+))?)? ?(?P<after>{_HALF})? ?(?P<zone>z|utc|gmt)? ?(?P<offset>[-+]\d{{1,2}}(?::?\d\d)?)?"
    r"(?: [a-z]{2,4}t)?"
)
STAMP = rf"^{_WEEKDAY}{_DATE}(?:(?:,? +|[t_-]|){_CLOCK})?$"
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[t_ ]?(\d\d):?(\d\d):?(\d\d)?(z)?)?$"
_STAMP, _TIME_OF_DAY = re.compile(STAMP), re.compile(_CLOCK)
_EXCEL_DAYS, _UNIX_SECONDS = (25_569, 73_051), (3e8, 4.2e9)


@dataclass(frozen=True)
class Clock:
    """Times as they were written, and their offsets from UTC in minutes if the file gives any."""

    wall: Times
    offsets: np.ndarray | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> "Clock":
        return Clock(self.wall[rows], None if self.offsets is None else self.offsets[rows])

    @property
    def instants(self) -> Times:
        return self.wall if self.offsets is None else self.wall - self.offsets.astype("timedelta64[m]")

    def rows_between(self, period: "Clock") -> tuple[int, int]:
        """The rows from the period's first time to its second, both included. Times without a zone are local."""
        zoned = self.offsets is not None and period.offsets is not None
        times, (start, end) = (self.instants, period.instants) if zoned else (self.wall, period.wall)
        rows = np.flatnonzero((times >= start) & (times <= end))
        return (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)

    def iso(self, row: int) -> str:
        time: datetime = self.wall[row].astype("datetime64[us]").item()
        zone = None if self.offsets is None else timezone(timedelta(minutes=int(self.offsets[row])))
        return time.replace(tzinfo=zone).isoformat()


def is_date(cell: str) -> bool:
    match = _STAMP.match(_plain(cell))
    # 1.480.330 and 1 480,33 are numbers.
    return bool(match and (match["mark"] != " " or not (match["a"] + match["b"]).isdigit()))


def is_time_of_day(cell: str) -> bool:
    return bool(re.search("[:：时]", cell) and _TIME_OF_DAY.fullmatch(_plain(cell)))


def read_times(column: pa.ChunkedArray, lines: Lines, order: DateOrder | None, notes: list[str]) -> Clock:
    """NaT for a cell that is no time."""
    column = as_text(column)
    with suppress(pa.ArrowInvalid):
        return Clock(np.array(column.cast(pa.timestamp("us"))))
    if not pc.all(pc.string_is_ascii(column)).as_py():
        column = pc.utf8_normalize(column, "NFKC")
    column = pc.utf8_trim(pc.utf8_lower(column), "=\"' ")
    if np.mean(matching(column, _COMPACT)) > 0.5:
        column = pc.replace_substring_regex(column, _COMPACT, r"\1-\2-\3 \4:\5:\6\7")
        column = pc.replace_substring_regex(column, " ?:+$", "")
    elif np.mean(counted := matching(column, r"^\d+([.,]\d+)?(e\+?\d+)?$")) > 0.5:
        return _counted_times(column, counted, notes)
    parts = pc.extract_regex(column, STAMP)

    def part(name: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> np.ndarray:
        return np.asarray(pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()))

    hour, minute, second = number("hour"), number("minute"), number("second")
    half = pc.binary_join_element_wise(part("before"), part("after"), "")
    morning, afternoon = (np.asarray(pc.is_in(half, pa.array(words))) for words in (MORNING, AFTERNOON))
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    micro = np.asarray(pc.utf8_slice_codeunits(pc.utf8_rpad(part("fraction"), 6, "0"), 0, 6).cast(pa.int64()))
    seconds = (hour * 60 + minute) * 60 + second
    days = _dates(pc.binary_join_element_wise(*map(part, ("mark", "a", "b", "c")), "|"), column, lines, order, notes)
    wall = days + (seconds * 1_000_000 + micro).astype("timedelta64[us]")
    wall[(seconds > 24 * 3600) | (minute > 59) | (second > 60)] = NO_TIME
    zones, which = distinct(pc.binary_join_element_wise(part("zone"), part("offset"), ""))
    return Clock(wall, np.array(list(map(_minutes, zones)))[which] if any(zones) else None)


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().strip("=\"' ")


def _minutes(zone: str) -> int:
    match = re.search(r"([-+])(\d\d?):?(\d\d)?$", zone)
    return int(f"{match[1]}1") * min(23 * 60, 60 * int(match[2]) + int(match[3] or 0)) if match else 0


def _counted_times(column: pa.ChunkedArray, counted: np.ndarray, notes: list[str]) -> Clock:
    counts = np.full(len(column), np.nan)
    counts[counted] = np.asarray(pc.replace_substring(column.filter(counted), ",", ".").cast(pa.float64()))
    scales = {"Excel's days": (_EXCEL_DAYS, 1.0)} | {
        f"Unix {unit}seconds": (_UNIX_SECONDS, 1000.0**power)
        for power, unit in enumerate(("", "milli", "micro", "nano"))
    }
    for name, ((low, high), scale) in scales.items():
        inside = (low <= counts / scale) & (counts / scale < high)
        if inside[counted].all():
            notes.append(f"times are numbers, and were read as {name}")
            excel = low == _EXCEL_DAYS[0]
            micro = np.round((counts - low) * 86_400, 2) * 1e6 if excel else counts / scale * 1e6
            wall = np.where(inside, np.where(inside, micro, 0).round().astype("datetime64[us]"), NO_TIME)
            return Clock(wall, None if excel else np.zeros(len(wall), dtype=int))
    return Clock(np.full(len(column), NO_TIME))


def _dates(
    dates: pa.ChunkedArray, cells: pa.ChunkedArray, lines: Lines, order: DateOrder | None, notes: list[str]
) -> Times:
    """One order for the whole file: the one that the user gave, or the only one that fits."""
    texts, which = distinct(dates)
    fields = [text.split("|")[1:] for text in texts]
    orders: list[DateOrder] = [order] if order else ["dmy", "mdy", "ymd"]
    readings = {each: np.array([_date(date, each) for date in fields], dtype="datetime64[us]") for each in orders}
    failures = {each: int(np.isnat(days).sum()) for each, days in readings.items()}
    fitting = [each for each in orders if failures[each] == min(failures.values())]
    differs = np.any([readings[each].view(int) != readings[fitting[0]].view(int) for each in fitting], axis=0)
    if not differs.any():
        return readings[fitting[0]][which]
    row = int(np.argmax(differs[which]))
    if "ymd" in fitting:
        # Taking the day for the year spreads a few days over as many years.
        spans = {each: np.ptp(readings[each][~np.isnat(readings[each])]) for each in fitting}
        others: list[DateOrder] = [each for each in fitting if each != "ymd"]
        fitting = ["ymd"] if all(10 * spans["ymd"] < spans[each] for each in others) else others
    # Those who write points between the numbers put the day first.
    if len({readings[each].tobytes() for each in fitting}) > 1 and not texts[which[row]].startswith("."):
        problem = f"{cells[row]} may have the day or the month first. Pass --date-order dmy or --date-order mdy."
        raise Unreadable(problem, lines[row])
    day = np.datetime_as_string(readings[fitting[0]][which[row]], "D")
    notes.append(f"took the date in {cells[row]} for {day}; --date-order changes that")
    return readings[fitting[0]][which]


def _date(fields: list[str], order: DateOrder) -> datetime | None:
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and order == "mdy":
        order = "dmy"
    day, month, year = (fields[order.index(letter)] for letter in "dmy")
    with suppress(ValueError):
        full_year = int(year) + (0 if len(year) == 4 else 2000 if int(year) < 70 else 1900)
        if len(year) in (2, 4):
            return datetime(full_year, MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month), int(day))
    return None
