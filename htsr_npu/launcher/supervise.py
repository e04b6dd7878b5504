"""Follow a training process through its log and metrics until it ends."""

import math
import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsr_npu.errors import HtsrError
from htsr_npu.launcher.process import process_tree
from htsr_npu.launcher.progress import say
from htsr_npu.runs.folder import RunFolder
from htsr_npu.runs.metrics import NOT_SHARED, MetricsReader

POLL_SECONDS = 0.5
# verl logs this for an exception in a reward or an agent loop, and trains on without the group.
SWALLOWED_ERROR = "Error in _run_prompt"
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^(\x1b\[[0-9;]*m)*\(\w+ pid=\d+[^)]*\)(\x1b\[0m)? ?|^\[rank\d+\]: ?")
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?\w*(?:Error|Exception)(?:\(\w+\))?: \S.*")


def supervise(
    command: Sequence[str],
    env: Mapping[str, str],
    run: RunFolder,
    on_metrics: Callable[[int, dict[str, Any]], None],
    seconds: float = math.inf,
) -> None:
    """Return if the process succeeds. Its output goes to the run's log and, with VERBOSE=1, to the terminal."""
    metrics = MetricsReader(run.metrics)
    deadline = time.monotonic() + seconds
    recent: deque[str] = deque(maxlen=300)
    with process_tree(command, env, run.log) as child, run.log.open(encoding="utf-8", errors="replace") as log:
        unfinished, swallowed = "", False
        while True:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_SECONDS)
            *lines, unfinished = (unfinished + log.read()).split("\n")
            if lines and os.environ.get("VERBOSE") == "1":
                print(*lines, sep="\n", file=sys.stderr)
            for line in lines:
                if NOT_SHARED in line:
                    say(f"warning: {line[line.index(NOT_SHARED) :]}")
            recent.extend(lines)
            for step, data in metrics.new_entries():
                on_metrics(step, data)
            if time.monotonic() > deadline:
                raise failure(f"It did not finish in {seconds:.0f} s", recent, run.log)
            # One poll later than the message, so that its traceback has arrived.
            if swallowed:
                raise failure("A reward or rollout raised an error", recent, run.log)
            swallowed = any(SWALLOWED_ERROR in line for line in lines)
            if child.returncode is not None and not swallowed:
                break
    if child.returncode:
        raise failure(f"Training failed with exit code {child.returncode}", recent, run.log)


def failure(what: str, lines: Sequence[str], log: Path) -> HtsrError:
    """With the errors among a log's last `lines`."""
    recent = [_DECORATION.sub("", line) for line in lines]
    errors = [line for line in recent if _EXCEPTION.match(line) and "RayTaskError" not in line]
    ours = [line.partition("HtsrError: ")[2] for line in errors if "HtsrError: " in line]
    cause = ours[-1:] or list(dict.fromkeys(errors))[-3:] or [line for line in recent if line.strip()][-5:]
    return HtsrError("\n".join([f"{what}:", *(f"  {line[:500]}" for line in cause), f"The full log is {log}"]))
