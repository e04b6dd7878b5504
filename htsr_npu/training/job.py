"""Run a resolved launch to its end: start or resume it, and restart it after a failure that may pass."""

import math
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.process import Stopped
from htsr_npu._base.progress import inform, warn
from htsr_npu.config.options import RecipeOptions
from htsr_npu.config.resolved import ResolvedConfig
from htsr_npu.datasets.training_rows import card_for_training
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.runs.metrics import read_metrics
from htsr_npu.stack.log_patterns import RunFailure
from htsr_npu.training import resume
from htsr_npu.training.cluster.node_checks import NodeChecks
from htsr_npu.training.cluster.node_facts import FactsRequest
from htsr_npu.training.cluster.ray_cluster import Cluster
from htsr_npu.training.record import open_run, require_no_other_files
from htsr_npu.training.standby import Standby
from htsr_npu.training.supervisor.dead_end import COLLAPSED, NO_VALID_ANSWER, FlatSteps
from htsr_npu.training.supervisor.monitor import RunMonitor
from htsr_npu.training.supervisor.step_lines import GrpoProgress
from htsr_npu.training.supervisor.supervise import supervise


@dataclass(frozen=True)
class TrainingJob:
    """A launch that has passed its checks, on the node that leads it.

    `env` is the training process's whole environment. `cluster` is None on one node, and on several that are someone
    else's cluster.
    """

    config: ResolvedConfig
    record: RunRecord
    env: Mapping[str, str] = field(repr=False)
    cluster: Cluster | None
    standby: Standby = field(default_factory=Standby)

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.config.run_dir)

    @property
    def settings(self) -> DictConfig:
        return self.config.final_settings

    def run_to_the_end(self, seconds: float = math.inf) -> ResolvedConfig:
        """Gives the config of the last attempt. The caller holds the run folder's lock."""
        with self.cluster.announced() if self.cluster else nullcontext():
            is_used = resume.is_used(self.run)
            if is_used:
                resume.require_same_run(self.run, self.record, self.settings)
            else:
                require_no_other_files(self.run)
            if (start := self._find_start()).finished:
                inform(
                    f"This run has already finished, at step {start.step}. Raise trainer.total_training_steps to go on."
                )
                return self.config
            if past := [step for step in RecipeOptions.of(self.settings).profile_steps if step <= start.step]:
                warn(f"htsr.profile_steps names step {past[0]}, and this launch goes on after step {start.step}.")
            self.run.stop_request.unlink(missing_ok=True)
            return self._attempts(self._continued_record() if is_used else self.record, start, seconds)

    def _find_start(self) -> resume.ResumePoint:
        return resume.find_start(self.run, self.settings, self.config.steps, self.config.supervisor.weights_only)

    def _continued_record(self) -> RunRecord:
        for change in resume.changed_settings(self.run, self.config.overrides):
            warn(f"since the last launch, {change}.")
        first = self.run.record()
        return self.record.model_copy(
            update={"started": first.started, "resumed": [*first.resumed, self.record.started]}
        )

    def _attempts(self, record: RunRecord, start: resume.ResumePoint, seconds: float) -> ResolvedConfig:
        checkpoints, restarts, restart = resume.checkpoints_of(self.settings), self.config.supervisor.restarts, 0
        card = card_for_training(self.config.train_files, self.config.model_folder)
        while True:
            attempt = self.config.extended(start.overrides)
            open_run(self.run, record, attempt.final_settings, list(attempt.overrides), card)
            try:
                self._attempt(attempt, start.step, seconds)
                return attempt
            except (RunFailure, Stopped) as error:
                checkpoints.clear_interrupted()
                asked_to_stop = self.run.stop_request.exists()
                self.run.stop_request.unlink(missing_ok=True)
                if isinstance(error, Stopped) or asked_to_stop or not error.may_pass or restart == restarts:
                    if saved := checkpoints.saved():
                        if isinstance(error, RunFailure) and error.kind in (COLLAPSED, NO_VALID_ANSWER):
                            last = f"Step {saved[-1]} is saved. With htsr.max_flat_steps=null, the run goes on from it."
                        else:
                            last = f"The same command goes on from the checkpoint of step {saved[-1]}."
                        error.args = (f"{error}\n{last}",)
                    raise
                restart += 1
                warn(f"{error}\nRestart {restart} of {restarts}.")
            if self.cluster:
                self.cluster.expect_another_attempt()
            if (start := self._find_start()).finished:
                return attempt

    def _attempt(self, config: ResolvedConfig, after_step: int, seconds: float) -> None:
        nodes = f" on each of {config.nodes} nodes" if config.nodes > 1 else ""
        resuming = f", resuming after step {after_step}" if after_step else ""
        inform(
            f"Training {config.model} on {config.hardware}{nodes}: {config.questions} questions, "
            f"{config.steps} steps{resuming}. Starting Ray; the log is {self.run.log}"
        )
        if config.memory_plan:
            inform(config.memory_plan)
        warm_start = ["htsr-npu", "warm-start", "--data", str(config.train_files[0].parent), "--model", config.model]
        earlier = (data for _, data in read_metrics(self.run.metrics))
        flat = FlatSteps(self.settings, config.steps, earlier, shlex.join([*warm_start, "--out", "models/warm"]))
        precision = OmegaConf.select(self.settings, "actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype")
        with self._checked_nodes() as env:
            monitor = RunMonitor(self.run, resume.checkpoints_of(self.settings), config.supervisor.stall_seconds, flat)
            command = [sys.executable, "-m", config.program, *config.overrides]
            from_standby = partial(self.standby.start, config.overrides, env, self.run.log)
            # In float16 an overflow is routine, and the gradient scaler skips that update.
            finite = precision != "fp16"
            supervise(command, env, self.run, GrpoProgress(config.steps), seconds, monitor, finite, from_standby)

    @contextmanager
    def _checked_nodes(self) -> Iterator[Mapping[str, str]]:
        """Gives the driver's environment, once all nodes have joined and passed their checks."""
        if self.config.nodes == 1:
            yield self.env
            return
        if self.cluster is None and self.env.get("RAY_AUTH_MODE", "").lower() != "token":
            warn("RAY_AUTH_MODE is not token. Without it, whoever reaches this cluster can run code on it.")
        joined = nullcontext((dict(self.env), {"address": self.settings.ray_kwargs.ray_init.address}))
        with self.cluster.lead(self.env) if self.cluster else joined as (env, ray):
            checks = NodeChecks(
                profile=self.config.profile,
                nodes=self.config.nodes,
                devices=self.settings.trainer.n_gpus_per_node,
                wait_seconds=self.config.supervisor.join_seconds,
                ray=ray,
                env=env,
                variables=self.config.variables,
                logs=self.run.path / "nodes",
            )
            checks.run(self._what_nodes_must_share(), numbered=self.cluster is not None)
            yield env

    def _what_nodes_must_share(self) -> FactsRequest:
        options, reward_model = RecipeOptions.of(self.settings), self.settings.reward.reward_model.model_path
        rewards = [each.path for each in options.rewards.values()]
        if (task := self.settings.reward.custom_reward_function.path) and not task.startswith("pkg://"):
            rewards.append(Path(task))
        users_files = filter(None, [*rewards, *options.tool_files, options.documents, options.replay])
        return FactsRequest(
            run=self.run.path,
            models=[Path(each) for each in (self.record.model_path, reward_model) if each],
            files=[*self.config.train_files, *self.config.val_files, *users_files],
            variables=self.config.profile.interface_variables,
        )
