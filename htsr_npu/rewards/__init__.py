"""Scores for a model's answers. verl calls `compute_score`."""

from typing import Any

from htsr_npu.errors import HtsrError
from htsr_npu.rewards.htsr import score_answer
from htsr_npu.task.claim import Truth, parse_truth

__all__ = ["check_ground_truth", "compute_score"]


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any] | None = None
) -> dict[str, float]:
    """Return `score` in [0, 1] and its parts, always under the same keys. No `solution_str` makes it raise."""
    return score_answer(solution_str, check_ground_truth(data_source, ground_truth))


def check_ground_truth(data_source: str, ground_truth: str) -> Truth:
    """Raise on a row that cannot be scored. The launcher tries every row, because verl only logs a reward's errors."""
    if data_source != "htsr":
        raise HtsrError(f"data_source is {data_source!r}, and this reward scores only 'htsr'")
    return parse_truth(ground_truth)
