"""A short supervised LoRA run on a dataset's worked answers, with verl's SFT trainer."""

import shlex
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.process import Stopped, torchrun
from htsr_npu._base.progress import inform
from htsr_npu._base.staging import file_name, require_room, staged_folder, workspace
from htsr_npu.config.compose import compose_config
from htsr_npu.config.overrides import file_list, join, require_counts, text, under
from htsr_npu.data.files import read_rows
from htsr_npu.data.shards import files_named, require_joinable
from htsr_npu.doctor.checks.data import generation, worked_answer
from htsr_npu.doctor.checks.literals import references
from htsr_npu.doctor.checks.lora import adapter
from htsr_npu.models.files import model_fingerprint, require_sound, size_as
from htsr_npu.models.hub import local_folder, model_folder
from htsr_npu.models.merge_run import merge_run
from htsr_npu.runs.folder import DataFile, RunFolder, RunRecord
from htsr_npu.stack.devices import detect, profile_for, require_hardware
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.stack.required_packages import check_packages, installed_versions
from htsr_npu.task.card import Card
from htsr_npu.training import preflight
from htsr_npu.training.environment import run_variables, without_ray
from htsr_npu.training.grpo import describe_device
from htsr_npu.training.record import describe_file, open_run
from htsr_npu.training.supervisor.step_lines import number
from htsr_npu.training.supervisor.supervise import supervise

ANSWERS_PER_RANK = 4
SETTINGS = [
    "data.custom_cls.path=pkg://htsr_npu.verl_ext.task.sft_dataset",
    "data.custom_cls.name=SftDataset",
    "++data.htsr='${oc.select:htsr,null}'",
    "++data.max_prompt_length=4096",
    "++data.filter_overlong_prompts=False",
    "++data.mm_processor_kwargs.min_pixels=4096",
    "data.use_dynamic_bsz=False",
    f"data.micro_batch_size_per_gpu={ANSWERS_PER_RANK}",
    "data.num_workers=0",
    "model.lora_rank=16",
    "model.lora_alpha=32",
    "model.exclude_modules='.*(visual|vision_model|connector).*'",
    "engine.strategy=fsdp2",
    "optim.lr_scheduler_type=cosine",
    "optim.lr_warmup_steps_ratio=0.05",
    "checkpoint.save_contents=[model]",
    "++checkpoint.save_lora_only=True",
    "trainer.logger=[console,file,tensorboard]",
    "trainer.resume_mode=disable",
    "hydra.output_subdir=null",
    "hydra/job_logging=stdout",
]


def warm_model(
    data: Path, out: Path, model: str | None, steps: int, max_pixels: int, ranks: int | None, trailing: list[str]
) -> None:
    """Train, and merge into the model folder `out`. A failure leaves the run, with its log and its checkpoint."""
    with staged_folder(out) as folder:
        if model and (base := local_folder(model)):
            require_sound(base)
            require_room(folder, size_as(base, profile_for(detect()).dtype))
        with workspace(out, f"{file_name(out.resolve().name)}-run") as space:
            run = RunFolder(space.path)
            try:
                warm_start(data, run, model, steps, max_pixels, ranks, trailing)
            except HtsrError as error:
                if run.saved_steps() or (run.log.exists() and not isinstance(error, Stopped)):
                    space.keep()
                raise
            space.keep()
        try:
            # The user's own overrides have just run this code.
            merge_run(run.path, folder, remote_code=bool(run.config()["model"]["trust_remote_code"]))
            shutil.copytree(run.path, folder / "warm_start", ignore=shutil.ignore_patterns(run.checkpoints.name))
        except BaseException:
            again = shlex.join(["htsr-npu", "merge", str(run.path), "--out", str(out)])
            inform(f"The training is kept. To finish, run: {again}")
            raise
    shutil.rmtree(run.path, ignore_errors=True)


def warm_start(
    data: Path, run: RunFolder, model: str | None, steps: int, max_pixels: int, ranks: int | None, trailing: list[str]
) -> None:
    """Leave the adapter in `run`'s checkpoints. Uses every visible device unless `ranks` says otherwise."""
    hardware = detect()
    profile = profile_for(hardware)
    ranks = ranks or len(hardware.chips)
    require_hardware(profile, ranks)
    path = data.absolute() / "train.parquet"
    check_packages()
    variables = without_ray(run_variables(profile, run, 1, ranks, hardware.renumbered))
    env = without_ray(process_environment(profile, variables))
    model = model or profile.model

    overrides = join(
        SETTINGS,
        under("model", profile.model_settings),
        under("engine", profile.engine_settings),
        [
            f"model.path={text(model)}",
            f"data.train_files={text(path)}",
            f"data.train_batch_size={ANSWERS_PER_RANK * ranks}",
            f"++data.mm_processor_kwargs.max_pixels={max_pixels}",
            f"optim.lr={profile.warm_start_rate}",
            f"trainer.device={profile.kind}",
            f"trainer.total_training_steps={steps}",
            # The steps end the run, whatever the size of the data.
            "trainer.total_epochs=${trainer.total_training_steps}",
            f"trainer.default_local_dir={text(run.checkpoints)}",
            f"hydra.run.dir={text(run.path)}",
        ],
        trailing,
    )
    config = compose_config("sft_trainer_engine", overrides)
    # Trailing overrides may change the model, the data or the steps, so read them from the composed config.
    model, steps, paths = (
        str(config.model.path),
        config.trainer.total_training_steps,
        files_named(config.data.train_files),
    )
    train_files = _worked_answers(paths)
    _require_a_checkpoint(config, run, sum(file.rows for file in train_files))
    folder = model_folder(model)
    overrides = join(overrides, [f"model.path={text(folder)}", f"data.train_files={file_list(paths)}"])
    config = compose_config("sft_trainer_engine", overrides)
    findings = [*references(config), *generation(folder), *adapter(config.model, "model", folder)]
    preflight.act_on(preflight.unless_waived(findings))
    record = RunRecord(
        script="warm-start",
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        seed=config.trainer.seed,
        model=model,
        model_path=str(folder),
        model_fingerprint=model_fingerprint(folder),
        dtype=profile.dtype,
        device=describe_device(profile, hardware, 1, ranks),
        versions=installed_versions(),
        data=train_files,
        environment=variables,
    )
    open_run(run, record, config, overrides, Card.read(data))

    def report(step: int, values: dict[str, Any]) -> None:
        if step == 1 or step == steps or step % 5 == 0:
            inform(f"step {step}/{steps}  loss {number(values['train/loss'])}")

    inform(f"Warming up {model} on {hardware}: {steps} steps. The log is {run.log}")
    supervise([*torchrun(ranks), "-m", "verl.trainer.sft_trainer", *overrides], env, run, report)


def _worked_answers(paths: list[Path]) -> list[DataFile]:
    for path in paths:
        for index, row in enumerate(read_rows(path, ["extra_info"])):
            if not worked_answer(row):
                raise HtsrError(f"{path}, row {index}: there is no worked answer in extra_info.answer to learn from.")
    require_joinable(paths)
    return list(map(describe_file, paths))


def _require_a_checkpoint(config: DictConfig, run: RunFolder, rows: int) -> None:
    """verl saves at the last step, and exits 0 without a word if the data ends before it."""
    require_counts(config, "data.train_batch_size", "trainer.total_training_steps", "trainer.total_epochs")
    if isinstance(most := config.data.train_max_samples, int) and most > 0:
        rows = min(rows, most)
    if rows < (batch := config.data.train_batch_size):
        raise HtsrError(f"{config.data.train_files} has {rows} questions, fewer than a batch of {batch}.")
    if rows // batch * config.trainer.total_epochs < config.trainer.total_training_steps:
        raise UsageError("trainer.total_epochs ends the run before its last step, with nothing saved. Use --steps.")
    saves_weights = isinstance(contents := config.checkpoint.save_contents, ListConfig) and "model" in contents
    if config.trainer.default_local_dir != str(run.checkpoints) or not saves_weights:
        raise UsageError("There would be nothing to merge. Leave trainer.default_local_dir and save_contents alone.")
