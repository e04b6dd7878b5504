"""The table of events that `analyze` writes, as a log: what its columns are, and what a reviewer's words mean."""

import re
from collections.abc import Sequence

from htsr_npu.data.sources.log_words import mark_of
from htsr_npu.series.reader import names

COLUMNS = ("event_id", "file", "start", "end", "verdict", "cause", "probability", "windows", "channels", "urgency")
UNREVIEWED = "unreviewed"
# The channels and the urgency are the model's guesses, and no labels.
ROLES = {"status": "verdict", "start": "start", "end": "end", "cause": "cause", "file": "file"}
UNUSED_ROLES = ("channels", "urgency", "action", "duration", "date")
_CONFIRMS = re.compile("confirm(ed)?|true_alarm|real|bestätigt|已?确认")
_REJECTS = re.compile("reject(ed)?|false_positive|not_a_fault|abgelehnt|已?驳回")
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")


def is_review(header: Sequence[str]) -> bool:
    """A reviewer may have deleted the ids, or the model's figures."""
    titles = {"_".join(title.casefold().split()) for title in header}
    return "verdict" in titles and ("event_id" in titles or {"probability", "windows"} <= titles)


def counts_rows(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Whether a row of a review has row numbers, as an export without times gives, whatever the other rows have."""
    if not is_review(header):
        return False
    edges = [cell for title, cell in zip(header, cells, strict=True) if names.key(title) in ("start", "end")]
    return len(edges) == 2 and all(cell.isdecimal() for cell in edges)


def review_mark(cell: str) -> str:
    """`fault`, `normal` or `unclear`. A bare `ok` may mean that the alarm is right, or that the machine is."""
    word, mark = names.key(cell), mark_of(cell)
    if _CONFIRMS.fullmatch(word) or mark in ("fault", "yes"):
        return "fault"
    is_rejected = _REJECTS.fullmatch(word) or mark in ("normal", "informational", "no")
    return "normal" if is_rejected and word not in ("ok", "okay", "good") else "unclear"


def as_text(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def as_written(cell: str) -> str:
    """The opposite of `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
