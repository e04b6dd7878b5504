"""How a job reports its progress without printing: to the callback that its caller gave.

The callback belongs to the calling context, so jobs in different threads do not hear each other. A job's own worker
threads report only if they run in a copy of that context.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, TextIO

from htsr_npu._base.errors import HtsrError


@dataclass(frozen=True)
class Progress:
    """One report from a running job. `str()` of it is a line for a terminal or a log.

    `info` and `warning` are sentences. `count` says that `done` items of the work named in `message` are finished, of
    `total` if that is known, and `counted` that this work has ended. `step` is a training or validation step, with its
    number in `done` and verl's `metrics`. `log` is the raw output of a child process, if that was asked for.
    A warning from doctor has its `finding`'s id.
    """

    kind: Literal["info", "warning", "count", "counted", "step", "log"]
    message: str
    done: int | None = None
    total: int | None = None
    metrics: Mapping[str, float | None] | None = None
    finding: str | None = None

    def __str__(self) -> str:
        if self.kind in ("count", "counted"):
            return f"{self.message}: {self.done}{f'/{self.total}' if self.total else ''}"
        label = f" [{self.finding}]" if self.finding else ""
        return f"warning{label}: {self.message}" if self.kind == "warning" else self.message


ProgressCallback = Callable[[Progress], None]


def to_stderr(progress: Progress) -> None:
    """Print each report that is a line of its own. This is where reports go outside `reporting_to`."""
    if progress.kind not in ("count", "counted"):
        print_line(str(progress), sys.stderr)


def print_line(line: str, stream: TextIO) -> None:
    """Print, unless the terminal has gone, which is no failure of the job."""
    try:
        print(line, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


_callback: ContextVar[ProgressCallback] = ContextVar("progress", default=to_stderr)


def report(progress: Progress) -> None:
    """Pass a report to the callback of this context. As a callback itself, it lets one job call another."""
    _callback.get()(progress)


def inform(message: str) -> None:
    report(Progress("info", message))


def warn(message: str) -> None:
    report(Progress("warning", message))


@contextmanager
def counting(title: str) -> Iterator[Callable[..., None]]:
    """Count the items of some work. Gives a function to call after each, with the total if that is known."""
    # Bound here, so that any thread may count.
    callback, done = _callback.get(), 0

    def advance(total: int | None = None) -> None:
        nonlocal done
        done += 1
        callback(Progress("count", title, done, total))

    callback(Progress("count", title, 0))
    try:
        yield advance
    finally:
        callback(Progress("counted", title, done))


@contextmanager
def reporting_to(callback: ProgressCallback | None) -> Iterator[list[str]]:
    """Send the block's reports to `callback`, or nowhere. Gives the list in which its warnings are collected."""
    warnings: list[str] = []
    target = _callback.get() if callback is report else callback

    def collect(progress: Progress) -> None:
        if progress.kind == "warning":
            warnings.append(progress.message)
        if target:
            target(progress)

    token = _callback.set(collect)
    try:
        yield warnings
    finally:
        _callback.reset(token)


@contextmanager
def api_call(callback: ProgressCallback | None) -> Iterator[list[str]]:
    """Wrap the body of a public function: as `reporting_to`, and a file that cannot be used raises `HtsrError`."""
    with reporting_to(callback) as warnings:
        try:
            yield warnings
        except (OSError, UnicodeError) as error:
            raise HtsrError(str(error)) from error


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Also append the block's reports, and the error that ends it, to a log with their times."""
    outer = _callback.get()

    def keep(line: str) -> None:
        with suppress(OSError), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}", file=file)

    def both(progress: Progress) -> None:
        outer(progress)
        if progress.kind in ("info", "warning", "step"):
            keep(str(progress))

    with reporting_to(both):
        try:
            yield
        except HtsrError as error:
            keep(f"error: {error}")
            raise
