"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Gives a function to call after each item, with the total if that is known."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    done, last_line = 0, time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)

        def advance(total: int | None = None) -> None:
            nonlocal done, last_line
            done += 1
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.print(f"{title}: {done}{f'/{total}' if total else ''}", highlight=False)

        yield advance
