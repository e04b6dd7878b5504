"""Follow a training process through its events, metrics and log until it ends."""

import math
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.process import Session, ending
from htsr_npu._base.progress import Progress, report
from htsr_npu.runs.events import EventKind, EventReader, RunEvent
from htsr_npu.runs.folder import RunFolder
from htsr_npu.runs.metrics import MetricsReader, require_finite
from htsr_npu.stack.log_patterns import FATAL, FULL_DISK, SWALLOWED_ERROR, failure
from htsr_npu.training.supervisor.failures import failure_of
from htsr_npu.training.supervisor.monitor import RunMonitor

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
    monitor: RunMonitor | None = None,
    finite: bool = True,
    from_standby: Callable[[], Session | None] = lambda: None,
) -> None:
    """Run `command`, and raise unless it succeeds. Its output goes to the run's log, and VERBOSE=1 reports it.

    `from_standby` starts the same command in a process that is waiting for it, if there is one.
    """
    metrics, events = MetricsReader(run.metrics), EventReader(run.path)
    # What is there already is of earlier attempts.
    metrics.new_entries()
    events.new_events()
    told: set[str] = set()
    deadline, doomed_at = time.monotonic() + seconds, math.inf
    recent: deque[str] = deque(maxlen=3000)
    run.log.touch()
    with run.log.open(encoding="utf-8", errors="replace") as log:
        log.seek(0, os.SEEK_END)
        session = from_standby() or Session(command, env, run.log, append=True)
        with ending(session, monitor.ask_to_stop if monitor else None) as child:
            unfinished = ""
            while True:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
                *lines, unfinished = (unfinished + log.read()).split("\n")
                if lines and env.get("VERBOSE") == "1":
                    report(Progress("log", "\n".join(lines)))
                if doomed_at == math.inf and any(map(FATAL.search, lines)):
                    doomed_at = time.monotonic() + AFTERMATH_SECONDS
                    # Every rank and answer repeats the error, which must not push out its first telling.
                    recent = deque(recent)
                recent.extend(lines)
                for step, data in metrics.new_entries():
                    on_metrics(step, data)
                    if monitor:
                        monitor.heard(step, data)
                    if finite:
                        _require_finite(step, data, run)
                for event in events.new_events():
                    _act_on(event, told, run)
                _require_room(run)
                if time.monotonic() > deadline:
                    raise failure(f"It did not finish in {seconds:.0f} s", recent, run.log)
                if child.returncode == 0 and not any(SWALLOWED_ERROR in line for line in recent):
                    if monitor and monitor.failure:
                        raise monitor.failure
                    return
                if child.returncode is not None or time.monotonic() > doomed_at:
                    raise failure(f"Training failed with exit code {child.returncode}", recent, run.log)
                if monitor:
                    monitor.check()


def _act_on(event: RunEvent, told: set[str], run: RunFolder) -> None:
    """End the run on a failure. Report anything else once, however many workers say it."""
    if event.kind.is_failure:
        raise failure_of(event.kind, event.message, run.log)
    if event.message not in told:
        told.add(event.message)
        report(Progress("warning" if event.kind.is_warning else "info", event.message))


def _require_finite(step: int, data: dict[str, Any], run: RunFolder) -> None:
    try:
        require_finite(step, data)
    except HtsrError as problem:
        raise failure_of(EventKind.NOT_FINITE, str(problem), run.log) from None


def _require_room(run: RunFolder) -> None:
    """Raise on a full disk, which the log could not report. Some network file systems give no sizes at all."""
    usage = shutil.disk_usage(run.path)
    if usage.total and usage.free < FULL_BELOW_BYTES:
        raise FULL_DISK.fault([f"{run.path} has {usage.free} bytes left"], run.log)
