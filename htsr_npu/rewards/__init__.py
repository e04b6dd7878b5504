"""Scores for a model's answers. verl calls `compute_score`."""

from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.htsr import PARTS, score_answer
from htsr_npu.rewards.surplus import beside_the_claim
from htsr_npu.rewards.text import TEXT_REWARDS, within_budget
from htsr_npu.task.claim import Truth, parse_truth

__all__ = ["check_ground_truth", "compute_score"]

KEYS = ("score", *PARTS, "length")


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any] | None = None
) -> dict[str, float]:
    """Return `score` in [0, 1] and its parts, always under the same keys. No `solution_str` makes it raise."""
    depth = (extra_info or {}).get("thinking_depth")
    if truth := _htsr_truth(data_source, ground_truth):
        reasoning = "" if depth is None else beside_the_claim(solution_str, truth)
        parts = within_budget(score_answer(solution_str, truth), reasoning, depth)
    else:
        parts = TEXT_REWARDS[data_source](solution_str, ground_truth, depth)
    return dict.fromkeys(KEYS, 0.0) | parts


def check_ground_truth(data_source: str, ground_truth: str) -> Truth | None:
    """Raise on a row that cannot be scored. The launcher tries every row, because verl only logs a reward's errors."""
    if (truth := _htsr_truth(data_source, ground_truth)) is None:
        TEXT_REWARDS[data_source]("", ground_truth, None)
    return truth


def _htsr_truth(data_source: str, ground_truth: str) -> Truth | None:
    if data_source != "htsr" and data_source not in TEXT_REWARDS:
        raise HtsrError(f"data_source is {data_source!r}, and this reward scores htsr, {', '.join(TEXT_REWARDS)}")
    return parse_truth(ground_truth) if data_source == "htsr" else None
