"""`htsr-npu launch`, and the command that a launch script ends in."""

import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.progress import copied_to, inform, print_line
from htsr_npu._base.resources import script_path

if TYPE_CHECKING:
    from htsr_npu.config.resolved import ResolvedConfig
    from htsr_npu.training.api import TrainingRun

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
    """Run the settings that a launch script hands over."""
    from htsr_npu.training.api import train_request
    from htsr_npu.training.scripts import launch_of

    run = train_request(launch_of(script, profile, setting, ranks, overrides or []), dry_run)
    if dry_run:
        print_config(run.config)
    elif not (node := run.config.supervisor.node) or node.rank == 0:
        print_summary(run)


def print_config(config: "ResolvedConfig") -> None:
    """Only the overrides go to standard output."""
    print(*config.overrides, sep="\n")
    lines = [f"source {script}" for script in config.profile.source]
    lines += [f"unset {name}" for name in config.profile.unset]
    lines += [f"{name}={shlex.quote(value)}" for name, value in config.variables.items()]
    if config.memory_plan:
        lines.append(f"memory: {config.memory_plan}")
    if config.steps:
        lines.append(f"size: {config.size}")
    print(*lines, *(f"unresolved: {each}" for each in config.unresolved), sep="\n", file=sys.stderr)


def print_summary(run: "TrainingRun") -> None:
    from htsr_npu.runs.folder import RunFolder

    folder = shlex.quote(str(run.path))
    with copied_to(RunFolder(run.path).progress):
        inform(f"Done. For its curves and answers, run: htsr-npu report {folder}")
        if run.checkpoints:
            inform(f"For a model folder, run: htsr-npu merge {folder} --out models/trained")
    if len(validations := list(run.validation_rewards.values())) > 1:
        print_line(f"Validation reward: {validations[0]:.3f} before, {validations[-1]:.3f} after", sys.stdout)
