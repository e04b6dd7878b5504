"""A slow result, kept on disk for as long as none of the files from which it was computed changes."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import replace_text

FORMAT_VERSION = 1
KEPT_ENTRIES = 100


def entry_for(folder: Path, *question: object) -> Path:
    """The file in `folder` for the answer to anything that JSON can hold."""
    return folder / f"{_digest(question)}.json"


def recall(entry: Path) -> Any:
    """The value that was remembered, or None if there is none, or if one of its files has changed since."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads(entry.read_bytes())
        if kept["format_version"] == FORMAT_VERSION and kept["stamps"] == _digest(_stamps(kept["files"])):
            return kept["value"]
    return None


def remember(entry: Path, value: object, files: Sequence[str], begun_ns: int) -> None:
    """Keep `value`, unless a file has changed since the work began. A cache that cannot be written costs only time."""
    stamps = _stamps(files)
    if any(stamp and stamp[0] >= begun_ns for stamp in stamps):
        return
    with suppress(OSError, HtsrError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        kept = {"format_version": FORMAT_VERSION, "files": files, "stamps": _digest(stamps), "value": value}
        replace_text(entry, json.dumps(kept))
        ours = entry.parent.glob(f"{'[0-9a-f]' * len(entry.stem)}.json")
        for old in sorted(ours, key=lambda each: each.stat().st_mtime)[:-KEPT_ENTRIES]:
            old.unlink()


def _stamps(files: Iterable[str]) -> list[tuple[int, ...]]:
    return list(map(_stamp, files))


def _stamp(file: str) -> tuple[int, ...]:
    """No program can set a file's ctime back, so this sees a copy that keeps the size and the date too."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return ()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
