"""`htsr-npu launch`, and the command that a launch script ends in."""

import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.errors import UsageError
from htsr_npu.resources import bundled

Overrides = Annotated[list[str] | None, typer.Argument(help="Hydra overrides, which win over all other settings.")]


def launch(
    script: Annotated[str, typer.Argument(help="Such as grpo_a3 or grpo_cpu.")], overrides: Overrides = None
) -> None:
    """Train with GRPO. Reads DATA_DIR, MODEL_PATH, RUN_DIR, DEVICES_PER_NODE, NNODES, RECIPE and DRY_RUN."""
    scripts = {path.stem: path for path in sorted(bundled("launch").glob("*.sh"))}
    if (path := scripts.get(script.removesuffix(".sh"))) is None:
        raise UsageError(f"There is no launch script {script!r}. Choose one of {', '.join(scripts)}.")
    os.execvpe("bash", ["bash", str(path), *(overrides or [])], os.environ | {"HTSR_PYTHON": sys.executable})


def run_script(
    script: Annotated[str, typer.Option()],
    profile: Annotated[str, typer.Option()],
    setting: Annotated[list[str], typer.Option()],
    ranks: Annotated[int, typer.Option(envvar="DEVICES_PER_NODE", min=1)],
    nodes: Annotated[int, typer.Option(envvar="NNODES", min=1)] = 1,
    model: Annotated[str | None, typer.Option(envvar="MODEL_PATH")] = None,
    data: Annotated[Path | None, typer.Option(envvar="DATA_DIR")] = None,
    run: Annotated[Path | None, typer.Option(envvar="RUN_DIR")] = None,
    dry_run: Annotated[bool, typer.Option(envvar="DRY_RUN")] = False,
    overrides: Overrides = None,
) -> None:
    from htsr_npu.devices import load_profile
    from htsr_npu.launcher import grpo
    from htsr_npu.runs.folder import RunFolder

    device = load_profile(profile)
    folder = RunFolder((run or Path("runs") / f"{script}-{datetime.now():%Y%m%d-%H%M%S}").expanduser().absolute())
    data = data and data.expanduser().absolute()
    plan = grpo.Launch(script, device, setting, overrides or [], model or device.model, data, folder, nodes, ranks)
    (grpo.dry_run if dry_run else grpo.train)(plan)
