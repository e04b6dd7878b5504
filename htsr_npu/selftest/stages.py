"""Run the self-test's stages in turn, and judge each by what it measured."""

import os
import platform
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.process import Stopped, torchrun
from htsr_npu._base.progress import inform, reporting_to
from htsr_npu.config.overrides import text
from htsr_npu.config.switches import GROUP_ENGINE, group_engine_is_on
from htsr_npu.datasets.toy_task import write_verdict_task
from htsr_npu.models.shape import ModelShape
from htsr_npu.runs import metrics
from htsr_npu.runs.events import EventKind
from htsr_npu.runs.folder import RunFolder
from htsr_npu.selftest.serving import serve_and_ask
from htsr_npu.selftest.summary import SelftestSummary, redact
from htsr_npu.selftest.timed_step import StepSizes, describe, time_step
from htsr_npu.stack.devices import detect, profile_for, require_hardware
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.stack.patching import Site, survey
from htsr_npu.stack.required_packages import installed_versions
from htsr_npu.training.environment import run_variables
from htsr_npu.training.launch import run_launch
from htsr_npu.training.memory_plan import LAYOUTS, overrides_of
from htsr_npu.training.preflight import findings_for
from htsr_npu.training.request import LaunchRequest
from htsr_npu.training.resolve import resolve
from htsr_npu.training.scripts import read_script
from htsr_npu.training.supervisor.supervise import supervise

DEVICE_STAGES = ("arithmetic", "collective", "forward-backward")
FROZEN_WEIGHTS, SAMPLER_WEIGHTS = "frozen-weights", "sampler-weights"
TRAINING_STAGES = (
    *("generation", "group-engine", FROZEN_WEIGHTS, SAMPLER_WEIGHTS),
    *("weight-sync", "grpo", "save", "resume"),
)
STAGE_OF_FAILURE = {
    EventKind.WEIGHTS_DAMAGED.value: FROZEN_WEIGHTS,
    EventKind.SAMPLER_STALE.value: SAMPLER_WEIGHTS,
    EventKind.SAMPLER_DRIFT.value: SAMPLER_WEIGHTS,
}
# The user's, for real runs.
SUPERVISOR_VARIABLES = ("MAX_RESTARTS", "STALL_SECONDS", "RESUME", "JOIN_SECONDS")
SERVE, TIMED_STEP = "serve", "timed-step"
STEPS, RESUME_FROM = 4, 2
PROCESS_SECONDS = 1200
# How far the policy has moved from the first one, and how far it is from the sampler's.
MOVED, SAMPLER_GAP = "actor/kl_loss", "rollout_corr/k3_kl"
SMALLEST_MOVE, LARGEST_GAP_SHARE = 0.01, 0.1
LARGEST_FIRST_GAP = 0.01


def run_selftest(ranks: int | None = None, device: str | None = None, timed: bool = True) -> SelftestSummary:
    """Try each stage on `ranks` devices of the kind `device`: by default on two, if there are, of this machine's."""
    environ = {name: value for name, value in os.environ.items() if name not in SUPERVISOR_VARIABLES}
    environ |= {"HTSR_DEVICE": device} if device else {}
    hardware = detect(environ)
    profile = profile_for(hardware)
    ranks = ranks or min(2, len(hardware.chips))
    require_hardware(profile, ranks, environ)
    site = Site()
    summary = SelftestSummary(
        {
            "device": {"profile": profile.name, "hardware": str(hardware), "ranks": ranks, "cpu": platform.machine()},
            "versions": installed_versions(),
            "patches": {status.patch.id: status.state for status in survey(site) if status.target},
        }
    )
    with tempfile.TemporaryDirectory(prefix="htsr-selftest-") as name:
        folder = Path(name)
        script = read_script(profile.script, [], environ | {"RECIPE": ""})
        launch = replace(script, model=str(folder / "model"), data=None, run=RunFolder(folder), nodes=1, ranks=ranks)
        settings = _sizes(ranks)
        server = profile.server
        if server == "vllm" and site.find("vllm") is None:
            server = "transformers"
            summary.add("vllm", None, "vLLM is not installed, so the stages below sample with transformers")
            settings += ["actor_rollout_ref.rollout.name=transformers", "actor_rollout_ref.rollout.dtype=float32"]
        launch = replace(launch, trailing=settings)
        findings = [
            finding for finding in findings_for(launch, resolve(launch), environment_only=True) if finding.level != "ok"
        ]
        summary.about["findings"] = [{key: redact(value) for key, value in asdict(each).items()} for each in findings]

        if absent := [name for name in ("torch", "transformers") if site.find(name) is None]:
            _not_run(summary, f"{absent[0]} is not installed")
        elif not _device_stages(summary, launch, hardware.renumbered):
            _not_run(summary, "an earlier stage failed")
        elif absent := [name for name in ("verl", "ray") if site.find(name) is None]:
            _not_run(summary, f"{absent[0]} is not installed")
        else:
            _training_stages(summary, replace(launch, data=write_verdict_task(folder / "data", plots=8 * ranks)))
            _not_run(summary, "an earlier stage failed")
        _serve(summary, launch.run, server, site)
        if timed:
            _timed_step(summary, launch)
    return summary


def _sizes(ranks: int) -> list[str]:
    return [
        f"data.train_batch_size={4 * ranks}",
        "data.max_response_length=3",
        "data.dataloader_num_workers=0",
        "actor_rollout_ref.actor.optim.lr=2e-3",
        "actor_rollout_ref.rollout.agent.num_workers=1",
        "actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=64",
        f"trainer.total_training_steps={STEPS}",
        f"trainer.save_freq={RESUME_FROM}",
        "trainer.val_before_train=False",
        "trainer.test_freq=-1",
    ]


def _not_run(summary: SelftestSummary, reason: str) -> None:
    done = {stage.name for stage in summary.stages}
    for name in (*DEVICE_STAGES, *TRAINING_STAGES):
        if name not in done:
            summary.add(name, None, reason)


def _device_stages(summary: SelftestSummary, launch: LaunchRequest, renumbered: bool) -> bool:
    """Run the stages that try the devices and make the tiny model. Return whether they all ran."""
    profile, run = launch.profile, launch.run
    probe = ["-m", "htsr_npu.selftest.probe", profile.kind, profile.backend, profile.dtype, str(run.path)]
    remaining = list(DEVICE_STAGES)

    def record(_: int, stage: dict[str, Any]) -> None:
        summary.add(remaining.pop(0), stage["passed"], stage["detail"])

    try:
        env = process_environment(profile, run_variables(profile, run, 1, launch.ranks, renumbered))
        supervise([*torchrun(launch.ranks), *probe], env, run, record, PROCESS_SECONDS)
    except Stopped:
        raise
    except HtsrError as error:
        summary.add(remaining[0] if remaining else TRAINING_STAGES[0], False, _cause(error))
        return False
    return True


def _training_stages(summary: SelftestSummary, launch: LaunchRequest) -> None:
    first = RunFolder(launch.run.path / "first")
    # A tiny model needs no shards, offloading or sleeping vLLM, and a large one may. The resumed run has none.
    frugal = [] if launch.profile.ranks_share_device else overrides_of(LAYOUTS[-1])
    steps, failure, kind = _train(replace(launch, run=first, trailing=[*launch.trailing, *frugal]))
    if kind in STAGE_OF_FAILURE:
        summary.add(STAGE_OF_FAILURE[kind], False, failure)
        return
    if not steps:
        summary.add("generation", False, failure)
        return
    # verl writes null for a value that is not finite, and nan fails every comparison.
    gap = steps[1].get(SAMPLER_GAP, float("nan"))
    detail = f"{steps[1]['response_length/mean']:.1f} tokens an answer, at a KL of {gap:.1e} from the trainer"
    summary.add("generation", gap < LARGEST_FIRST_GAP, detail)
    summary.add("group-engine", *_group_engine(steps[1]))
    if failure:
        summary.add("grpo", False, failure)
        return

    intact = steps[1].get(metrics.WEIGHTS_INTACT, 0)
    summary.add(FROZEN_WEIGHTS, intact > 0, f"{intact:.0f} tensors were unchanged after the first offload and sync")
    summary.add(SAMPLER_WEIGHTS, *_sampler_weights(list(steps.values())))
    moved, gap = steps[STEPS][MOVED], steps[STEPS][SAMPLER_GAP]
    detail = f"the policy has moved by a KL of {moved:.2g}, and the sampler is {gap:.2g} from it"
    summary.add("weight-sync", gap < LARGEST_GAP_SHARE * moved if moved > SMALLEST_MOVE else None, detail)
    norms = [step[metrics.GRADIENT_NORM] for step in steps.values()]
    spread = max(step[metrics.SPREAD] for step in steps.values())
    detail = (
        f"gradient norms {', '.join(f'{norm:.2g}' for norm in norms)}; rewards differ in up to {spread:.0%} of groups"
    )
    summary.add("grpo", all(norm >= 0 for norm in norms) and spread > 0 and moved > SMALLEST_MOVE, detail)
    summary.add("save", first.saved_steps() == [RESUME_FROM, STEPS], f"saved steps {first.saved_steps()}")
    if RESUME_FROM not in first.saved_steps():
        return

    checkpoint = text(first.checkpoints / f"global_step_{RESUME_FROM}")
    resume = [*launch.trailing, "trainer.resume_mode=resume_path", f"trainer.resume_from_path={checkpoint}"]
    resumed, failure, _ = _train(replace(launch, run=RunFolder(launch.run.path / "resumed"), trailing=resume))
    if failure or list(resumed) != list(range(RESUME_FROM + 1, STEPS + 1)):
        summary.add("resume", False, failure or f"went on with steps {list(resumed)}")
        return
    # Without its weights the policy would be the first one again, at a KL of 0.
    before, after = steps[RESUME_FROM + 1][MOVED], resumed[RESUME_FROM + 1][MOVED]
    detail = f"step {RESUME_FROM + 1} has a KL of {after:.3g} after resuming, and had {before:.3g}"
    summary.add("resume", before / 3 < after < before * 3, detail)


def _group_engine(step: dict[str, float]) -> tuple[bool | None, str]:
    if not group_engine_is_on():
        return None, f"{GROUP_ENGINE} turns it off"
    if metrics.CHECK_LOG_PROBS not in step:
        return False, "its start-up check ended in an error, which a training run's log names"
    scores, gradient = step[metrics.CHECK_LOG_PROBS], step[metrics.CHECK_GRADIENT]
    detail = (
        f"a shared prompt differs from verl's way by {scores:.1e} in log-probability and {gradient:.1e} in gradient"
    )
    fused = ", with the device's fused attention" if step.get(metrics.FUSED) else ""
    return step[metrics.SHARED] == 1, detail + fused


def _sampler_weights(steps: list[dict[str, float]]) -> tuple[bool | None, str]:
    held = min(step.get(metrics.SAMPLER_HOLDS, 0) for step in steps)
    if not held:
        return None, "none of the sampler's weights can be compared with the trainer's"
    changed = max(step[metrics.SAMPLER_CHANGED] for step in steps)
    return changed > 0, f"it holds the {held:.0%} of the matrices that can be compared; a sync changed {changed:.0%}"


def _serve(summary: SelftestSummary, run: RunFolder, server: str, site: Site) -> None:
    trained = RunFolder(run.path / "first")
    model, what = (trained.path, "the merged run") if trained.saved_steps() else (run.path / "model", "the model")
    if absent := [name for name in ("torch", "transformers", "fastapi", "uvicorn") if site.find(name) is None]:
        summary.add(SERVE, None, f"{absent[0]} is not installed")
    elif not model.is_dir():
        summary.add(SERVE, None, "an earlier stage failed")
    else:
        try:
            serve_and_ask(model, server, run.path / "server.log")
            summary.add(SERVE, True, f"{server} served {what}, which answered about an image")
        except Stopped:
            raise
        except HtsrError as error:
            summary.add(SERVE, False, _cause(error))


def _timed_step(summary: SelftestSummary, launch: LaunchRequest) -> None:
    def train(timed: LaunchRequest) -> dict[int, dict[str, float]]:
        steps, failure, _ = _train(timed)
        if failure:
            raise HtsrError(failure)
        return steps

    profile = launch.profile
    if summary.count("failed") or not RunFolder(launch.run.path / "first").saved_steps():
        summary.add(TIMED_STEP, None, "it needs the stages above to have trained and passed")
    elif (shape := ModelShape.of(profile.model, None)) is None:
        summary.add(TIMED_STEP, None, f"the sizes of {profile.model} are not known")
    else:
        try:
            sizes = StepSizes(questions=4 if profile.device_kind.is_accelerator else 1)
            figures = summary.about["timed_step"] = time_step(launch, shape, sizes, train)
            summary.add(TIMED_STEP, True, describe(figures))
        except Stopped:
            raise
        except HtsrError as error:
            summary.add(TIMED_STEP, False, _cause(error))


def _train(launch: LaunchRequest) -> tuple[dict[int, dict[str, float]], str, str]:
    """Each step's metrics and, if the run failed, the cause and the kind of the event that recorded it."""
    failure = kind = ""
    inform(f"{'':<8} starting verl, which takes a minute or two")
    try:
        with reporting_to(None):
            run_launch(launch, PROCESS_SECONDS)
    except Stopped:
        raise
    except HtsrError as error:
        failure, kind = _cause(error), getattr(error, "kind", None) or ""
    entries = metrics.read_metrics(launch.run.metrics)
    steps = {
        step: {name: float("nan") if value is None else value for name, value in data.items()} for step, data in entries
    }
    return steps, failure, kind


def _cause(error: HtsrError) -> str:
    """An error's message without its pointer to the log, which is removed with the temporary folder."""
    return str(error).partition("\nThe full log")[0]
