"""What doctor calls in a child before Ray starts: the trainer's own code, on the run's names and rows."""

import sys
from collections.abc import Iterable
from pathlib import Path


def with_sources(value: object, files: Iterable[Path] | None = ()) -> dict[str, object]:
    """A result, with the files on which it depends: `files`, and all code that has been loaded.

    With None for `files` they are unknown, and doctor does not remember the result.
    """
    # Not `getattr`, on which a lazy module would import its parts.
    code = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    sources = {*(each for each in code if isinstance(each, str)), *map(str, files or ())}
    return {"value": value, "files": None if files is None else sorted(sources)}
