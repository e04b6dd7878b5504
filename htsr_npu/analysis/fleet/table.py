"""The CSV of a fleet's events. An engineer reviews it in a spreadsheet, and `data import --labels` reads it back."""

import csv
import hashlib
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from htsr_npu._base.progress import warn
from htsr_npu._base.staging import replace_text
from htsr_npu.analysis.fleet.types import Summary
from htsr_npu.data.sources.reviews import COLUMNS, UNREVIEWED, as_text


def write_table(summaries: Sequence[Summary], path: Path, receipt: Path) -> None:
    """Write the events. A table that someone has changed since it was written is kept under another name."""
    if path.is_file() and not (receipt.is_file() and _digest(path.read_bytes()) in receipt.read_text().split()):
        names = (path.with_name(f"{path.stem}.reviewed-{number}.csv") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        warn(f"{path.name} was changed by hand, and is kept as {kept}.")
    text = io.StringIO()
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    text.write("\ufeff")
    csv.writer(text).writerows([COLUMNS, *(list(map(as_text, row)) for each in summaries for row in _rows(each))])
    # Both digests stand until the table is replaced, so that a kill in between blames nobody.
    contents = [text.getvalue().encode(errors="backslashreplace"), *([path.read_bytes()] if path.is_file() else [])]
    replace_text(receipt, "\n".join(map(_digest, contents)))
    replace_text(path, text.getvalue())


def _rows(summary: Summary) -> Iterator[list[str]]:
    for event in summary["events"]:
        edges = [event[edge].replace("T", " ") for edge in ("start", "end")] if event["start"] else event["rows"]
        cells = {
            "event_id": event["id"],
            "file": summary["name"],
            "start": edges[0],
            "end": edges[1],
            "verdict": UNREVIEWED,
            "cause": event["cause"] or "",
            "probability": "" if event["probability"] is None else f"{event['probability']:.4f}",
            "windows": event["claimed_by"],
            "channels": ", ".join(event["channels"]),
            "urgency": event["urgency"] or "",
        }
        yield [str(cells[column]) for column in COLUMNS]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
