"""Checks that take a second, for mistakes that verl reports after minutes or not at all."""

import json
from importlib.util import find_spec
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from htsr_npu.data.files import fingerprint, read_rows
from htsr_npu.errors import HtsrError, UsageError
from htsr_npu.rewards import check_ground_truth
from htsr_npu.runs.folder import DataFile, RunFolder

OUR_REWARD = "pkg://htsr_npu.rewards"
NEEDED_MODULES = ("torch", "ray", "transformers", "peft", "transfer_queue", "qwen_vl_utils", "orjson")


def check_packages(*others: str) -> None:
    if missing := [name for name in (*NEEDED_MODULES, *others) if find_spec(name) is None]:
        raise HtsrError(
            f"This environment lacks {', '.join(missing)}. docs/install.md has the command for each device."
        )


def check_run_folder(run: RunFolder) -> None:
    """A launch that failed before its first step may be repeated in the same folder."""
    if run.saved_steps() or (run.metrics.is_file() and run.metrics.stat().st_size):
        raise HtsrError(f"{run.path} already holds a run, whose metrics a second one would erase. Set another RUN_DIR.")


def check_data(path: Path, *, scored_by_us: bool) -> DataFile:
    rows = 0
    for index, row in enumerate(read_rows(path, ["data_source", "prompt", "reward_model"])):
        rows += 1
        try:
            if scored_by_us:
                check_ground_truth(row["data_source"], (row["reward_model"] or {}).get("ground_truth", ""))
        except HtsrError as error:
            raise HtsrError(f"{path}, row {index}: {error}.\ndocs/reward.md describes the ground truth.") from None
    return DataFile(path=str(path), rows=rows, sha256=fingerprint(path))


def check_settings(config: DictConfig, train_rows: int) -> None:
    batch, rollout = config.data.train_batch_size, config.actor_rollout_ref.rollout
    if OmegaConf.select(config, "custom_reward_function.path"):
        raise UsageError("verl ignores custom_reward_function.path. Use reward.custom_reward_function.path.")
    if config.data.train_max_samples > 0:
        train_rows = min(train_rows, config.data.train_max_samples)
    if train_rows < batch:
        raise HtsrError(
            f"The training data has {train_rows} questions, fewer than one batch of {batch}. "
            "Make more, or lower data.train_batch_size."
        )
    if config.trainer.n_gpus_per_node * config.trainer.nnodes % rollout.tensor_model_parallel_size:
        raise UsageError(
            f"actor_rollout_ref.rollout.tensor_model_parallel_size={rollout.tensor_model_parallel_size} "
            f"does not divide the {config.trainer.n_gpus_per_node * config.trainer.nnodes} devices."
        )


def check_model(folder: Path, rollout: str) -> None:
    if rollout == "vllm" and json.loads((folder / "config.json").read_bytes()).get("model_type") == "idefics3":
        raise HtsrError("verl cannot pass SmolVLM's prompts to vLLM. Use grpo_cpu, or a Qwen3-VL model.")
