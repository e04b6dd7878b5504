"""Time a reference pass and an update with verl's engine and with ours, on one device of this machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.processes import LOOPBACK, TIMEOUT_SECONDS
from htsr_npu._base.process import torchrun
from htsr_npu.stack.devices import detect, profile_for
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.training.environment import PLUGIN

BOTH, OURS = ("verl", "htsr-npu"), ("htsr-npu",)
# Plots, answers to each, a prompt's tokens and an answer's; then the engines to time.
CASES: dict[str, dict[str, tuple[tuple[int, int, int, int], tuple[str, ...]]]] = {
    "8b": {"a long prompt": ((1, 8, 1000, 256), BOTH)},
    "small": {
        "4 answers": ((2, 4, 400, 64), OURS),
        "40 answers": ((2, 40, 400, 64), OURS),
        "ten times the plots": ((20, 4, 400, 64), OURS),
        "a short prompt and long answers": ((1, 8, 16, 1024), BOTH),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("widths", choices=list(CASES), help="8b for Qwen3-VL-8B's; small for how the cost grows")
    parser.add_argument("--layers", type=int, default=4, help="the real model has 36")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    hardware = detect()
    profile = profile_for(hardware)
    env = process_environment(profile, profile.variables(os.environ, 1, hardware.renumbered))
    env["VERL_USE_EXTERNAL_MODULES"] = PLUGIN
    results: dict[str, Any] = {"device": str(hardware), "dtype": profile.dtype, **vars(arguments)}
    with tempfile.TemporaryDirectory() as folder:
        for name, (sizes, engines) in CASES[arguments.widths].items():
            # A process each, so that none inherits another's peak memory.
            for engine in engines:
                job = vars(arguments) | {"sizes": sizes, "engine": engine, "dtype": profile.dtype, "folder": folder}
                command = [*LOOPBACK, *torchrun(1), "-m", "benchmarks.speed.pass_timer", json.dumps(job)]
                subprocess.run(command, env=env, stdout=sys.stderr, check=True, timeout=TIMEOUT_SECONDS)
                results.setdefault(name, {})[engine] = json.loads(Path(folder, "result.json").read_text())
            if engines == BOTH:
                verl, ours = (results[name][engine]["median"] for engine in BOTH)
                results[name]["speed_up"] = round(verl / ours, 2)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
