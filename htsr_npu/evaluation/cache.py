"""Results of calls, by what was asked and of whom. Each is on disk as soon as it arrives."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def key_of(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_bytes().splitlines() if path.is_file() else []:
            # A line may have been cut off by a kill. Its call is made again.
            with suppress(ValueError, TypeError):
                key, value = json.loads(line)
                self.entries[key] = value

    def put(self, key: str, value: Any) -> None:
        self.entries[key] = value
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, value]))
