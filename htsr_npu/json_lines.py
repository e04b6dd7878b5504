"""A user's JSONL file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htsr_npu.errors import HtsrError

MAX_LINE_BYTES = 16 << 20


def read_json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object with its keys in lower case, and its place for a message."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), start=1):
            where = f"{path}, line {number}"
            if len(line) == MAX_LINE_BYTES:
                raise HtsrError(f"{where} is over the limit of {MAX_LINE_BYTES >> 20} MiB.")
            try:
                text = line.decode("utf-8-sig").strip()
                row = json.loads(text) if text else {}
                # A lone surrogate, which JSON can spell, can be neither stored nor tokenised.
                json.dumps(row, ensure_ascii=False).encode()
            except UnicodeError:
                raise HtsrError(f"{where} is not UTF-8. Save the file as UTF-8.") from None
            except (ValueError, RecursionError) as error:
                raise HtsrError(f"{where} is not JSON ({error}). JSONL has one whole object on each line.") from None
            if not isinstance(row, dict):
                raise HtsrError(f"{where} is not a JSON object. JSONL has one whole object on each line.")
            if row:
                yield where, {key.strip().lower(): value for key, value in row.items()}
