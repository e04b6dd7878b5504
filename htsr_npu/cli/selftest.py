"""`htsr-npu selftest`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli.doctor import DeviceOption


def selftest(
    device: DeviceOption = None,
    devices: Annotated[int | None, typer.Option(min=1, help="How many to use. By default, two if there are.")] = None,
    out: Annotated[Path, typer.Option(help="The report, to attach to a bug report.")] = Path("htsr-selftest.json"),
    timed_step: Annotated[bool, typer.Option(help="End with a timed step of a model of real width.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Also print the report.")] = False,
) -> None:
    """Train a tiny model on this machine's hardware, and check each stage. Takes minutes, and no download."""
    from htsr_npu._base.staging import Output, replace_text, require_replaceable
    from htsr_npu.selftest.stages import run_selftest

    require_replaceable(
        out, Output("self-test's report", rb'\{\s*"format_version": \d+,\s*"passed": \w+,(?!\s*"tolerances")')
    )
    report = run_selftest(devices, device and device.value, timed_step)
    replace_text(out, report.to_json())
    typer.echo(f"{report.summary()} Wrote {out}", err=as_json)
    if as_json:
        print(report.to_json())
    if not report.passed:
        raise typer.Exit(1)
