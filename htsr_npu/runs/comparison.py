"""Compare a run with a baseline: its numbers at each step, their drift, and its speed and memory."""

from dataclasses import dataclass
from statistics import fmean, median

from scipy.special import bdtr

from htsr_npu.runs.baseline import NUMBERS, Baseline
from htsr_npu.runs.metrics import PEAK_MEMORY, THROUGHPUT

# An on-policy loss is a sum of advantages that cancel, which leaves only rounding.
ROUNDING = 1e-5
# Drift is a lean to one side that chance would give this rarely, and of this share of the tolerance.
DRIFT_CHANCE, DRIFT_SHARE = 0.01, 0.25


@dataclass(frozen=True)
class Check:
    """The verdict on one metric. `passed` is None for what was not judged."""

    name: str
    passed: bool | None
    detail: str


@dataclass(frozen=True)
class Tolerances:
    """How far a run may be from its baseline, each as a share of the baseline's value."""

    numbers: float
    speed: float
    memory: float


def compare(baseline: Baseline, run: Baseline, tolerances: Tolerances, numbers_only: bool = False) -> list[Check]:
    """Check that the run has the baseline's steps, and then each metric that the baseline has."""
    missing = [step for step in baseline.steps if step not in run.steps]
    shared = [step for step in baseline.steps if step in run.steps]
    detail = f"the run lacks {len(missing)}, from step {missing[0]}" if missing else f"all {len(shared)} are there"
    checks = [Check("steps", not missing, detail)]
    unjudged = _other_hardware(baseline, run)
    for name in (*NUMBERS, *(() if numbers_only else (THROUGHPUT, PEAK_MEMORY))):
        expected = {step: value for step in shared if (value := baseline.steps[step].get(name)) is not None}
        found = {step: value for step in expected if (value := run.steps[step].get(name)) is not None}
        if lacking := [step for step in expected if step not in found]:
            checks.append(Check(name, False, f"missing or not finite at step {lacking[0]}"))
        elif expected and name in NUMBERS:
            checks.append(_numbers(name, expected, found, tolerances.numbers))
        elif expected:
            checks.append(_cost(name, list(expected.values()), list(found.values()), tolerances, unjudged))
    return checks


def _numbers(name: str, expected: dict[int, float], found: dict[int, float], tolerance: float) -> Check:
    # A value that passes through zero is judged on the scale of its run.
    scale, floor = median(map(abs, expected.values())), 1e-15 if name.endswith("/lr") else ROUNDING
    shares = {
        step: (found[step] - value) / (tolerance * max(abs(value), scale) + floor) for step, value in expected.items()
    }
    if outside := [step for step, share in shares.items() if abs(share) > 1]:
        first = outside[0]
        where = f"{len(outside)} of {len(shares)} steps differ, from step {first}"
        return Check(name, False, f"{where}: {found[first]:.6g}, and {expected[first]:.6g} in the baseline")
    above, below = sum(share > 0 for share in shares.values()), sum(share < 0 for share in shares.values())
    lean = fmean(shares.values())
    if abs(lean) > DRIFT_SHARE and 2 * bdtr(min(above, below), above + below, 0.5) < DRIFT_CHANCE:
        side = f"{'above' if above > below else 'below'} the baseline at {max(above, below)} of {len(shares)} steps"
        return Check(name, False, f"drifts: {side}, by {abs(lean):.0%} of the tolerance on average")
    return Check(name, True, f"at most {max(map(abs, shares.values())):.0%} of the tolerance")


def _cost(name: str, expected: list[float], found: list[float], tolerances: Tolerances, unjudged: str | None) -> Check:
    if name == THROUGHPUT:
        # The first step warms caches up.
        before, now = median(expected[1:] or expected), median(found[1:] or found)
        passed, unit = now >= (1 - tolerances.speed) * before, "tokens/s a device"
    else:
        before, now = max(expected), max(found)
        passed, unit = now <= (1 + tolerances.memory) * before, "GiB"
    detail = f"{now:.4g} {unit}, and {before:.4g} in the baseline"
    return Check(name, None, f"{detail}; not judged: {unjudged}") if unjudged else Check(name, passed, detail)


def _other_hardware(baseline: Baseline, run: Baseline) -> str | None:
    if baseline.device is None or run.device is None:
        return "a log does not name its hardware"
    return None if baseline.device == run.device else "the hardware differs"
