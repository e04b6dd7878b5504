"""`htsr-npu launch`, and the command that a launch script ends in."""

import os
import sys
from typing import Annotated

import typer

from htsr_npu._base.resources import script_path

Overrides = Annotated[list[str] | None, typer.Argument(help="Hydra overrides, which win over all other settings.")]


def launch(
    script: Annotated[str, typer.Argument(help="Such as grpo_a3 or grpo_cpu.")], overrides: Overrides = None
) -> None:
    """Train with GRPO, or resume. Reads DATA_DIR, MODEL_PATH, RUN_DIR, DEVICES_PER_NODE, NNODES, RECIPE and DRY_RUN."""
    path = script_path(script)
    os.execvpe("bash", ["bash", str(path), *(overrides or [])], os.environ | {"HTSR_PYTHON": sys.executable})


def run_script(
    script: Annotated[str, typer.Option()],
    profile: Annotated[str, typer.Option()],
    setting: Annotated[list[str], typer.Option()],
    ranks: Annotated[str, typer.Option()],
    dry_run: Annotated[bool, typer.Option(envvar="DRY_RUN")] = False,
    overrides: Overrides = None,
) -> None:
    from htsr_npu.training import grpo
    from htsr_npu.training.scripts import launch_of

    plan = launch_of(script, profile, setting, ranks, overrides or [])
    if dry_run:
        grpo.dry_run(plan)
    else:
        grpo.train(plan)
