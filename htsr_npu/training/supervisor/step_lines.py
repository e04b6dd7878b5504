"""Report a run's metrics as lines that a person can follow."""

from collections import deque
from statistics import fmean
from typing import Any

from htsr_npu._base.progress import Progress, report, warn
from htsr_npu.runs import metrics

MOST_CUT_OFF = 0.2
# verl's own guidance, for the mean difference of the two probabilities of a token.
LARGEST_SAMPLER_GAP = 0.01
STEPS_BETWEEN_WARNINGS = 100


def number(value: float | None, spec: str = ".3f") -> str:
    """Format a metric. verl writes null for a value that is not finite."""
    return "nan" if value is None else format(value, spec)


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


class GrpoProgress:
    """Reports each GRPO step as a line, and warns of answers that are cut off and of a sampler that drifts."""

    def __init__(self, total_steps: int) -> None:
        self.total_steps = total_steps
        self._seconds: deque[float] = deque(maxlen=40)
        self._warned_at: dict[str, int] = {}

    def __call__(self, step: int, data: dict[str, Any]) -> None:
        if metrics.REWARD in data:
            spread, speed = data.get(metrics.SPREAD), data.get(metrics.THROUGHPUT)
            self._seconds.append(data[metrics.STEP_SECONDS] + data.get(metrics.VALIDATION_SECONDS, 0))
            left = (self.total_steps - step) * fmean(self._seconds)
            replaced = data.get(metrics.GROUPS_REPLACED)
            line = (
                f"step {step}/{self.total_steps}  reward {number(metrics.training_reward(data))}  "
                + ("" if spread is None else f"groups with spread {spread:.0%}  ")
                + ("" if replaced is None else f"{replaced:.0f} replaced  ")
                + f"gradient norm {number(data.get(metrics.GRADIENT_NORM), '.3g')}  {data[metrics.STEP_SECONDS]:.1f} s"
                + (f"  {speed:.0f} tokens/s" if speed else "")
                + (f"  {duration(left)} left" if left > 0 else "")
            )
            report(Progress("step", line, step, self.total_steps, data))
            self._warn(step, data)
        if (reward := metrics.validation_reward(data)) is not None:
            line = f"step {step}/{self.total_steps}  validation reward {reward:.3f}"
            report(Progress("step", line, step, self.total_steps, data))

    def _warn(self, step: int, data: dict[str, Any]) -> None:
        if (share := data.get(metrics.CUT_OFF) or 0) > MOST_CUT_OFF and self._is_time_for(metrics.CUT_OFF, step):
            warn(
                f"{share:.0%} of the answers were cut off at data.max_response_length. If the reward "
                "reads the end of an answer, raise that limit, or ask for shorter answers."
            )
        # The run's own check allows for top-p and top-k, which widen this gap.
        gap = 0 if metrics.SAMPLER_KL in data else data.get(metrics.SAMPLER_GAP) or 0
        if gap > LARGEST_SAMPLER_GAP and self._is_time_for(metrics.SAMPLER_GAP, step):
            warn(
                f"the sampler's log-probabilities drift from the trainer's: a token's probability differs by "
                f"{gap:.3f} on average, and should by less than {LARGEST_SAMPLER_GAP}. The sampler may have stale "
                "weights or other pixels. `htsr-npu selftest` tries the weight sync."
            )

    def _is_time_for(self, warning: str, step: int) -> bool:
        if step < self._warned_at.get(warning, -STEPS_BETWEEN_WARNINGS) + STEPS_BETWEEN_WARNINGS:
            return False
        self._warned_at[warning] = step
        return True
