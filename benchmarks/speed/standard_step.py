"""Time the standard step with htsr-npu, stock verl and TRL in turn, on the same plots and machine."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.processes import ROOT, checkout_of, peak_gib
from benchmarks.speed import step_task as task
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.models.hub import model_folder
from htsr_npu.runs.metrics import SHARED, SPREAD, STEP_SECONDS, read_metrics
from htsr_npu.series.plot import draw_all
from htsr_npu.series.simulator import simulate
from htsr_npu.task.catalogue import load_machine

# Against TRL, in float32.
TARGET_SPEED_UP, TARGET_GIB = 7, 5
STACKS = ("htsr-npu", "verl", "trl")
PHASES = ("gen", "old_log_prob", "ref", "adv", "update_actor", "update_weights")
# verl cannot sample on a CPU, so it keeps our rollout, with its one prefill a group.
VERL_AT_ITS_BEST = [
    "actor_rollout_ref.rollout.agent.default_agent_loop=single_turn_agent",
    # This saves its old-log-probability pass.
    "algorithm.rollout_correction.bypass_mode=True",
    "actor_rollout_ref.actor.fsdp_config.reshard_after_forward=False",
]
# Huge pages, and a heap that is kept, as in our CPU profile.
MALLOC = {"hugetlb": 1, "arena_max": 1, "mmap_threshold": 32 << 20, "trim_threshold": 4 << 30}
PEERS_ENV = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in MALLOC.items())}


def write_data(folder: Path, steps: int) -> None:
    """Write the dataset, with new plots for every step, so that remembering an earlier one saves nothing."""
    machine, rng = load_machine("pump"), np.random.default_rng(0)
    rows = [
        {
            "data_source": "benchmark",
            "prompt": [{"role": "user", "content": f"<image>{task.QUESTION}"}],
            "images": [{"bytes": draw_all(simulate(machine, "", "seal_leak", rng).series, PlotSettings())[0]}],
            "reward_model": {"ground_truth": ""},
        }
        for _ in range(steps * task.PLOTS)
    ]
    for split in ("train", "val"):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet")


def time_launcher(folder: Path, model: Path, dtype: str, ours: bool, checkout: Path = ROOT) -> dict[str, Any]:
    """Time a first launch: with the group engine if `ours`, and otherwise with verl's own at its best settings."""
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
        f"reward.custom_reward_function.path='{task.__file__}'",
        "trainer.val_before_train=False",
        "trainer.test_freq=-1",
        "trainer.save_freq=-1",
    ]
    run = Path(tempfile.mkdtemp(dir=folder), "run")
    command = [sys.executable, "-m", "htsr_npu", "launch", "grpo_cpu", *overrides, *([] if ours else VERL_AT_ITS_BEST)]
    launched = time.time()
    variables = {"HTSR_DOCTOR_CACHE": run.parent, "PYTHONPATH": checkout, **({} if ours else PEERS_ENV)}
    peak = peak_gib(
        command, checkout, DATA_DIR=folder, MODEL_PATH=model, RUN_DIR=run, HTSR_GROUP_ENGINE=int(ours), **variables
    )
    steps = [data for _, data in read_metrics(run / "metrics.jsonl")]
    if any(step[SPREAD] < 1 or step.get(SHARED, 0) != ours for step in steps):
        sys.exit("A group had no spread, or the wrong engine ran, so this was not the standard step.")
    seconds = [step[STEP_SECONDS] for step in steps]
    return {
        "seconds": seconds,
        "phases": {name: statistics.median(step[f"timing_s/{name}"] for step in steps[1:]) for name in PHASES},
        "tokens": steps[-1]["perf/total_num_tokens"],
        "tokens_generated": steps[-1]["response_length/mean"] * task.PLOTS * task.ANSWERS,
        "peak_gib": peak,
        # All the time until the last step was logged that no step took.
        "start_up": (run / "metrics.jsonl").stat().st_mtime - launched - sum(seconds),
    }


def time_trl(folder: Path, model: Path, dtype: str, steps: int, python: str) -> dict[str, Any]:
    """Time the same step in TRL's environment."""
    path = folder / "trl.json"
    command = [python, "-m", "benchmarks.speed.trl_step", model, folder / "train.parquet", path, dtype, steps]
    launched = time.time()
    peak = peak_gib(command, HF_HUB_OFFLINE=1, HF_HUB_DISABLE_TELEMETRY=1, **PEERS_ENV)
    result = json.loads(path.read_text())
    return result | {"peak_gib": peak, "start_up": path.stat().st_mtime - launched - sum(result["seconds"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trl-python", help="a Python that has TRL; benchmarks/run.sh sets one up")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--stacks", nargs="+", choices=STACKS, default=STACKS)
    parser.add_argument("--earlier", metavar="REVISION", help="time this git revision of htsr-npu too")
    arguments = parser.parse_args()
    if "trl" in arguments.stacks and not arguments.trl_python:
        parser.error("Timing TRL needs --trl-python. Run `bash benchmarks/run.sh`, or leave trl out of --stacks.")
    model, steps = model_folder(os.environ.get("MODEL_PATH", task.MODEL)), arguments.steps + 1
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, steps)
        for stack in [*arguments.stacks, *filter(None, [arguments.earlier])]:
            if stack == arguments.earlier:
                result = time_launcher(folder, model, arguments.dtype, True, checkout_of(stack, folder / "earlier"))
            elif stack == "trl":
                result = time_trl(folder, model, arguments.dtype, steps, arguments.trl_python)
            else:
                result = time_launcher(folder, model, arguments.dtype, ours=stack == "htsr-npu")
            timed = result["seconds"][1:]
            results[stack] = {"median": statistics.median(timed), "range": [min(timed), max(timed)], **result}
    ours = results.get("htsr-npu")
    speed_ups = {name: each["median"] / ours["median"] for name, each in results.items() if ours and each is not ours}
    report = json.dumps({"dtype": arguments.dtype, **results, "speed_up": speed_ups})
    print(json.dumps(json.loads(report, parse_float=lambda number: round(float(number), 2)), indent=2))
    expected = task.PLOTS * task.ANSWERS * (task.PROMPT_TOKENS + task.ANSWER_TOKENS)
    if any(each["tokens"] != expected for each in results.values()):
        sys.exit(f"The standard step has {expected} tokens, and one of these did not.")
    if arguments.dtype == "float32" and ours:
        if speed_ups.get("trl", TARGET_SPEED_UP) < TARGET_SPEED_UP:
            sys.exit(f"Below the target of {TARGET_SPEED_UP} times as fast as TRL.")
        if ours["peak_gib"] > TARGET_GIB:
            sys.exit(f"Above the target of {TARGET_GIB} GiB.")


if __name__ == "__main__":
    main()
