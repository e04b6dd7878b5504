"""Time what must be quick: the reward, and the two checks that come before a run."""

import argparse
import json
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

from htsr_npu.rewards import compute_score

EVENT = {"start": 2750, "end": 3750, "cause": "seal_leak", "channels": ["pressure", "flow_rate"]}
CLAIM = {"verdict": "fault", "trends": {"pressure": "falling"}, "events": [EVENT], "urgency": "schedule"}
ANSWER = "The pressure falls, and the flow with it. " * 20 + f"<answer>{json.dumps(CLAIM)}</answer>"
TRUTH = json.dumps(CLAIM | {"level": "L4", "length": 5000})


def command(*arguments: str) -> Callable[[], object]:
    words = [sys.executable, "-m", "htsr_npu", *arguments]
    return partial(subprocess.run, words, capture_output=True, check=True, timeout=120)


# The job, how many calls to average, and its limit in seconds.
JOBS: dict[str, tuple[Callable[[], object], int, float]] = {
    "reward": (partial(compute_score, "htsr", ANSWER, TRUTH), 10_000, 0.001),
    "doctor": (command("doctor", "--script", "grpo_cpu"), 3, 5),
    "apply-patches --check": (command("apply-patches", "--check"), 3, 2),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    seconds = {name: timeit.timeit(job, number=calls) / calls for name, (job, calls, _) in JOBS.items()}
    print(json.dumps({name: float(f"{each:.2g}") for name, each in seconds.items()}, indent=2))
    if slow := [name for name, (_, _, limit) in JOBS.items() if seconds[name] > limit]:
        sys.exit(f"Over the limit: {', '.join(slow)}")


if __name__ == "__main__":
    main()
