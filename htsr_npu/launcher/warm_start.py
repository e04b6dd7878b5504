"""A short supervised LoRA run on a dataset's worked answers, with verl's SFT trainer."""

from datetime import datetime
from pathlib import Path
from typing import Any

from htsr_npu.data.files import read_rows
from htsr_npu.devices import detect, profile_for, require_hardware
from htsr_npu.errors import HtsrError
from htsr_npu.launcher import preflight
from htsr_npu.launcher.environment import process_environment, run_variables, without_ray
from htsr_npu.launcher.grpo import describe_device
from htsr_npu.launcher.overrides import join, text, under
from htsr_npu.launcher.process import torchrun
from htsr_npu.launcher.progress import number, say
from htsr_npu.launcher.record import describe_file, installed_versions, open_run
from htsr_npu.launcher.supervise import supervise
from htsr_npu.models.hub import model_folder
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.task.card import Card
from htsr_npu.verl_config import compose_config

ANSWERS_PER_RANK = 4
SETTINGS = [
    "data.custom_cls.path=pkg://htsr_npu.verl_ext.worked_answers",
    "data.custom_cls.name=WorkedAnswers",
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


def warm_start(
    data: Path, run: RunFolder, model: str | None, steps: int, max_pixels: int, ranks: int | None, trailing: list[str]
) -> None:
    """Leave the adapter in `run`'s checkpoints. Uses every visible device unless `ranks` says otherwise."""
    hardware = detect()
    profile = profile_for(hardware)
    ranks = ranks or len(hardware.chips)
    require_hardware(profile, ranks)
    path = data.absolute() / "train.parquet"
    for index, row in enumerate(read_rows(path, ["extra_info"])):
        if not (row["extra_info"] or {}).get("answer"):
            raise HtsrError(f"{path}, row {index}: there is no worked answer in extra_info.answer to learn from.")
    train_file = describe_file(path)
    preflight.check_packages()
    variables = without_ray(run_variables(profile, run, 1, ranks, hardware.renumbered))
    env = without_ray(process_environment(profile, variables))
    model = model or profile.model
    folder = model_folder(model)

    overrides = join(
        SETTINGS,
        under("model", profile.model_settings),
        under("engine", profile.engine_settings),
        [
            f"model.path={text(folder)}",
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
    if train_file.rows < config.data.train_batch_size:
        raise HtsrError(
            f"{path} has {train_file.rows} questions, fewer than a batch of {config.data.train_batch_size}."
        )
    record = RunRecord(
        script="warm-start",
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        seed=config.trainer.seed,
        model=model,
        model_path=str(folder),
        dtype=profile.dtype,
        device=describe_device(profile, hardware, 1, ranks),
        versions=installed_versions(),
        data=[train_file],
        environment=variables,
    )
    open_run(run, record, config, overrides, Card.read(data))

    def report(step: int, values: dict[str, Any]) -> None:
        if step == 1 or step == steps or step % 5 == 0:
            say(f"step {step}/{steps}  loss {number(values['train/loss'])}")

    say(f"Warming up {model} on {hardware}: {steps} steps. The log is {run.log}")
    supervise([*torchrun(ranks), "-m", "verl.trainer.sft_trainer", *overrides], env, run, report)
