"""From a launch script's settings to a supervised `verl.trainer.main_ppo`."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.process import outliving_the_terminal
from htsr_npu._base.progress import copied_to, inform
from htsr_npu.config.compose import compose_config
from htsr_npu.config.options import RecipeOptions
from htsr_npu.config.overrides import absolute_paths, file_list, join, require_counts, text, under
from htsr_npu.config.supervisor import SupervisorSettings
from htsr_npu.config.switches import BOUND_RENDEZVOUS
from htsr_npu.data.files import MAKE_DATA
from htsr_npu.data.shards import files_named
from htsr_npu.doctor import CheckContext, Finding, run_checks
from htsr_npu.doctor.checks.literals import references
from htsr_npu.models.files import model_fingerprint
from htsr_npu.models.hub import local_folder, model_folder
from htsr_npu.runs.folder import Device, RunFolder, RunRecord
from htsr_npu.stack.devices import Hardware, Profile, require_hardware
from htsr_npu.stack.devices.detect import probe
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.stack.required_packages import installed_versions
from htsr_npu.training import preflight, resume
from htsr_npu.training.cluster.ray_cluster import Cluster
from htsr_npu.training.environment import run_variables
from htsr_npu.training.job import Job
from htsr_npu.training.record import describe_file, processor

# Stands in for DATA_DIR in a dry run.
NO_DATA = Path("/DATA_DIR")
MEGATRON = "model_engine=megatron"


@dataclass(frozen=True)
class Launch:
    """`settings` are the script's arrays, and `trailing` the user's own overrides, which win."""

    script: str
    profile: Profile
    settings: list[str]
    trailing: list[str]
    model: str
    data: Path | None
    run: RunFolder
    nodes: int
    ranks: int

    def overrides(self, variables: dict[str, str]) -> list[str]:
        data = self.data or NO_DATA
        # Workers that Ray starts on other nodes inherit nothing from this process.
        forwarded = {name: text(value) for name, value in variables.items()}
        if self.nodes == 1:
            forwarded["DIST_INIT_METHOD"] = text(os.environ.get("DIST_INIT_METHOD") or f"{BOUND_RENDEZVOUS}://")
        ours = join(
            under("actor_rollout_ref.model", self.profile.model_settings),
            under("actor_rollout_ref.actor.fsdp_config", self.profile.engine_settings),
            under("actor_rollout_ref.ref.fsdp_config", self.profile.engine_settings),
            self.profile.overrides,
            [
                f"actor_rollout_ref.rollout.dtype={self.profile.dtype}",
                f"actor_rollout_ref.model.path={text(self.model)}",
                f"data.train_files={text(data / 'train.parquet')}",
                f"data.val_files={text(data / 'val.parquet')}",
                f"trainer.nnodes={self.nodes}",
                f"trainer.n_gpus_per_node={self.ranks}",
                f"trainer.experiment_name={text(self.run.path.name)}",
                f"trainer.default_local_dir={text(self.run.checkpoints)}",
                f"trainer.validation_data_dir={text(self.run.path / 'validation')}",
                f"hydra.run.dir={text(self.run.path)}",
                "hydra.output_subdir=null",
                "hydra/job_logging=stdout",
                # On one node, never join a cluster that someone else has started on it.
                f"++ray_kwargs.ray_init.address={'local' if self.nodes == 1 else 'auto'}",
            ],
            ["++ray_kwargs.ray_init.include_dashboard=False"] if self.nodes == 1 else [],
            under("ray_kwargs.ray_init.runtime_env.env_vars", forwarded),
            self.settings,
        )
        if MEGATRON in (*ours, *self.trailing):
            # Its config has no such keys.
            ours = [each for each in ours if not re.match(r"[^=]*\.(fsdp_config\.|fsdp\.|strategy=)", each)]
        return join(ours, self.trailing)

    @property
    def has_data(self) -> bool:
        return self.data is not None or any(each.lstrip("+").startswith("data.train_files=") for each in self.trailing)

    def examine(self, waived: Sequence[str] = (), environment_only: bool = False) -> list[Finding]:
        renumbered = probe(self.profile.kind, os.environ).renumbered
        overrides = self.overrides(run_variables(self.profile, self.run, self.nodes, self.ranks, renumbered))
        waived = [*waived, *preflight.waived_ids()]
        return run_checks(
            CheckContext(self.profile, overrides, self.has_data, nodes=self.nodes), waived, environment_only
        )


def dry_run(launch: Launch) -> None:
    variables = run_variables(launch.profile, launch.run, launch.nodes, launch.ranks)
    print(*launch.overrides(variables), sep="\n")
    for script in launch.profile.source:
        inform(f"source {script}")
    for name in launch.profile.unset:
        inform(f"unset {name}")
    for name, value in variables.items():
        inform(f"{name}={shlex.quote(value)}")


def train(launch: Launch, quiet: bool = False, seconds: float = math.inf) -> None:
    profile, run = launch.profile, launch.run
    controls = SupervisorSettings() if quiet else SupervisorSettings.of(os.environ, launch.nodes)
    hardware = require_hardware(profile, launch.ranks if controls.node else 1)
    if controls.node and controls.node.rank:
        return _follow(launch, controls, hardware)
    if not launch.has_data:
        raise UsageError(f"DATA_DIR is not set. Set it to a folder with train.parquet and val.parquet.\n{MAKE_DATA}")
    if run.has_record:
        # Before doctor, which would only find a live run's memory and devices taken.
        with resume.locked(run):
            pass
    try:
        job = _prepare(launch, controls, hardware, quiet)
    except HtsrError:
        if cluster := _cluster(launch, controls, {}):
            # Or the other nodes would wait in vain.
            with resume.locked(run), cluster.announced():
                raise
        raise
    with resume.locked(run), outliving_the_terminal(), copied_to(run.progress):
        job.run_to_the_end(quiet, seconds)
    return None


def _follow(launch: Launch, controls: SupervisorSettings, hardware: Hardware) -> None:
    """Node 0 checks this node's software and files against its own."""
    variables = run_variables(launch.profile, launch.run, launch.nodes, launch.ranks, hardware.renumbered)
    config = compose_config("ppo_trainer", launch.overrides({}))
    cluster = _cluster(launch, controls, config.ray_kwargs.ray_init)
    assert cluster
    env = process_environment(launch.profile, variables, for_vllm=config.actor_rollout_ref.rollout.name == "vllm")
    with outliving_the_terminal():
        cluster.follow(env)


def _cluster(launch: Launch, controls: SupervisorSettings, settings: Mapping[str, Any]) -> Cluster | None:
    if controls.node is None:
        return None
    return Cluster(controls.node, launch.profile, launch.run, launch.ranks, settings, controls.join_seconds)


def _prepare(launch: Launch, controls: SupervisorSettings, hardware: Hardware, quiet: bool) -> Job:
    profile, run = launch.profile, launch.run
    findings = launch.examine()
    preflight.act_on(findings, quiet)

    # Trailing overrides may change the model, the data or the ranks, so read them from the composed config.
    config = compose_config("ppo_trainer", launch.overrides({}))
    ranks, model = config.trainer.n_gpus_per_node, config.actor_rollout_ref.model.path
    nodes = max(launch.nodes, config.trainer.nnodes)
    variables = run_variables(profile, run, nodes, ranks, hardware.renumbered)
    env = process_environment(profile, variables)
    if (folder := local_folder(model)) is None:
        folder = model_folder(model)
        # Some checks need the model's own config and tokenizer.
        preflight.act_on([finding for finding in launch.examine() if finding not in findings], quiet)
    files = {key: files_named(config.data[key]) for key in ("train_files", "val_files")}
    train_files, val_files = (list(map(describe_file, paths)) for paths in files.values())
    rows = sum(file.rows for file in train_files)

    steps, epochs = _duration(config, rows)
    settled = [f"actor_rollout_ref.model.path={text(folder)}", f"trainer.total_epochs={epochs}"]
    settled += [f"data.{key}={file_list(paths)}" for key, paths in files.items()]
    if reward_model := config.reward.reward_model.model_path:
        settled.append(f"reward.reward_model.model_path={text(model_folder(reward_model))}")
    loggers = [config.trainer.logger] if isinstance(config.trainer.logger, str) else config.trainer.logger
    if "file" not in loggers:
        # Progress, supervision and resuming all read it.
        settled.append(f"trainer.logger=[{','.join(map(text, [*loggers, 'file']))}]")
    overrides = join(launch.overrides(variables), settled, absolute_paths(RecipeOptions.of(config)))
    if any(r"\${" in override for override in overrides):
        # A path that was made absolute has brought in the names of the folders above.
        preflight.act_on(preflight.unless_waived(references(compose_config("ppo_trainer", overrides))))
    record = RunRecord(
        script=launch.script,
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        seed=config.data.seed,
        model=model,
        model_path=str(folder),
        model_fingerprint=model_fingerprint(folder),
        dtype=config.actor_rollout_ref.rollout.dtype,
        device=describe_device(profile, hardware, config.trainer.nnodes, ranks),
        versions=installed_versions(),
        data=train_files + val_files,
        environment=variables,
        steps=steps,
    )
    # vLLM reads its environment as it is imported, and Ray gives each of its servers another.
    forks = profile.fork_workers and nodes == 1 and config.actor_rollout_ref.rollout.name != "vllm"
    return Job(
        run=run,
        record=record,
        profile=profile,
        program="htsr_npu.verl_ext.cpu.forked_main" if forks else "verl.trainer.main_ppo",
        overrides=overrides,
        env=env,
        steps=steps,
        nodes=nodes,
        controls=controls,
        cluster=_cluster(launch, controls, config.ray_kwargs.ray_init),
        title=f"Training {model} on {hardware}{f' on each of {nodes} nodes' * (nodes > 1)}: {rows} questions",
    )


def describe_device(profile: Profile, hardware: Hardware, nodes: int, ranks: int) -> Device:
    name = hardware.chips[0].name
    return Device(
        profile=profile.name,
        kind=profile.kind,
        name=name,
        backend=profile.backend,
        nodes=nodes,
        ranks_per_node=ranks,
        processor=processor(),
    )


def _duration(config: DictConfig, rows: int) -> tuple[int, int]:
    """Steps and epochs. verl stops at whichever ends first, and saves at the end only if that is the steps."""
    require_counts(config, "data.train_batch_size")
    if not config.trainer.total_training_steps:
        require_counts(config, "trainer.total_epochs")
    if (config.data.train_max_samples or 0) > 0:
        rows = min(rows, config.data.train_max_samples)
    per_epoch = max(1, rows // config.data.train_batch_size)
    steps = config.trainer.total_training_steps or per_epoch * config.trainer.total_epochs
    if config.data.filter_overlong_prompts and config.trainer.total_training_steps:
        # An epoch may be as short as one step.
        return steps, steps
    return steps, -(-steps // per_epoch)
