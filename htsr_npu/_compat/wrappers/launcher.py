"""What `htsr_npu.launcher` offered, in terms of `htsr_npu.training`."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TextIO

from omegaconf import DictConfig

from htsr_npu._base.finding import Finding
from htsr_npu._base.progress import Progress, print_line, report, reporting_to
from htsr_npu.config.compose import compose_config
from htsr_npu.config.overrides import text, under
from htsr_npu.config.resolved import ResolvedConfig
from htsr_npu.config.supervisor import SupervisorSettings
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.runs.metrics import read_metrics, validation_rewards
from htsr_npu.stack.devices import Profile
from htsr_npu.stack.devices.detect import probe
from htsr_npu.training import scripts
from htsr_npu.training.cluster.ray_cluster import NODE_SETTINGS, Cluster, driver_arguments
from htsr_npu.training.job import TrainingJob
from htsr_npu.training.launch import preview_launch, run_launch
from htsr_npu.training.preflight import findings_for
from htsr_npu.training.request import LaunchRequest
from htsr_npu.training.resolve import resolve
from htsr_npu.training.sft import SftRequest, run_sft

NOT_SHARED = "Each answer computes its prompt anew, as in verl's own engine, because"


def say(line: str, stream: TextIO | None = None, keep: bool = True) -> None:
    if stream in (None, sys.stderr):
        report(Progress("info" if keep else "log", line))
    else:
        print_line(line, stream)


class Launch(LaunchRequest):
    def examine(self, waived: Sequence[str] = (), environment_only: bool = False) -> list[Finding]:
        return findings_for(self, resolve(self), waived, environment_only)


def launch_of(
    script: str, profile: str, settings: list[str], ranks: str, trailing: list[str], env: Mapping[str, str] = os.environ
) -> Launch:
    return _as_launch(scripts.launch_of(script, profile, settings, ranks, trailing, env))


def read_script(name: str, trailing: list[str], recipes: bool = True) -> Launch:
    return _as_launch(scripts.read_script(name, trailing, recipes))


def _as_launch(request: LaunchRequest) -> Launch:
    """A launch used to read the process's environment at the time when it ran."""
    return replace(Launch(**vars(request)), environ=os.environ)


def dry_run(launch: Launch) -> None:
    from htsr_npu.cli.launch import print_config

    print_config(preview_launch(launch))


def train(launch: Launch, quiet: bool = False, seconds: float = math.inf) -> None:
    with reporting_to(None) if quiet else nullcontext():
        _sum_up(run_launch(launch, seconds), quiet)


def warm_start(
    data: Path, run: RunFolder, model: str | None, steps: int, max_pixels: int, ranks: int | None, trailing: list[str]
) -> None:
    run_sft(SftRequest(data, model, steps, max_pixels, ranks, trailing), run)


@dataclass(frozen=True)
class Job:
    run: RunFolder
    record: RunRecord
    profile: Profile
    program: str
    overrides: list[str]
    env: dict[str, str]
    steps: int
    nodes: int
    controls: SupervisorSettings
    cluster: Cluster | None
    title: str

    @cached_property
    def config(self) -> DictConfig:
        return compose_config("ppo_trainer", self.overrides)

    @property
    def data(self) -> Path:
        return Path(self.record.data[0].path).parent

    def run_to_the_end(self, quiet: bool, seconds: float) -> None:
        config = ResolvedConfig(
            script=self.record.script,
            profile=self.profile,
            hardware=probe(self.profile.kind, self.env),
            run_dir=self.run.path,
            overrides=tuple(self.overrides),
            variables=self.record.environment,
            settings=self.config,
            model=self.record.model,
            nodes=self.nodes,
            program=self.program,
            train_files=tuple(Path(file.path) for file in self.record.data),
            questions=self.record.data[0].rows,
            steps=self.steps,
            supervisor=self.controls,
        )
        if self.nodes > 1:
            address = self.env.get("RAY_ADDRESS") or self.config.ray_kwargs.ray_init.address
            ray = driver_arguments(self.cluster.node) if self.cluster else {"address": address}
            joining = {name: text(value) for name, value in ray.items()} | dict.fromkeys(NODE_SETTINGS, "null")
            config = config.extended(under("ray_kwargs.ray_init", joining))
        with reporting_to(None) if quiet else nullcontext():
            _sum_up(TrainingJob(config, self.record, self.env, self.cluster).run_to_the_end(seconds), quiet)


def _sum_up(config: ResolvedConfig, quiet: bool) -> None:
    from htsr_npu.cli.launch import print_summary
    from htsr_npu.training.api import TrainingRun

    if not quiet and not (config.supervisor.node and config.supervisor.node.rank):
        run = RunFolder(config.run_dir)
        validations = validation_rewards(read_metrics(run.metrics))
        print_summary(TrainingRun(run.path, config, {}, validations, tuple(run.saved_steps())))
