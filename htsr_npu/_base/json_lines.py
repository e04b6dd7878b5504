"""Read a user's JSONL file, naming the line of any fault."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError

MAX_LINE_BYTES = 16 << 20
_FORM = "JSONL has one whole object on each line, with no array or code fence around them and no comments."
_SURROGATE = re.compile("[\\ud800-\\udfff]")


def read_json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each line's place, for a message, and its object with the keys in lower case."""
    # A byte that is not UTF-8 becomes a surrogate, so that its line can be named.
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), start=1):
            where = f"{path}, line {number}"
            if len(line) == MAX_LINE_BYTES:
                raise HtsrError(f"{where} is over the limit of {MAX_LINE_BYTES >> 20} MiB.")
            if _SURROGATE.search(line) or "\0" in line:
                raise HtsrError(f"{where} is not UTF-8. Save the file as UTF-8.")
            try:
                text = line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").strip()
                row = whole_characters(json.loads(text)) if text else {}
            except (ValueError, RecursionError) as error:
                raise HtsrError(f"{where} is not JSON ({error}). {_FORM}") from None
            if not isinstance(row, dict):
                raise HtsrError(f"{where} is not a JSON object. {_FORM}")
            fields = {key.strip().lower(): value for key, value in row.items()}
            if clashing := [key for key, value in row.items() if fields[key.strip().lower()] not in [value]]:
                raise HtsrError(f"{where} has two values for {clashing[0]!r}, under two spellings. Keep one.")
            if fields:
                yield where, fields


def whole_characters(value: Any) -> Any:
    """Put U+FFFD in place of half an emoji, which JSON can spell but which cannot be stored or tokenised."""
    text, halves = _SURROGATE.subn("\N{REPLACEMENT CHARACTER}", json.dumps(value, ensure_ascii=False))
    return json.loads(text) if halves else value
