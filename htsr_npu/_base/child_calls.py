"""Call functions in a child process, so that neither their imports nor their crashes reach the caller."""

import gc
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.process import process_tree
from htsr_npu._base.progress import Progress, report, reporting_to

POLL_SECONDS = 0.05
# A function as `module:name`, and its keyword arguments. Its result has to fit in JSON.
Call = tuple[str, Mapping[str, Any]]


class ChildFailed(HtsrError):
    """The child ended before it had answered. The message has its last words."""


def call_in_child(calls: Sequence[Call], env: Mapping[str, str]) -> list[Any]:
    """Each call's result, or the `HtsrError` that it raised. Their progress is reported here."""
    results: list[Any] = []
    with tempfile.TemporaryDirectory(prefix="htsr-") as name:
        folder = Path(name)
        (folder / "calls").write_bytes(pickle.dumps(calls))
        command = [sys.executable, "-m", __name__, name]
        with (folder / "replies").open("a+b") as replies, process_tree(command, env, folder / "log") as child:
            unread, ended = b"", False
            while not ended:
                time.sleep(POLL_SECONDS)
                ended = child.poll() is not None
                *lines, unread = (unread + replies.read()).split(b"\n")
                for kind, content in map(json.loads, lines):
                    if kind == "progress":
                        report(Progress(**content))
                    else:
                        results.append(HtsrError(content) if kind == "error" else content)
        if len(results) < len(calls):
            said = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise ChildFailed(f"{said[:400] or 'it said nothing'} (exit code {child.returncode})")
    return results


def _answer(folder: Path) -> None:
    with (folder / "replies").open("a", buffering=1) as replies:

        def reply(kind: str, content: object) -> None:
            replies.write(json.dumps([kind, content]) + "\n")

        with reporting_to(lambda progress: reply("progress", asdict(progress))):
            for function, arguments in pickle.loads((folder / "calls").read_bytes()):
                # The collector would spend a fifth of a large import's time on objects that all stay.
                gc.disable()
                call = resolve_name(function)
                gc.freeze()
                gc.enable()
                try:
                    reply("result", call(**arguments))
                except HtsrError as error:
                    reply("error", str(error))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
    # Unloading torch takes a second, and a user's thread may never end.
    os._exit(0)
