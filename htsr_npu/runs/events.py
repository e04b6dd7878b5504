"""What a run's workers tell the supervisor: typed records in the run folder, so that nobody has to parse a log.

Each process appends to a file of its own in `events/`, since appends from several nodes to one file can interleave.
"""

import json
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path

from htsr_npu._base.errors import HtsrError

FORMAT_VERSION = 1
FOLDER = "events"
# The launcher gives every worker the path of the run's metrics under this name.
METRICS_VARIABLE = "VERL_FILE_LOGGER_PATH"

logger = logging.getLogger(__name__)


class EventKind(str, Enum):
    """What happened. Programs may rely on these values, but not on an event's wording."""

    # Progress between the start and the first step, where there are no metrics yet.
    STAGE = "stage"
    # The run goes on, but the user should know.
    PROMPTS_NOT_SHARED = "prompts-not-shared"
    ATTENTION_NOT_FUSED = "attention-not-fused"
    CHECK_SKIPPED = "check-skipped"
    # The run cannot go on, and a restart would meet the same.
    WEIGHTS_DAMAGED = "weights-damaged"
    SAMPLER_STALE = "sampler-stale"
    SAMPLER_DRIFT = "sampler-drift"
    NOT_FINITE = "not-finite"
    REWARD_NOT_FINITE = "reward-not-finite"
    BAD_INPUT = "bad-input"

    @property
    def is_warning(self) -> bool:
        return self in (EventKind.PROMPTS_NOT_SHARED, EventKind.ATTENTION_NOT_FUSED, EventKind.CHECK_SKIPPED)

    @property
    def is_failure(self) -> bool:
        return self is not EventKind.STAGE and not self.is_warning


@dataclass(frozen=True)
class RunEvent:
    """One line of an events file. `time` is in seconds since 1970, by the worker's own clock."""

    kind: EventKind
    message: str
    time: float
    format_version: int = FORMAT_VERSION


class WorkerFailure(HtsrError):
    """An error that a worker has already recorded as an event."""


def record(kind: EventKind, message: str) -> None:
    """Tell the supervisor, and the log. Outside a run, only the log hears of it."""
    if kind.is_warning:
        logger.warning(message)
    if metrics := os.environ.get(METRICS_VARIABLE):
        folder, event = Path(metrics).parent / FOLDER, RunEvent(kind, message, time.time())
        # The supervisor finds a full disk by itself.
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            with (folder / f"{socket.gethostname()}-{os.getpid()}.jsonl").open("a", encoding="utf-8") as file:
                file.write(json.dumps(asdict(event)) + "\n")


def recorded_failure(kind: EventKind, message: str) -> WorkerFailure:
    """Record a failure, and give the error to raise. The run ends even if verl swallows that error."""
    record(kind, message)
    return WorkerFailure(message)


@contextmanager
def recording_errors() -> Iterator[None]:
    """Record an `HtsrError` of the block as bad input. Wrap each place where verl calls into our code with it."""
    try:
        yield
    except WorkerFailure:
        raise
    except HtsrError as error:
        raise recorded_failure(EventKind.BAD_INPUT, str(error)) from error


class EventReader:
    """Follows the events of the run in `run_folder`, while its workers may still be writing them."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / FOLDER
        self._offsets: dict[Path, int] = {}

    def new_events(self) -> list[RunEvent]:
        """Those since the last call, oldest first."""
        events: list[RunEvent] = []
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                start = file.seek(self._offsets.get(path, 0))
                whole_lines = [line for line in file if line.endswith(b"\n")]
            self._offsets[path] = start + sum(map(len, whole_lines))
            events += filter(None, map(_parse, whole_lines))
        return sorted(events, key=lambda event: event.time)


def _parse(line: bytes) -> RunEvent | None:
    """None for what a power cut or a full disk has left of a line."""
    try:
        fields = json.loads(line)
        return RunEvent(EventKind(fields["kind"]), str(fields["message"]), float(fields["time"]))
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return None
