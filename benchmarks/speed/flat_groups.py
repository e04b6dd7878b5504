"""How many groups with spread does a minute of training yield, with `htsr.replace_flat_groups` and without?

    python -m benchmarks.speed.flat_groups --quick-start runs/quickstart

It trains the quick start's warm-started model on its data. Each run starts with no vision features in any cache.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.processes import peak_gib
from htsr_npu.config.switches import TOWER_CACHE
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import RunFolder


def yield_of(quick_start: Path, recipe: str, rounds: int, steps: int, overrides: list[str]) -> dict[str, object]:
    """Train so many steps, and count the groups with spread that were trained on. Start-up is not counted."""
    overrides = [*overrides, f"htsr.replace_flat_groups={rounds}", f"trainer.total_training_steps={steps}"]
    overrides += ["trainer.val_before_train=False", "trainer.test_freq=-1", "trainer.save_freq=-1"]
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder(Path(folder, "run"))
        paths = {"DATA_DIR": quick_start / "data", "MODEL_PATH": quick_start / "warm", "RUN_DIR": run.path}
        peak_gib([sys.executable, "-m", "htsr_npu", "launch", "grpo_cpu", *overrides], RECIPE=recipe, **paths)
        questions = run.config()["data"]["train_batch_size"]
        logged = [data for _, data in metrics.read_metrics(run.metrics)]
    seconds = sum(step[metrics.STEP_SECONDS] for step in logged)
    with_spread = sum(round(questions * step[metrics.SPREAD]) for step in logged)
    return {
        "groups_with_spread_a_minute": round(60 * with_spread / seconds, 2),
        "groups_with_spread": with_spread,
        "groups_sampled": sum(round(questions + step.get(metrics.GROUPS_REPLACED, 0)) for step in logged),
        "seconds": round(seconds),
        "share_of_time_sampling": round(fmean(step["timing_s/gen"] for step in logged) * steps / seconds, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick-start", type=Path, required=True, help="the folder with its `data` and `warm`")
    parser.add_argument("--recipe", default="localise", help="the quick start's is the default")
    parser.add_argument("--rounds", type=int, default=2, help="the option's value")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("overrides", nargs="*", help="more Hydra overrides, for both runs")
    arguments = parser.parse_args()
    os.environ.pop(TOWER_CACHE, None)
    folder = arguments.quick_start.absolute()
    results = {
        name: yield_of(folder, arguments.recipe, rounds, arguments.steps, arguments.overrides)
        for name, rounds in (("without", 0), ("with", arguments.rounds))
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
