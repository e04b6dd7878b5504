"""The standard step with TRL's GRPOTrainer. Runs in TRL's environment, and writes what it measured as JSON."""

import argparse
import io
import json
import statistics
import time
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from datasets import Dataset
from peft import LoraConfig
from PIL import Image
from transformers import AutoProcessor, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.speed import step_task as task


class Stopwatch(TrainerCallback):
    """Records how many seconds each training step takes."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def reward(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    return [task.compute_score(completion[0]["content"]) for completion in completions]


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("model", "data", "out", "dtype", "steps"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    rows = [
        {"prompt": [{"role": "user", "content": task.QUESTION}], "image": Image.open(io.BytesIO(images[0]["bytes"]))}
        for images in pq.read_table(arguments.data)["images"].to_pylist()
    ]
    config = GRPOConfig(
        output_dir=str(Path(arguments.out).parent / "trl"),
        use_cpu=True,
        bf16=arguments.dtype == "bfloat16",
        model_init_kwargs={"dtype": arguments.dtype, "attn_implementation": "sdpa"},
        # As in our CPU profile. TRL's default would slow it down.
        gradient_checkpointing=False,
        num_generations=task.ANSWERS,
        per_device_train_batch_size=task.ANSWERS,
        gradient_accumulation_steps=task.PLOTS,
        max_completion_length=task.ANSWER_TOKENS,
        generation_kwargs={"min_new_tokens": task.ANSWER_TOKENS},
        beta=task.KL_COEFFICIENT,
        learning_rate=task.LEARNING_RATE,
        max_steps=int(arguments.steps),
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    lora = LoraConfig(r=task.LORA_RANK, lora_alpha=task.LORA_ALPHA, target_modules=r".*text_model.*_proj")
    processor = AutoProcessor.from_pretrained(arguments.model, do_image_splitting=False, size={"longest_edge": 512})
    config.generation_kwargs["suppress_tokens"] = [processor.image_token_id]
    stopwatch = Stopwatch()
    trainer = GRPOTrainer(
        arguments.model,
        reward,
        config,
        Dataset.from_list(rows),
        processing_class=processor,
        peft_config=lora,
        callbacks=[stopwatch],
    )
    generate, generation = trainer._generate, []

    def timed_generate(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        output = generate(*args, **kwargs)
        generation.append(time.perf_counter() - started)
        return output

    trainer._generate = timed_generate
    trainer.train()
    rest = [step - part for step, part in zip(stopwatch.seconds, generation, strict=True)]
    result = {
        "seconds": stopwatch.seconds,
        "phases": {"gen": statistics.median(generation[1:]), "ref_and_update": statistics.median(rest[1:])},
        "tokens": trainer.state.num_input_tokens_seen // len(stopwatch.seconds),
        "tokens_generated": trainer.state.log_history[0]["completions/mean_length"] * task.PLOTS * task.ANSWERS,
    }
    Path(arguments.out).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
