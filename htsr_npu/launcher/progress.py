"""A run's metrics as lines on the terminal."""

import sys
from typing import Any

from htsr_npu.runs import metrics

FLAT_STEPS = 3


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def number(value: float | None, spec: str = ".3f") -> str:
    """verl writes null for a value that is not finite."""
    return "nan" if value is None else format(value, spec)


class GrpoProgress:
    def __init__(self, total_steps: int, warm_start_command: str) -> None:
        self.total_steps, self.warm_start_command = total_steps, warm_start_command
        self.validations: list[float] = []
        self._flat_steps = 0

    def __call__(self, step: int, data: dict[str, Any]) -> None:
        if metrics.REWARD in data:
            spread = data.get(metrics.SPREAD)
            say(
                f"step {step}/{self.total_steps}  reward {number(data[metrics.REWARD])}  "
                + ("" if spread is None else f"groups with spread {spread:.0%}  ")
                + f"gradient norm {number(data.get(metrics.GRADIENT_NORM), '.3g')}  {data[metrics.STEP_SECONDS]:.1f} s"
            )
            self._flat_steps = self._flat_steps + 1 if spread == 0 else 0
            if self._flat_steps == FLAT_STEPS or self._flat_steps == step == 1:
                self._warn_of_no_spread(data[metrics.REWARD])
        if (reward := metrics.validation_reward(data)) is not None:
            self.validations.append(reward)
            say(f"step {step}/{self.total_steps}  validation reward {reward:.3f}")

    def _warn_of_no_spread(self, reward: float | None) -> None:
        say(
            f"warning: no spread. In every group all answers got the same reward (mean {number(reward)}), so GRPO has "
            "nothing to learn from.\nA model that writes no valid claim yet needs a warm start, and then its output "
            f"as MODEL_PATH:\n  {self.warm_start_command}"
        )
