"""The names of a run's metrics, and readers for `metrics.jsonl`, which verl's file logger writes."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from htsr_npu.runs.events import EventKind, recorded_failure

REWARD = "critic/score/mean"
LOWEST_REWARD, HIGHEST_REWARD = "critic/score/min", "critic/score/max"
GRADIENT_NORM = "actor/grad_norm"
STEP_SECONDS = "timing_s/step"
VALIDATION_SECONDS = "timing_s/testing"
THROUGHPUT = "perf/throughput"
PEAK_MEMORY = "actor/perf/max_memory_allocated_gb"
# What a device computed in a second of the group engine's update, and which share of its peak that is, if known.
TERAFLOPS, SHARE_OF_PEAK = "actor/perf/teraflops", "actor/perf/share_of_peak"
SAMPLER_GAP = "training/rollout_probs_diff_mean"
SPREAD = "reward/groups_with_spread"
# The share of groups in which an answer scored above the group's median, and so shows the model something better.
BETTERED = "reward/groups_with_better_answer"
DISTINCT_ANSWERS = "response/distinct"
# With `htsr.replace_flat_groups`, REWARD and SPREAD are of the groups that were kept, and these of all groups.
SAMPLED_REWARD, SAMPLED_SPREAD = "sampled/reward", "sampled/groups_with_spread"
GROUPS_REPLACED, QUESTIONS_SKIPPED = "sampled/groups_replaced", "sampled/questions_skipped"
# Each is followed by a level's or a part's name.
BY_LEVEL, BY_PART = "reward/level/", "reward/part/"
# verl's own clip_ratio counts the answers that are as long as the longest of their batch.
CUT_OFF = "response_length/cut_off"
# 1 if the update computed each prompt once, and 0 if it took verl's own path.
SHARED = "actor/prompts_shared"
# 1 if it did so with the device's fused attention kernel.
FUSED = "actor/attention_fused"
# How far the two paths were apart at start-up.
CHECK_LOG_PROBS, CHECK_GRADIENT = "actor/check_log_probs", "actor/check_gradient"
PLOTS_ENCODED = "actor/plots_encoded"
PLOTS_FROM_ROLLOUT = "actor/plots_from_rollout"
DPO_LOSS, DPO_ACCURACY, DPO_PAIRS = "dpo/loss", "dpo/accuracy", "dpo/pairs"
# A run's checks of itself. One that fails stops the run before its step is logged, so a logged value has passed.
# How many of the policy's weight tensors, frozen or not, were found as the model's files or the optimiser left them.
# At the first step after a start or a resume and, where weights are offloaded, at every step. FSDP2 only.
WEIGHTS_INTACT = "self_check/weights_intact"
# The share, 0 to 1, of the matrices just sent that every sampler was seen to hold. The rest could not be compared, and
# at 0 nothing was. At every step, with FSDP2 and an unquantised vLLM or transformers sampler.
SAMPLER_HOLDS = "self_check/sampler_holds"
# The share of those that this step's sync changed. Only above 0 does a step show that updates arrive.
SAMPLER_CHANGED = "self_check/sampler_changed"
# The KL divergence a token between the sampler and the trainer. At every step that updates the policy, but never in a
# replay and, with a separate rollout, only at the first step whose answers are from the newest weights.
SAMPLER_KL = "self_check/sampler_kl"

# Others, such as the spread of one answer, may be undefined in a sound run.
MUST_BE_FINITE = (REWARD, GRADIENT_NORM, "actor/loss", "critic/vf_loss", "critic/grad_norm", "train/loss")

Entry = tuple[int, dict[str, Any]]


class MetricsReader:
    """Follows a metrics file that may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def new_entries(self) -> list[Entry]:
        """The steps and their metrics that were logged since the last call."""
        if not self.path.is_file():
            return []
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, whole_lines))
        return [entry for line in whole_lines if (entry := parse_entry(line))]


def parse_entry(line: bytes) -> Entry | None:
    """Parse one line into its step and metrics. None for what a power cut or a full disk has left of a line."""
    try:
        entry = json.loads(line)
        return int(entry["step"]), dict(entry["data"])
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return None


def read_metrics(path: Path) -> list[Entry]:
    return MetricsReader(path).new_entries()


def training_reward(data: Mapping[str, Any]) -> float:
    """A step's mean reward over all that it sampled. Groups that were kept for their spread are no fair sample."""
    return data.get(SAMPLED_REWARD, data[REWARD])


def validation_reward(data: Mapping[str, Any]) -> float | None:
    """A step's validation reward, as the mean over data sources. None if the step was not validated."""
    rewards = [
        value
        for name, value in data.items()
        if name.startswith("val-") and name.split("/")[-2:-1] == ["reward"] and name.split("/")[-1].startswith("mean@")
    ]
    return sum(rewards) / len(rewards) if rewards and all(map(is_finite, rewards)) else None


def validation_rewards(entries: Iterable[Entry]) -> dict[int, float]:
    return {step: reward for step, data in entries if (reward := validation_reward(data)) is not None}


def is_finite(value: Any) -> bool:
    """Whether a logged value is a finite number. verl writes null for one that is not."""
    return isinstance(value, int | float) and math.isfinite(value)


def require_finite(step: int, data: Mapping[str, Any]) -> None:
    """End the run, with an event for the supervisor, if a step's reward, loss or gradient is not finite."""
    if names := [name for name in MUST_BE_FINITE if name in data and not is_finite(data[name])]:
        raise recorded_failure(EventKind.NOT_FINITE, f"At step {step}, these are not finite: {', '.join(names)}.")
