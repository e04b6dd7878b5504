"""Where a launch starts in a folder that may already hold a run."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.migrations import migrate_overrides
from htsr_npu._base.progress import warn
from htsr_npu._base.staging import replace_text
from htsr_npu.config.overrides import text
from htsr_npu.config.trainer_settings import MANAGER_KEY, VERL_KEEP_KEYS
from htsr_npu.runs.checkpoints import Checkpoints, optimiser_settings
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.runs.metrics import parse_entry, read_metrics
from htsr_npu.stack.patching import Site, survey

# A checkpoint makes sense only with these as they were.
FIXED = (
    *(f"actor_rollout_ref.model.{key}" for key in ("lora_rank", "lora_alpha", "target_modules", "exclude_modules")),
    *("actor_rollout_ref.actor.strategy", "algorithm.adv_estimator", "critic.enable"),
    *("data.seed", "data.shuffle", "data.train_max_samples"),
)
# The launcher sets these anew for each launch or attempt.
NOT_THE_USERS_CHOICE = (
    *("ray_kwargs.", "hydra.", "trainer.resume_", "trainer.val_before_train", MANAGER_KEY, *VERL_KEEP_KEYS),
    *("actor_rollout_ref.actor.checkpoint.load_contents", "critic.checkpoint.load_contents"),
    *("global_profiler.", "actor_rollout_ref.actor.profiler.", "actor_rollout_ref.rollout.profiler."),
)
ANOTHER_FOLDER = "Set another RUN_DIR. To build on this run, `htsr-npu merge` it and give that as MODEL_PATH."


@dataclass(frozen=True)
class ResumePoint:
    """Where a launch starts: after `step`, with `overrides`. `damaged` says what is wrong with newer checkpoints."""

    step: int
    overrides: Sequence[str] = ()
    finished: bool = False
    damaged: Mapping[int, str] = field(default_factory=dict)


@contextmanager
def locked(run: RunFolder) -> Iterator[None]:
    """Keep other launches out of the folder. The lock ends with this process, however that ends."""
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise HtsrError(
            f"{run.path} is in use: another launch is running in it. Wait for it, or set another RUN_DIR.\n"
            f"To make it save and stop: touch {run.stop_request}"
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_used(run: RunFolder) -> bool:
    """Whether there is anything to go on from. A launch that failed before its first step leaves nothing."""
    return bool(run.saved_steps()) or any(step for step, _ in read_metrics(run.metrics))


def checkpoints_of(config: DictConfig) -> Checkpoints:
    return Checkpoints(Path(str(config.trainer.default_local_dir)).absolute())


def require_same_run(run: RunFolder, record: RunRecord, config: DictConfig) -> None:
    """Raise unless this launch has the model, the data and the fixed settings of the run in the folder."""
    if config.trainer.resume_mode == "disable" or config.trainer.val_only or not run.has_record:
        raise HtsrError(f"{run.path} already holds a run. Set another RUN_DIR.")
    before = run.record()
    differences = []
    if before.model_fingerprint:
        other_model = before.model_fingerprint != record.model_fingerprint
    else:
        other_model = before.model_path != record.model_path
    if other_model:
        was, now = (f"{each.model} ({(each.model_fingerprint or 'no fingerprint')[:14]})" for each in (before, record))
        differences.append(f"the model was {was}, and is {now}")
    if [file.sha256 for file in before.data] != [file.sha256 for file in record.data]:
        was, now = (
            ", ".join(f"{f.path} ({f.rows} rows, {f.sha256[:8]})" for f in ours.data if f not in other.data)
            for ours, other in ((before, record), (record, before))
        )
        differences.append(f"the data was {was or 'in another order'}, and is {now or 'not the same list'}")
    saved = run.config()
    for key in FIXED:
        value: Any = saved
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value != OmegaConf.select(config, key):
            differences.append(f"{key} was {value}, and is {OmegaConf.select(config, key)}")
    if differences:
        lines = [f"{run.path} already holds a run, and this launch is another:", *(f"  {d}" for d in differences)]
        raise HtsrError("\n".join([*lines, ANOTHER_FOLDER]))


def changed_settings(run: RunFolder, overrides: Sequence[str]) -> list[str]:
    """Each setting that differs from the last launch's, as a phrase."""
    earlier = (run.path / "overrides.txt").read_text(encoding="utf-8", errors="replace").splitlines()
    now = _by_key(overrides)
    before = migrate_overrides(_by_key(earlier), now)
    return [
        f"{key} was {before.get(key, 'not set')}, and is {now.get(key, 'not set')}"
        for key in before | now
        if before.get(key) != now.get(key) and not key.startswith(NOT_THE_USERS_CHOICE)
    ]


def _by_key(overrides: Sequence[str]) -> dict[str, str]:
    return dict(line.lstrip("+").partition("=")[::2] for line in overrides)


def plan_start(run: RunFolder, config: DictConfig, steps: int, weights_only: bool) -> ResumePoint:
    """Where a launch would start, without changing the folder. `weights_only` allows a fresh optimiser if needed."""
    checkpoints = checkpoints_of(config)
    logged = {step for step, _ in read_metrics(run.metrics)}
    step, damaged = (0, {}) if config.trainer.resume_mode == "disable" else _newest_whole(checkpoints, config)
    if step >= steps and (step in logged or not checkpoints.manifest(step)):
        return ResumePoint(step, finished=True, damaged=damaged)
    if steps in logged and config.trainer.save_freq <= 0:
        return ResumePoint(steps, finished=True, damaged=damaged)
    return ResumePoint(step, _resuming(checkpoints, step, config, weights_only) if step else [], damaged=damaged)


def find_start(run: RunFolder, config: DictConfig, steps: int, weights_only: bool) -> ResumePoint:
    """As `plan_start`, and take the folder back to that step."""
    checkpoints = checkpoints_of(config)
    checkpoints.clear_interrupted()
    start = plan_start(run, config, steps, weights_only)
    for step, damage in start.damaged.items():
        place = checkpoints.set_aside(step)
        warn(f"the checkpoint of step {step} is damaged, and is passed over: {damage}. It is now {place}")
    if not start.finished:
        _rewind(run, start.step)
        if config.trainer.resume_mode != "disable" or not checkpoints.begun():
            checkpoints.track(start.step)
    return start


def _newest_whole(checkpoints: Checkpoints, config: DictConfig) -> tuple[int, dict[int, str]]:
    """That checkpoint's step, or 0, and the damage of each newer one."""
    damaged: dict[int, str] = {}
    for step in reversed(checkpoints.saved()):
        if (damage := checkpoints.damage(step, config.actor_rollout_ref.actor.checkpoint.load_contents)) is None:
            return step, damaged
        damaged[step] = damage
    return 0, damaged


def _resuming(checkpoints: Checkpoints, step: int, config: DictConfig, weights_only: bool) -> list[str]:
    named = Path(config.trainer.resume_from_path or "").absolute()
    if named.parent == checkpoints.path and named != checkpoints.folder(step):
        raise HtsrError(
            f"trainer.resume_from_path is {named.name}, and a run goes on from its newest checkpoint, of step {step}.\n"
            "Set another RUN_DIR, or move the later checkpoints away."
        )
    if any(status.patch.id == "verl-metrics-append" and status.state != "applied" for status in survey(Site())):
        raise HtsrError("Without its patches, verl would erase this run's metrics. Run: htsr-npu apply-patches")
    overrides = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={text(checkpoints.folder(step))}"]
    overrides.append("trainer.val_before_train=False")
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    manifest = checkpoints.manifest(step)
    saved = manifest.optimiser if manifest else {}
    now = optimiser_settings(config)
    unfit = [f"{key} was {value}, and is {now.get(key)}" for key, value in saved.items() if now.get(key) != value]
    if checkpoints.ranks(step) not in (None, ranks):
        unfit.append(f"it was saved by {checkpoints.ranks(step)} rank(s), and this launch has {ranks}")
    if not unfit:
        return overrides
    if not weights_only:
        raise HtsrError(
            f"The optimiser of step {step} does not fit this launch: {'; '.join(unfit)}.\n"
            "Launch as before, or set RESUME=weights to go on from the weights with a fresh optimiser."
        )
    warn(f"going on with a fresh optimiser: {'; '.join(unfit)}.")
    return [
        *overrides,
        *(f"++{role}.checkpoint.load_contents=[model]" for role in ("actor_rollout_ref.actor", "critic")),
    ]


def _rewind(run: RunFolder, step: int) -> None:
    """The steps after `step` will be taken again. Their lines are kept aside, for a look at what went wrong."""
    if run.metrics.is_file():
        kept, dropped = list[str](), list[str]()
        for line in run.metrics.read_bytes().splitlines():
            entry = parse_entry(line)
            (kept if entry and step and entry[0] <= step else dropped).append(f"{line.decode(errors='replace')}\n")
        if dropped:
            with (run.path / "metrics.dropped.jsonl").open("a", encoding="utf-8") as file:
                file.writelines(dropped)
        replace_text(run.metrics, "".join(kept))
    for path in (*run.path.glob("validation/*.jsonl"), *run.answers.glob("*.json"), *run.path.glob("merged/*")):
        number = path.stem.removeprefix("global_step_")
        if number.isdecimal() and int(number) > step:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
