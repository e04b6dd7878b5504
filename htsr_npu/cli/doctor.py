"""`htsr-npu doctor`."""

import json
from dataclasses import asdict
from enum import Enum
from typing import Annotated

import typer

from htsr_npu.cli.launch import Overrides
from htsr_npu.stack.devices import KINDS

Kind = Enum("Kind", {name: name for name in KINDS}, type=str)  # type: ignore[misc]


DeviceOption = Annotated[Kind | None, typer.Option(case_sensitive=False, help="By default, this machine's.")]


def doctor(
    device: DeviceOption = None,
    script: Annotated[str | None, typer.Option(help="A launch script. By default, the device's.")] = None,
    waive: Annotated[
        list[str] | None, typer.Option(help="A finding's id. HTSR_WAIVE takes several, with commas.")
    ] = None,
    environment_only: Annotated[bool, typer.Option("--environment-only", help="Leave out settings and data.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Check the environment, the settings and the data, without starting a run. Exits 1 on an error."""
    from htsr_npu.training.check_launch import check_launch

    findings = check_launch(device and device.value, script, overrides or [], waive or [], environment_only)
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, ensure_ascii=False))
    else:
        print(*sorted(findings, key=lambda finding: finding.gravity), sep="\n")
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(1)
