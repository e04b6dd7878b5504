"""`htsr-npu report`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base import progress


def report(
    runs: Annotated[
        list[Path], typer.Argument(help="Run folders, finished or live. Several are overlaid and compared.")
    ],
    out: Annotated[Path | None, typer.Option(help="By default, report.html in the first run's folder.")] = None,
) -> None:
    """Write one page with a run's rewards, health, time, memory and sample answers."""
    from htsr_npu.training import report as job

    print(f"Wrote {job.report(runs, out=out, progress=progress.report).path}")
