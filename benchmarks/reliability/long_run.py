"""Do memory and step time stay flat over 200 steps, and how long does the report of 10,000 take?

python -m benchmarks.reliability.long_run --out runs/long
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.reliability.drill import SCRIPT
from htsr_npu.runs.folder import RunFolder
from htsr_npu.runs.metrics import STEP_SECONDS, MetricsReader, read_metrics

STEPS, REPORT_STEPS = 200, 10_000
# The first steps fill caches.
EARLY, LATE = range(21, 61), range(161, 201)
SETTINGS = [
    "data.max_response_length=3",
    "data.val_max_samples=4",
    "actor_rollout_ref.rollout.n=4",
    "trainer.max_actor_ckpt_to_keep=2",
]
MEMORY_GROWTH, TIME_GROWTH, REPORT_SECONDS = 0.03, 0.1, 10


def train(run: RunFolder, env: dict[str, str]) -> dict[int, float]:
    """Train, and give the memory of all of the run's processes at every fifth step, as GiB of proportional set size."""
    memory, reader = {}, MetricsReader(run.metrics)
    command = [*SCRIPT, *SETTINGS, f"trainer.total_training_steps={STEPS + 1}"]
    deadline = time.monotonic() + 3600
    with psutil.Popen(command, env=env | {"RUN_DIR": str(run.path)}, stdout=sys.stderr) as launcher:
        while launcher.poll() is None:
            if time.monotonic() > deadline:
                launcher.terminate()
            for step, _ in reader.new_entries():
                with suppress(psutil.Error):
                    if step % 5 == 0:
                        tree = [launcher, *launcher.children(recursive=True)]
                        memory[step] = sum(each.memory_full_info().pss for each in tree) / 2**30
            time.sleep(0.2)
    if launcher.returncode:
        sys.exit(launcher.returncode)
    return memory


def time_report(run: RunFolder, long: RunFolder) -> float:
    """Time the report of a long run, which is made by repeating this run's metrics."""
    shutil.copytree(run.path, long.path, ignore=shutil.ignore_patterns("checkpoints"))
    lines = [data for step, data in read_metrics(run.metrics) if step]
    with long.metrics.open("w") as file:
        for step in range(REPORT_STEPS):
            print(json.dumps({"step": step + 1, "data": lines[step % len(lines)]}), file=file)
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "htsr_npu", "report", long.path], check=True, timeout=300)
    return time.monotonic() - start


def main() -> None:
    from htsr_npu.data.toy_task import write_verdict_task
    from htsr_npu.models.tiny import build_tiny_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out.absolute()
    # No plot comes twice, so that whatever keeps them would grow.
    data = write_verdict_task(out / "data", plots=2 * STEPS + 2)
    build_tiny_model(out / "model")
    run = RunFolder(out / "run")
    memory = train(run, os.environ | {"DATA_DIR": str(data), "MODEL_PATH": str(out / "model")})
    seconds = {step: values[STEP_SECONDS] for step, values in read_metrics(run.metrics) if step}

    met = []
    for name, values, allowed in (("GiB", memory, MEMORY_GROWTH), ("s a step", seconds, TIME_GROWTH)):
        early, late = (median(values[step] for step in steps if step in values) for steps in (EARLY, LATE))
        print(f"{early:.3f} {name} early and {late:.3f} late: {late / early - 1:+.1%}, of {allowed:.0%} allowed")
        met.append(late <= (1 + allowed) * early)
    taken = time_report(run, RunFolder(out / "repeated"))
    print(f"The report of {REPORT_STEPS} steps takes {taken:.1f} s, of {REPORT_SECONDS} allowed")
    sys.exit(not all([*met, taken < REPORT_SECONDS]))


if __name__ == "__main__":
    main()
