"""`metrics.jsonl`, as verl's file logger writes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

REWARD = "critic/score/mean"
GRADIENT_NORM = "actor/grad_norm"
STEP_SECONDS = "timing_s/step"
SPREAD = "reward/groups_with_spread"
# 1 if the update computed each prompt once, and 0 if it took verl's own path.
SHARED = "actor/prompts_shared"
# How far the two paths were apart at start-up.
CHECK_LOG_PROBS, CHECK_GRADIENT = "actor/check_log_probs", "actor/check_gradient"
PLOTS_ENCODED = "actor/plots_encoded"
PLOTS_FROM_ROLLOUT = "actor/plots_from_rollout"
DPO_LOSS, DPO_ACCURACY, DPO_PAIRS = "dpo/loss", "dpo/accuracy", "dpo/pairs"
# Not a metric: how the log says why prompts are not shared.
NOT_SHARED = "Each answer computes its prompt anew, as in verl's own engine, because"

Entry = tuple[int, dict[str, Any]]


class MetricsReader:
    """Reads a file that may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def new_entries(self) -> list[Entry]:
        if not self.path.is_file():
            return []
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, whole_lines))
        return [(entry["step"], entry["data"]) for entry in map(json.loads, whole_lines)]


def read_metrics(path: Path) -> list[Entry]:
    return MetricsReader(path).new_entries()


def validation_reward(data: Mapping[str, Any]) -> float | None:
    """The mean over data sources, or None if this step was not validated."""
    rewards = [
        value
        for name, value in data.items()
        if name.startswith("val-") and name.split("/")[-2] == "reward" and name.split("/")[-1].startswith("mean@")
    ]
    return sum(rewards) / len(rewards) if rewards else None
