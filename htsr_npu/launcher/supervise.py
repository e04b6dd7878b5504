"""Follow a training process through its log and metrics until it ends."""

import math
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from htsr_npu.errors import HtsrError
from htsr_npu.launcher.faults import FATAL, FULL_DISK, NO_SUCCESS, NOT_FINITE, SWALLOWED_ERROR, failure
from htsr_npu.launcher.pace import Pace
from htsr_npu.launcher.process import process_tree
from htsr_npu.launcher.progress import say
from htsr_npu.runs.folder import RunFolder
from htsr_npu.runs.metrics import NOT_CHECKED, NOT_SHARED, MetricsReader, require_finite

__all__ = ["SWALLOWED_ERROR", "failure", "supervise"]

POLL_SECONDS = 0.25
# For the rest of a traceback, or Ray's word on what caused it, to arrive.
AFTERMATH_SECONDS = 1.5
FULL_BELOW_BYTES = 1 << 18


def supervise(
    command: Sequence[str],
    env: Mapping[str, str],
    run: RunFolder,
    on_metrics: Callable[[int, dict[str, Any]], None],
    seconds: float = math.inf,
    pace: Pace | None = None,
    finite: bool = True,
) -> None:
    """Return if the process succeeds. Its output is added to the run's log and, with VERBOSE=1, shown."""
    metrics = MetricsReader(run.metrics)
    metrics.new_entries()
    deadline, doomed_at = time.monotonic() + seconds, math.inf
    recent: deque[str] = deque(maxlen=3000)
    run.log.touch()
    with run.log.open(encoding="utf-8", errors="replace") as log:
        log.seek(0, os.SEEK_END)
        with process_tree(command, env, run.log, append=True, on_sigterm=pace.ask_to_stop if pace else None) as child:
            unfinished = ""
            while True:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
                *lines, unfinished = (unfinished + log.read()).split("\n")
                _relay(lines)
                if doomed_at == math.inf and any(map(FATAL.search, lines)):
                    doomed_at = time.monotonic() + AFTERMATH_SECONDS
                    # Every rank and answer repeats the error, which must not push out its first telling.
                    recent = deque(recent)
                recent.extend(lines)
                for step, data in metrics.new_entries():
                    on_metrics(step, data)
                    if pace:
                        pace.heard(step, data)
                    if finite:
                        _require_finite(step, data, run)
                _require_room(run)
                if time.monotonic() > deadline:
                    raise failure(f"It did not finish in {seconds:.0f} s", recent, run.log)
                if child.returncode == 0 and not any(map(NO_SUCCESS.search, recent)):
                    return
                if child.returncode is not None or time.monotonic() > doomed_at:
                    raise failure(f"Training failed with exit code {child.returncode}", recent, run.log)
                if pace:
                    pace.check()


def _relay(lines: Sequence[str]) -> None:
    if lines and os.environ.get("VERBOSE") == "1":
        say("\n".join(lines), keep=False)
    for line in lines:
        for words in (NOT_SHARED, NOT_CHECKED):
            if words in line:
                say(f"warning: {line[line.index(words) :]}")


def _require_finite(step: int, data: dict[str, Any], run: RunFolder) -> None:
    try:
        require_finite(step, data)
    except HtsrError as problem:
        raise NOT_FINITE.fault([str(problem)], run.log) from None


def _require_room(run: RunFolder) -> None:
    """On a full disk, the log cannot say so. Some network file systems report no sizes at all."""
    usage = shutil.disk_usage(run.path)
    if usage.total and usage.free < FULL_BELOW_BYTES:
        raise FULL_DISK.fault([f"{run.path} has {usage.free} bytes left"], run.log)
