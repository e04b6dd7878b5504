"""Does GRPO alone teach the example's task? Train on several seeds, and score pictures that nothing was chosen on.

    python -m benchmarks.learning.own_task --out runs/rings [--curve docs/rings.png]

The same command goes on after an interruption. It exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.processes import LOOPBACK, ROOT, TIMEOUT_SECONDS
from htsr_npu.models.hub import model_folder
from htsr_npu.runs.metrics import read_metrics, validation_rewards

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
EXAMPLE = ROOT / "examples" / "rings"
HTSR = [sys.executable, "-m", "htsr_npu"]
RUNS = {f"{dtype}-{seed}": (dtype, seed) for dtype, seeds in (("float32", "123"), ("bfloat16", "1")) for seed in seeds}
TEST_PICTURES = ["--pictures", "80", "--seed", "2"]
LEAST_GAIN, MOST_MINUTES, MOST_GAIN_WHEN_BLANK = 0.25, 15, 0.05


def call(*command: object, **variables: object) -> str:
    env = os.environ | {name: str(value) for name, value in variables.items()} | {"HF_HUB_OFFLINE": "1"}
    options = {"env": env, "cwd": ROOT, "stdout": subprocess.PIPE, "timeout": TIMEOUT_SECONDS}
    return subprocess.run([*LOOPBACK, *map(str, command)], check=True, text=True, **options).stdout


def train(out: Path, name: str) -> float:
    """The minutes from the launch to its end. Runs in one type share the tower's features, so the first is slowest."""
    (dtype, seed), minutes = RUNS[name], out / f"{name}.minutes"
    if not minutes.exists():
        if (out / name).exists():
            sys.exit(f"{out / name} was interrupted, so its time is unknown. Delete it.")
        variables = {"RECIPE": out / "task/recipe.sh", "RUN_DIR": out / name, "SEED": seed, "HTSR_DTYPE": dtype}
        start = time.monotonic()
        call(*HTSR, "launch", "grpo_cpu", HTSR_TOWER_CACHE=out / "towers", **variables)
        minutes.write_text(f"{(time.monotonic() - start) / 60:.1f}")
    return float(minutes.read_text())


def evaluate(out: Path) -> dict:
    if not (out / "test").exists():
        call(sys.executable, EXAMPLE / "draw.py", pictures := out / "test.parquet", *TEST_PICTURES)
        call(*HTSR, "convert", "easyr1", EXAMPLE / "config.yaml", f"data.val_files={pictures}", "--out", out / "test")
    asked = ["--data-dir", out / "test/data", "--split", "val", "--reward", EXAMPLE / "reward.py"]
    command = [*HTSR, "evaluate", "--models", BASE, *(out / name for name in RUNS), *asked]
    return json.loads(call(*command, "--results-dir", out / "results", "--json", HTSR_TOWER_CACHE=out / "towers"))


def draw_curve(out: Path, path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, (dtype, seed) in RUNS.items():
        rewards = validation_rewards(read_metrics(out / name / "metrics.jsonl"))
        line = "-" if dtype == "float32" else "--"
        axes.plot(list(rewards), list(rewards.values()), line, marker="o", markersize=4, label=f"{dtype}, seed {seed}")
    axes.axhline(0.5, color="grey", linestyle=":", label="guessing")
    axes.set(xlabel="GRPO step", ylabel="Accuracy on validation pictures", ylim=(0.4, 1.02), xticks=list(rewards))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc=(0.68, 0.2))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--curve", type=Path, help="where to draw the validation curves")
    parser.add_argument("--only", choices=RUNS, help="train this run, and score nothing")
    arguments = parser.parse_args()
    (out := arguments.out).mkdir(parents=True, exist_ok=True)
    model_folder(BASE)
    if not (out / "task").exists():
        call(*HTSR, "convert", "easyr1", EXAMPLE / "config.yaml", "--out", out / "task")
    minutes = {name: train(out, name) for name in RUNS if arguments.only in (None, name)}
    if arguments.only:
        return
    results = evaluate(out)
    draw_curve(out, arguments.curve or out / "curve.png")
    gains = {Path(each["model"]).name: each["reward"] for each in results["differences"] if each["minus"] == BASE}
    base, is_met = results["models"][BASE]["exact"]["overall"]["reward"]["value"], True
    print(f"The base scores {base:.2f}.")
    for name in RUNS:
        gain = gains[name]
        (blank,) = (
            each["overall"]["reward"]["value"] for each in results["models"][str(out / name)]["yardsticks"].values()
        )
        interval = f"{gain['value']:+.2f} [{gain['low']:+.2f}, {gain['high']:+.2f}]"
        print(f"{name}: {base + gain['value']:.2f}, a gain of {interval}, {blank:.2f} blank, {minutes[name]} min")
        is_met &= gain["value"] >= LEAST_GAIN and blank - base <= MOST_GAIN_WHEN_BLANK and minutes[name] <= MOST_MINUTES
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
