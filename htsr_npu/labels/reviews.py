"""The table of events that `analyze` writes, as a log: what its columns are, and what a reviewer's words mean."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from htsr_npu.labels.log_words import CELLS, is_questioned, mark_of
from htsr_npu.series.reader import names

COLUMNS = (
    *("event_id", "file", "start", "end", "verdict", "cause", "fault_probability", "windows", "channels", "urgency"),
    # The event's own times, and those of the analyzed stretch around it, in a form that a spreadsheet leaves alone.
    *("as_found", "analyzed"),
)
# Earlier releases wrote another title for one column.
_TITLES = {title: title for title in COLUMNS} | {"probability": "fault_probability"}
UNREVIEWED = "unreviewed"
# The channels and the urgency are the model's guesses, and no labels.
ROLES = {"status": "verdict", "start": "start", "end": "end", "cause": "cause", "file": "file"}
UNUSED_ROLES = ("channels", "urgency", "action", "duration", "date")
_TIME = re.compile(r"(\d+)\D+(\d+)\D+(\d+)\D+(\d+):(\d\d)(?::(\d\d))?(?: ?([ap])m)?", re.IGNORECASE)
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")


def titles_of(header: Sequence[str]) -> list[str]:
    """A header with our titles as we write them, and the reviewer's own as they are."""
    return [_TITLES.get("_".join(title.casefold().split()), title) for title in header]


def stretch_text(start: object, end: object) -> str:
    """Two times in ISO 8601, or two row numbers, as one cell."""
    return f"{start} to {end}"


def read_stretch(cell: str) -> list[Any]:
    """The two times or row numbers of `stretch_text`. Nothing, if the cell is empty or was spoilt."""
    with suppress(ValueError):
        start, end = cell.split(" to ")
        return [int(start), int(end)] if start.isdecimal() else list(map(datetime.fromisoformat, (start, end)))
    return []


def with_times_as_found(row: Mapping[str, str]) -> dict[str, str]:
    """A row with the exact start and end, in place of what a spreadsheet made of them. A correction stays."""
    row = dict(row)
    cells = {edge: _TIME.match(row.get(edge, "")) for edge in ("start", "end")}
    has_seconds = any(cell and int(cell[6] or 0) for cell in cells.values())
    for (edge, cell), time in zip(cells.items(), read_stretch(row.get("as_found", "")), strict=False):
        if cell and isinstance(time, datetime):
            *date, hour, minute, second = (int(part or 0) for part in cell.groups()[:6])
            hour = hour % 12 + 12 * (cell[7] in "pP") if cell[7] else hour
            is_that_day = sorted(part % 100 for part in date) == sorted([time.year % 100, time.month, time.day])
            if is_that_day and (hour, minute, second) == (time.hour, time.minute, time.second * has_seconds):
                row[edge] = str(time)
    return row


def is_review(header: Sequence[str]) -> bool:
    """A reviewer may have deleted the ids, or the model's figures."""
    titles = set(titles_of(header))
    return "verdict" in titles and ("event_id" in titles or {"fault_probability", "windows"} <= titles)


def counts_rows(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Whether a row of a review has row numbers, as an export without times gives, whatever the other rows have."""
    if not is_review(header):
        return False
    edges = [cell for title, cell in zip(header, cells, strict=True) if names.key(title) in ("start", "end")]
    return len(edges) == 2 and all(cell.isdecimal() for cell in edges)


def review_mark(cell: str) -> str:
    """`fault`, `normal` or `unclear`. A bare `ok` may mean that the alarm is right, or that the machine is."""
    word, mark = names.key(cell), mark_of(cell)
    if is_questioned(cell):
        return "unclear"
    if CELLS["confirms"].fullmatch(word) or mark in ("fault", "yes"):
        return "fault"
    is_rejected = CELLS["rejects"].fullmatch(word) or mark in ("normal", "informational", "no")
    return "normal" if is_rejected and word not in ("ok", "okay", "good") else "unclear"


def as_text(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def as_written(cell: str) -> str:
    """The opposite of `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
