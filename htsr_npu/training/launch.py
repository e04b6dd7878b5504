"""From a request to a finished run: resolve it, check it, fetch its model, and run it on this node."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Finding
from htsr_npu._base.process import outliving_the_terminal
from htsr_npu._base.progress import copied_to
from htsr_npu.config.resolved import ResolvedConfig, Unresolved
from htsr_npu.models.hub import model_folder
from htsr_npu.stack.devices import require_hardware
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.training import resume
from htsr_npu.training.cluster.ray_cluster import cluster_of
from htsr_npu.training.job import TrainingJob
from htsr_npu.training.record import record_of
from htsr_npu.training.request import LaunchRequest
from htsr_npu.training.resolve import NotFetched, missing_data, resolve
from htsr_npu.training.standby import Standby

if TYPE_CHECKING:
    from htsr_npu.doctor.trial import Trial


def preview_launch(request: LaunchRequest) -> ResolvedConfig:
    """The config that `run_launch` would start from, resuming included. It changes nothing, and needs nothing."""
    config, unresolved = resolve(request), []
    try:
        require_hardware(request.profile, 1, request.environ)
    except HtsrError as error:
        unresolved.append(Unresolved("the variables that depend on the devices", error))
    if not request.environ.get("RUN_DIR"):
        unresolved.append(Unresolved("the run's folder", HtsrError("RUN_DIR is not set, so it is named by the time.")))
    try:
        if not config.unresolved and resume.is_used(request.run):
            settings = config.final_settings
            resume.require_same_run(request.run, record_of(config), settings)
            start = resume.plan_start(request.run, settings, config.steps, config.supervisor.weights_only)
            config = config.extended(start.overrides)
    except HtsrError as error:
        unresolved.append(Unresolved("the checkpoint to resume from", error))
    return replace(config, unresolved=(*config.unresolved, *unresolved))


def run_launch(request: LaunchRequest, seconds: float = math.inf) -> ResolvedConfig:
    """Train to the last step, or resume. Gives the config of the last attempt, and fails after `seconds`."""
    config, run = resolve(request), request.run
    node = config.supervisor.node
    require_hardware(request.profile, request.ranks if node else 1, request.environ)
    if node and node.rank:
        _follow_node_0(config, request.environ)
        return config
    if not request.has_data:
        raise missing_data()
    if run.has_record:
        # Before doctor, which would only find a live run's memory and devices taken.
        with resume.locked(run):
            pass
    with closing(Standby()) as standby:
        try:
            job = prepare_job(request, config, standby)
        except HtsrError:
            if cluster := cluster_of(config):
                # Or the other nodes would wait in vain.
                with resume.locked(run), cluster.announced():
                    raise
            raise
        with resume.locked(run), outliving_the_terminal(), copied_to(run.progress):
            return job.run_to_the_end(seconds)


def prepare_job(request: LaunchRequest, config: ResolvedConfig, standby: Standby | None = None) -> TrainingJob:
    """Check the config, and fetch the models that it lacks. Doctor goes first, so that no download is in vain.

    Once the quick checks have passed, `standby` gets the trainer's process ready.
    """
    # It imports doctor, which a dry run has no time for.
    from htsr_npu.training.preflight import Preflight, act_on

    said: list[Finding] = []

    def environment_of(config: ResolvedConfig) -> dict[str, str]:
        return process_environment(config.profile, config.variables, environ=request.environ)

    def checked(config: ResolvedConfig) -> "Trial":
        checks = Preflight(request, config)
        quick = checks.quick_findings()
        act_on([each for each in quick if each not in said])
        # On several nodes, the trainer's environment is known only once they have joined.
        if standby and config.nodes == 1:
            standby.prepare(config.program, environment_of(config))
        trial, tried = checks.trial(quick, calls_rewards=True)
        act_on(tried)
        said.extend(quick)
        return trial

    trial = checked(config)
    if absent := [each.error.model for each in config.unresolved if isinstance(each.error, NotFetched)]:
        for model in absent:
            model_folder(model)
        # Some checks need the model's own config and tokenizer.
        trial = checked(config := resolve(request))
    if trial.questions and config.final_settings.data.filter_overlong_prompts:
        config = _with_questions(config, trial.questions)
    env = environment_of(config) | trial.variables
    return TrainingJob(config, record_of(config), env, cluster_of(config), standby or Standby())


def _with_questions(config: ResolvedConfig, questions: int) -> ResolvedConfig:
    """Recount the steps from the rows that the length filter leaves, as verl does."""
    settings = config.final_settings
    epoch = questions // settings.data.train_batch_size
    steps = settings.trainer.total_training_steps or epoch * settings.trainer.total_epochs
    return replace(config, questions=questions, steps=steps)


def _follow_node_0(config: ResolvedConfig, environ: Mapping[str, str]) -> None:
    """Join node 0's cluster. Node 0 checks this node's software and files, so only verl's config is needed here."""
    if config.settings is None:
        raise config.unresolved[0].error
    cluster = cluster_of(config)
    assert cluster
    uses_vllm = config.settings.actor_rollout_ref.rollout.name == "vllm"
    env = process_environment(config.profile, config.variables, for_vllm=uses_vllm, environ=environ)
    with outliving_the_terminal():
        cluster.follow(env)
