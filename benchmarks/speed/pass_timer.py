"""Time one engine on one batch size. `passes` starts this under torchrun, once for each measurement."""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from transformers import Qwen3VLForConditionalGeneration
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name, get_torch_device
from verl.utils.distributed import initialize_global_process_group
from verl.workers.config import ActorConfig, FSDPEngineConfig, FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead
from verl.workers.utils.losses import ppo_loss

from benchmarks.speed.shapes import GRID, PATCH_VALUES, PICTURE_TOKENS, model_config
from htsr_npu.config.defaults import LORA_RANK
from htsr_npu.models.tiny import build_tiny_model
from htsr_npu.verl_ext.group_engine.engine import GroupEngine

# As in the launch scripts. It is our engine's token budget too.
MICRO_BATCH = 4


def make_engine(job: dict[str, Any]) -> Any:
    """Build the engine that the job names, around a model with random weights."""
    folder = Path(job["folder"], "model")
    if not folder.exists():
        # For its tokenizer and processor.
        build_tiny_model(folder)
        with torch.device(get_device_id()):
            config = model_config(job["widths"], job["layers"])
            Qwen3VLForConditionalGeneration._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    model_settings = HFModelConfig(
        path=str(folder),
        lora_rank=LORA_RANK,
        target_modules="all-linear",
        exclude_modules=".*visual.*",
        use_remove_padding=False,
        override_config={"attn_implementation": "sdpa"},
    )
    settings = FSDPEngineConfig(
        strategy="fsdp2", use_torch_compile=False, mixed_precision={"param_dtype": job["dtype"]}
    )
    engine_class = FSDPEngineWithLMHead if job["engine"] == "verl" else GroupEngine
    engine = engine_class(model_settings, settings, FSDPOptimizerConfig(total_training_steps=9), CheckpointConfig())
    engine.initialize()
    if not getattr(engine, "shares", True):
        sys.exit("The group engine took verl's path.")
    return engine


def make_batch(config: Any, plots: int, answers: int, prompt_tokens: int, answer_tokens: int) -> TensorDict:
    """Make a batch of random tokens and pixels. A prompt too short for a plot is text alone."""
    rows, shown = [], []
    for _ in range(plots):
        prompt, pictures = torch.randint(256, (prompt_tokens,)), {}
        if prompt_tokens > PICTURE_TOKENS:
            prompt[1 : 1 + PICTURE_TOKENS] = config.image_token_id
            pixels = torch.randn(GRID[1] * GRID[2], PATCH_VALUES)
            pictures = {"pixel_values": pixels, "image_grid_thw": torch.tensor([GRID])}
        for answer in torch.randint(256, (answers, answer_tokens)):
            ids, ones = torch.cat([prompt, answer]), torch.ones(answer_tokens)
            row = {"prompts": prompt, "responses": answer, "input_ids": ids, "response_mask": ones, "loss_mask": ones}
            row |= {"old_log_probs": -10 * ones, "ref_log_prob": -10 * ones, "advantages": torch.randn(()) * ones}
            rows.append(row | {"position_ids": torch.arange(len(ids)).repeat(4, 1)})
            shown.append(pictures)
    columns = {name: tu.nested_tensor_from_tensor_list([row[name] for row in rows]) for name in rows[0]}
    batch = TensorDict(columns, len(rows))
    tu.assign_non_tensor_stack(batch, "multi_modal_inputs", shown)
    tu.assign_non_tensor(batch, temperature=1.0, use_remove_padding=False, global_batch_size=len(rows))
    tu.assign_non_tensor(batch, use_dynamic_bsz=False, micro_batch_size_per_gpu=MICRO_BATCH)
    return batch


def step(engine: Any, sizes: list[int]) -> float:
    """Run a reference pass and an update on a new batch, and give their seconds."""
    batch = make_batch(engine.model_config.hf_config, *sizes)
    actor = ActorConfig(strategy="fsdp2", rollout_n=1, ppo_micro_batch_size_per_gpu=1, use_kl_loss=True)
    started = time.perf_counter()
    with engine.eval_mode(), engine.disable_adapter():
        engine.infer_batch(batch)
    with engine.train_mode():
        engine.train_batch(batch, partial(ppo_loss, actor))
    get_torch_device().synchronize()
    return time.perf_counter() - started


def reset_peak_memory() -> None:
    get_torch_device().reset_peak_memory_stats()
    Path("/proc/self/clear_refs").write_text("5")


def peak_bytes() -> int:
    if get_device_name() != "cpu":
        return get_torch_device().max_memory_allocated()
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main(job: dict[str, Any]) -> None:
    initialize_global_process_group()
    engine = make_engine(job)
    plots, answers, prompt_tokens, answer_tokens = job["sizes"]
    # A CPU has no kernels to tune, and at the 8B model's widths a whole step to warm up would take minutes.
    step(engine, [1, MICRO_BATCH, 8, 8] if get_device_name() == "cpu" else job["sizes"])
    reset_peak_memory()
    at_rest = peak_bytes()
    seconds = [round(step(engine, job["sizes"]), 3) for _ in range(job["repeats"])]
    result = {
        "median": statistics.median(seconds),
        "seconds": seconds,
        "distinct_tokens": plots * (prompt_tokens + answers * answer_tokens),
        "gib_above_rest": round((peak_bytes() - at_rest) / 2**30, 2),
    }
    Path(job["folder"], "result.json").write_text(json.dumps(result))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
