"""Time the standard step through our launcher, then with TRL, on the same plots and machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import step_task as task
from htsr_npu.models.hub import model_folder
from htsr_npu.runs.metrics import SPREAD, STEP_SECONDS, read_metrics
from htsr_npu.series.plot import draw
from htsr_npu.series.simulator import simulate
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.catalogue import load_machine

HERE = Path(__file__).resolve().parent
LOOPBACK = [sys.executable, str(HERE.parent / "tests" / "loopback.py")]
TARGET = 1.5
TIMEOUT_SECONDS = 2 * 3600


def write_data(folder: Path, steps: int) -> None:
    """New plots for every step, so that nothing is saved by remembering an earlier one."""
    machine, rng = load_machine("pump"), np.random.default_rng(0)
    rows = [
        {
            "data_source": "benchmark",
            "prompt": [{"role": "user", "content": f"<image>{task.QUESTION}"}],
            "images": [{"bytes": draw(simulate(machine, "", "seal_leak", rng).series, PlotSettings())}],
            "reward_model": {"ground_truth": ""},
        }
        for _ in range(steps * task.PLOTS)
    ]
    for split in ("train", "val"):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet")


def time_ours(folder: Path, model: Path, dtype: str) -> dict[str, Any]:
    overrides = [
        f"data.train_batch_size={task.PLOTS}",
        f"data.max_response_length={task.ANSWER_TOKENS}",
        f"actor_rollout_ref.rollout.n={task.ANSWERS}",
        "actor_rollout_ref.rollout.ignore_eos=True",
        f"actor_rollout_ref.rollout.dtype={dtype}",
        f"actor_rollout_ref.actor.fsdp_config.model_dtype={dtype}",
        f"actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype={dtype}",
        f"actor_rollout_ref.actor.kl_loss_coef={task.KL_COEFFICIENT}",
        f"actor_rollout_ref.actor.optim.lr={task.LEARNING_RATE}",
        f"actor_rollout_ref.model.lora_rank={task.LORA_RANK}",
        f"actor_rollout_ref.model.lora_alpha={task.LORA_ALPHA}",
        f"reward.custom_reward_function.path='{HERE / 'step_task.py'}'",
        "trainer.val_before_train=False",
        "trainer.test_freq=-1",
        "trainer.save_freq=-1",
    ]
    env = os.environ | {"DATA_DIR": str(folder), "MODEL_PATH": str(model), "RUN_DIR": str(folder / "run")}
    command = [*LOOPBACK, sys.executable, "-m", "htsr_npu", "launch", "grpo_cpu", *overrides]
    subprocess.run(command, env=env, check=True, timeout=TIMEOUT_SECONDS)
    steps = [data for _, data in read_metrics(folder / "run" / "metrics.jsonl")]
    if any(step[SPREAD] < 1 for step in steps):
        sys.exit("A group had no spread, so this was not the standard step.")
    phases = {name: round(value, 1) for name, value in steps[-1].items() if name.startswith("timing_s/")}
    return {
        "seconds": [step[STEP_SECONDS] for step in steps],
        "tokens": steps[-1]["perf/total_num_tokens"],
        "last_step": phases,
    }


def time_trl(folder: Path, model: Path, dtype: str, steps: int, python: str) -> dict[str, Any]:
    result = folder / "trl.json"
    command = [*LOOPBACK, python, HERE / "trl_step.py", model, folder / "train.parquet", result, dtype, str(steps)]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run(command, env=env, stdout=sys.stderr, check=True, timeout=TIMEOUT_SECONDS)
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trl-python", required=True)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--steps", type=int, default=4, help="the first is not counted, unless it is the only one")
    arguments = parser.parse_args()
    model = model_folder(os.environ.get("MODEL_PATH", task.MODEL))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, arguments.steps)
        results = {
            "htsr-npu": time_ours(folder, model, arguments.dtype),
            "trl": time_trl(folder, model, arguments.dtype, arguments.steps, arguments.trl_python),
        }
    ours, trl = (statistics.median(each["seconds"][1:] or each["seconds"]) for each in results.values())
    print(json.dumps({"dtype": arguments.dtype, **results, "speed_up": round(trl / ours, 2)}, indent=2))
    expected = task.PLOTS * task.ANSWERS * (task.PROMPT_TOKENS + task.ANSWER_TOKENS)
    if any(each["tokens"] != expected for each in results.values()):
        sys.exit(f"The standard step has {expected} tokens, and one of these did not.")
    if trl / ours < TARGET:
        sys.exit(f"Below the target of {TARGET} times as fast.")


if __name__ == "__main__":
    main()
