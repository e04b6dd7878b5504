"""The CSV of a fleet's events. An engineer reviews it in a spreadsheet, and `data import --labels` reads it back."""

import csv
import hashlib
import io
import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from htsr_npu._base.progress import inform, warn
from htsr_npu._base.staging import replace_text
from htsr_npu.analysis.fleet.types import AnalyzedSpan, FileResult
from htsr_npu.analysis.types import Span
from htsr_npu.labels import reviews
from htsr_npu.labels.steps import mask_of, stretches_of
from htsr_npu.series.reader import Export, ReadOptions
from htsr_npu.series.reader.formats import read_sheets
from htsr_npu.series.reader.options import Unreadable

Row = dict[str, str]
# From run to run, an event's edges may move by this share of its length and still be what was reviewed.
SLACK = 0.1


def analyzed_stretches(export: Export, events: Sequence[Span], not_judged: Sequence[Span]) -> tuple[AnalyzedSpan, ...]:
    """The stretches of an export that were judged, and so the only ones that a review of its events can speak for."""
    clock = export.clock
    is_unjudged = mask_of([each.rows for each in not_judged], len(export.series))
    is_event = mask_of([each.rows for each in events], len(export.series))
    return tuple(
        AnalyzedSpan((start, end), (clock.iso(start), clock.iso(end - 1)) if clock else (start, end))
        for start, end in stretches_of(~is_unjudged | is_event)
    )


def write_table(files: Sequence[FileResult], path: Path, receipt: Path) -> None:
    """Write the events, with what a reviewer has entered for them. A table that someone has changed is also copied."""
    earlier = _rows_in(path)
    if path.is_file() and not (receipt.is_file() and _digest(path.read_bytes()) in receipt.read_text().split()):
        names = (path.with_name(f"{path.stem}.reviewed-{number}.csv") for number in itertools.count(1))
        kept = shutil.copy2(path, next(name for name in names if not name.exists()))
        if earlier:
            inform(f"{path.name} keeps its verdicts. As you left it, it is in {kept}.")
        else:
            warn(f"{path.name} was changed by hand, and has no rows that can be read. It is kept as {kept}.")
    rows = _with_reviews([row for each in files for row in _rows(each)], earlier)
    titles = list(dict.fromkeys([*reviews.COLUMNS, *(title for row in rows for title in row)]))
    text = io.StringIO()
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    text.write("\ufeff")
    cells = [titles, *([row.get(title, "") for title in titles] for row in rows)]
    csv.writer(text).writerows(map(reviews.as_text, each) for each in cells)
    # Both digests stand until the table is replaced, so that a kill in between blames nobody.
    contents = [text.getvalue().encode(errors="backslashreplace"), *([path.read_bytes()] if path.is_file() else [])]
    replace_text(receipt, "\n".join(map(_digest, contents)))
    replace_text(path, text.getvalue())


def _rows(file: FileResult) -> Iterator[Row]:
    for event in file.events:
        edges = (event.start.isoformat(), event.end.isoformat()) if event.start and event.end else event.rows
        # A spreadsheet would show a time with a fraction as minutes and seconds alone.
        start, end = (re.sub(r"\.\d+", "", str(each)).replace("T", " ") for each in edges)
        around = (each.edges for each in file.analyzed if each.rows[1] > event.rows[0])
        yield {
            "event_id": event.id,
            "file": file.name,
            "start": start,
            "end": end,
            "verdict": reviews.UNREVIEWED,
            "cause": event.cause or "",
            "fault_probability": "" if event.probability is None else f"{event.probability:.4f}",
            "windows": str(event.claimed_by),
            "channels": ", ".join(event.channels),
            "urgency": event.urgency or "",
            "as_found": reviews.stretch_text(*edges),
            "analyzed": reviews.stretch_text(*next(around, edges)),
        }


def _rows_in(path: Path) -> list[Row]:
    """The rows of a table as a spreadsheet may have saved it."""
    with suppress(Unreadable):
        sheet = read_sheets(path, ReadOptions(), [])[0]
        table = [list(map(reviews.as_written, cells)) for cells in sheet.rows(len(sheet.lines))]
        header, *body = [*itertools.dropwhile(lambda cells: not reviews.is_review(cells), table), list[str]()]
        titles = [title or f"column {at + 1}" for at, title in enumerate(reviews.titles_of(header))]
        rows = ({title: cell for title, cell in zip(titles, cells, strict=False) if cell} for cells in body)
        return [row for row in rows if row]
    return []


def _with_reviews(rows: Sequence[Row], earlier: Sequence[Row]) -> list[Row]:
    """Carry over each row that a reviewer has touched, whether or not its event is still found."""
    by_event: dict[tuple[str, str], list[Row]] = defaultdict(list)
    # A row that was copied to add a fault has its original's id.
    for old in sorted(earlier, key=_is_corrected):
        by_event[_event_of(old)].append(old)
    merged = []
    for row in rows:
        while (olds := by_event.get(_event_of(row))) and _is_touched(old := olds.pop(0)):
            old = _tidied(old) | {"file": row["file"]}
            began_earlier, went_on = _growth(old, row)
            is_confirmed = reviews.review_mark(old.get("verdict", "")) == "fault" and not _is_corrected(old)
            if not began_earlier and (not went_on or (is_confirmed and "as_found" in old)):
                renewed = ["fault_probability", "windows", "analyzed"]
                if went_on:
                    renewed += ["start", "end", "as_found"]
                row = {"as_found": row["as_found"]} | old | {title: row[title] for title in renewed}
                break
            # A verdict says nothing about what the event has since become.
            merged.append(old)
            row = row | {"event_id": row["event_id"] + "+"}
        merged.append(row)
    gone = [old for olds in by_event.values() for old in olds]
    # Without its open alarms, a stretch that is kept would count as normal.
    stretches = {(old.get("file"), old.get("analyzed")) for old in gone if _is_touched(old)}
    return merged + [_tidied(old) for old in gone if (old.get("file"), old.get("analyzed")) in stretches]


def _event_of(row: Row) -> tuple[str, str]:
    """A file's path within the fleet changes when another folder joins it."""
    return row.get("event_id", ""), PurePosixPath(row.get("file", "")).name


def _is_touched(row: Row) -> bool:
    has_verdict = row.get("verdict", reviews.UNREVIEWED) != reviews.UNREVIEWED
    return has_verdict or "event_id" not in row or _is_corrected(row) or not row.keys() <= set(reviews.COLUMNS)


def _is_corrected(row: Row) -> bool:
    found, exact = reviews.read_stretch(row.get("as_found", "")), reviews.with_times_as_found(row)
    return bool(found) and [exact.get("start"), exact.get("end")] != list(map(str, found))


def _tidied(row: Row) -> Row:
    exact = reviews.with_times_as_found(row)
    return row | {edge: re.sub(r"(?<=:\d\d)\.\d+", "", exact.get(edge, "")) for edge in ("start", "end")}


def _growth(old: Row, new: Row) -> tuple[bool, bool]:
    """Whether an event now begins earlier, and whether it ends later, than when it was reviewed."""
    with suppress(ValueError, TypeError):
        (first, last), (start, end) = (reviews.read_stretch(each.get("as_found", "")) for each in (old, new))
        return first - start > SLACK * abs(last - first), end - last > SLACK * abs(last - first)
    exact = _tidied(old | {"as_found": new["as_found"]})
    return exact["start"] != new["start"], exact["end"] != new["end"]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
