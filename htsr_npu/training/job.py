"""A prepared launch: it starts or resumes, and restarts after a fault that may pass."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.process import Stopped
from htsr_npu._base.progress import inform, warn
from htsr_npu.config.compose import compose_config
from htsr_npu.config.options import RecipeOptions
from htsr_npu.config.overrides import join, text, under
from htsr_npu.config.supervisor import SupervisorSettings
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.runs.metrics import read_metrics, validation_rewards
from htsr_npu.stack.devices import Profile
from htsr_npu.stack.log_patterns import RunFailure
from htsr_npu.task.card import Card
from htsr_npu.training import resume
from htsr_npu.training.cluster.node_checks import NodeChecks
from htsr_npu.training.cluster.node_facts import FactsRequest
from htsr_npu.training.cluster.ray_cluster import NODE_SETTINGS, Cluster
from htsr_npu.training.record import open_run
from htsr_npu.training.supervisor.monitor import RunMonitor
from htsr_npu.training.supervisor.step_lines import GrpoProgress
from htsr_npu.training.supervisor.supervise import supervise


@dataclass(frozen=True)
class Job:
    """`cluster` is None on one node, and on several that are someone else's cluster."""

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
        with self.cluster.announced() if self.cluster else nullcontext():
            used = resume.is_used(self.run)
            if used:
                resume.require_same_run(self.run, self.record, self.config)
            if (start := self._find_start()).finished:
                inform(
                    f"This run has already finished, at step {start.step}. Raise trainer.total_training_steps to go on."
                )
            else:
                self._open(used)
                self._attempts(start, quiet, seconds)
        if not quiet:
            self._sum_up()

    def _find_start(self) -> resume.ResumePoint:
        return resume.find_start(self.run, self.config, self.steps, self.controls.weights_only)

    def _open(self, used: bool) -> None:
        record = self.record
        if used:
            for change in resume.changed_settings(self.run, self.overrides):
                warn(f"since the last launch, {change}.")
            first = self.run.record()
            record = record.model_copy(update={"started": first.started, "resumed": [*first.resumed, record.started]})
        self.run.stop_request.unlink(missing_ok=True)
        open_run(self.run, record, self.config, self.overrides, Card.read(self.data))

    def _attempts(self, start: resume.ResumePoint, quiet: bool, seconds: float) -> None:
        checkpoints = resume.checkpoints_of(self.config)
        for restart in range(1, self.controls.restarts + 2):
            try:
                return self._attempt(start, quiet, seconds)
            except (RunFailure, Stopped) as error:
                checkpoints.clear_interrupted()
                asked_to_stop = self.run.stop_request.exists()
                self.run.stop_request.unlink(missing_ok=True)
                if (
                    isinstance(error, Stopped)
                    or asked_to_stop
                    or not error.may_pass
                    or restart > self.controls.restarts
                ):
                    if saved := checkpoints.saved():
                        error.args = (f"{error}\nThe same command goes on from the checkpoint of step {saved[-1]}.",)
                    raise
                warn(f"{error}\nRestart {restart} of {self.controls.restarts}.")
            if self.cluster:
                self.cluster.expect_another_attempt()
            if (start := self._find_start()).finished:
                break
        return None

    def _attempt(self, start: resume.ResumePoint, quiet: bool, seconds: float) -> None:
        warm_start = ["htsr-npu", "warm-start", "--data", str(self.data), "--model", self.record.model]
        progress = GrpoProgress(self.steps, shlex.join([*warm_start, "--out", "models/warm"]))
        if not quiet:
            resuming = f", resuming after step {start.step}" if start.step else ""
            inform(f"{self.title}, {self.steps} steps{resuming}. Starting Ray; the log is {self.run.log}")
        precision = OmegaConf.select(self.config, "actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype")
        with self._nodes() as (env, joining):
            command = [sys.executable, "-m", self.program, *join(self.overrides, start.overrides, joining)]
            monitor = RunMonitor(self.run, resume.checkpoints_of(self.config), self.controls.stall_seconds)
            on_metrics = (lambda *_: None) if quiet else progress
            supervise(
                command, env, self.run, on_metrics, seconds, None if quiet else monitor, finite=precision != "fp16"
            )

    @contextmanager
    def _nodes(self) -> Iterator[tuple[dict[str, str], list[str]]]:
        """The driver's environment, and the overrides with which it joins nodes that have been checked."""
        if self.nodes == 1:
            yield self.env, []
            return
        address = self.env.get("RAY_ADDRESS") or self.config.ray_kwargs.ray_init.address
        if self.cluster is None and self.env.get("RAY_AUTH_MODE", "").lower() != "token":
            warn("RAY_AUTH_MODE is not token. Without it, whoever reaches this cluster can run code on it.")
        with (
            self.cluster.lead(self.env) if self.cluster else nullcontext((self.env, {"address": address})) as (env, ray)
        ):
            checks = NodeChecks(
                profile=self.profile,
                nodes=self.nodes,
                devices=self.config.trainer.n_gpus_per_node,
                wait_seconds=self.controls.join_seconds,
                ray=ray,
                env=env,
                variables=self.record.environment,
                logs=self.run.path / "nodes",
            )
            checks.run(self._question(), numbered=self.cluster is not None)
            # Ray refuses a node's sizes from a driver that only joins.
            arguments = {name: text(value) for name, value in ray.items()} | dict.fromkeys(NODE_SETTINGS, "null")
            yield env, under("ray_kwargs.ray_init", arguments)

    def _question(self) -> FactsRequest:
        options, reward_model = RecipeOptions.of(self.config), self.config.reward.reward_model.model_path
        own = [
            *(each.path for each in options.rewards.values()),
            *options.tool_files,
            options.documents,
            options.replay,
        ]
        return FactsRequest(
            run=self.run.path,
            models=[Path(each) for each in (self.record.model_path, reward_model) if each],
            files=[*(Path(file.path) for file in self.record.data), *filter(None, own)],
            variables=self.profile.interface_variables,
        )

    def _sum_up(self) -> None:
        validations = list(validation_rewards(read_metrics(self.run.metrics)).values())
        if len(validations) > 1:
            inform(f"Validation reward: {validations[0]:.3f} before, {validations[-1]:.3f} after")
        folder = shlex.quote(str(self.run.path))
        inform(f"Done. For its curves and answers, run: htsr-npu report {folder}")
        if self.run.saved_steps():
            inform(f"For a model folder, run: htsr-npu merge {folder} --out models/trained")
