"""Show a job's progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from htsr_npu._base.progress import Progress, reporting_to, to_stderr

SECONDS_BETWEEN_LINES = 10


@contextmanager
def terminal() -> Iterator[None]:
    """Show the block's reports. A command passes its job's on with `progress=report`."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
    display = bars.Progress(*columns, console=console, transient=True)
    tasks: dict[str, bars.TaskID] = {}
    under_way: dict[str, Progress] = {}
    last_line = time.monotonic()

    def show(report: Progress) -> None:
        nonlocal last_line
        if report.kind not in ("count", "counted"):
            to_stderr(report)
        elif not console.is_terminal:
            under_way[report.message] = report
            if report.kind == "counted":
                del under_way[report.message]
            elif report.done and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                # A count within another, such as one file's windows, says little alone.
                to_stderr(Progress("info", "; ".join(map(str, under_way.values()))))
        elif report.kind == "count":
            if report.message not in tasks:
                display.start()
                tasks[report.message] = display.add_task(report.message, total=None)
            display.update(tasks[report.message], completed=report.done, total=report.total)
        elif report.message in tasks:
            display.remove_task(tasks.pop(report.message))
            if not tasks:
                display.stop()

    try:
        with reporting_to(show):
            yield
    finally:
        if tasks:
            display.stop()
