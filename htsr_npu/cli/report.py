"""`htsr-npu report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, finished or live. Several are overlaid.")],
    out: Annotated[Path | None, typer.Option(help="By default, report.html in the first run's folder.")] = None,
) -> None:
    """Write one page with a run's rewards, health, time, memory and sample answers."""
    from htsr_npu.runs.report import write_report

    out = out or runs[0] / "report.html"
    write_report(runs, out)
    print(f"Wrote {out}")
