"""A plugin for verl that halts a run at one exact moment of saving or rotating, for the drill to kill it there.

TRIPWIRE is JSON: `kind`, the first `step` that counts, the `count` of events to let pass, and a `signal` file.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import torch

WIRE = json.loads(os.environ.get("TRIPWIRE") or "{}")
_torch_save, _passed, _rotating = torch.save, 0, False


def _is_due(path: Any) -> bool:
    step = re.search(r"/global_step_(\d+)", str(path))
    return bool(step and int(step[1]) >= WIRE["step"])


def _event(what: str, before_halting: Any = None) -> None:
    global _passed
    _passed += 1
    if _passed > WIRE["count"]:
        WIRE["kind"] = None
        if before_halting:
            before_halting()
        Path(WIRE["signal"]).write_text(what)
        time.sleep(3600)


def _save(value: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    _torch_save(value, path, *args, **kwargs)
    if WIRE["kind"] == "shard" and _is_due(path):
        _event(f"halfway through {Path(path).name}", lambda: os.truncate(path, Path(path).stat().st_size // 2))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    global _rotating
    if event not in ("open", "os.rename", "os.remove", "os.rmdir") or not WIRE["kind"]:
        return
    name = Path(str(arguments[0])).name
    if event == "open" and _is_due(arguments[0]):
        WIRE["reached"] = True
    if WIRE["kind"] == "commit" and WIRE.get("reached"):
        writes = event == "os.rename" or (event == "open" and "w" in str(arguments[1]))
        if writes and re.search("latest_checkpointed|checkpoint.json", name):
            _event(f"before {event.removeprefix('os.')} of {name}")
    if WIRE["kind"] == "rotation" and WIRE.get("reached") and event != "open":
        _rotating = _rotating or (event == "os.rename" and name.startswith("global_step_"))
        if _rotating:
            _event(f"before {event.removeprefix('os.')} of {name}")


if WIRE:
    torch.save = _save
    sys.addaudithook(_audit)
