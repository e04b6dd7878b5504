"""Scores for a model's answers. verl calls `compute_score`.

A row's `data_source` chooses its reward. To add one, put a file into this folder that defines `REWARDS`, a `Reward`
for each `data_source`. It is found by itself, and doctor's check and the trainer's metrics follow from it.
"""

import pkgutil
from contextlib import suppress
from importlib import import_module
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards import htsr
from htsr_npu.rewards.reward import Reward
from htsr_npu.task.claim import Truth, parse_truth

__all__ = ["check_ground_truth", "compute_score"]


def _find_rewards() -> dict[str, Reward]:
    files = [htsr, *(import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__))]
    found: dict[str, Reward] = {}
    for file in files:
        for data_source, reward in getattr(file, "REWARDS", {}).items():
            if found.setdefault(data_source, reward) is not reward:
                raise HtsrError(f"{file.__file__} defines a second reward for {data_source!r}. Rename one of them.")
    return found


BY_DATA_SOURCE = _find_rewards()
# verl needs the same keys from every row of a batch, whatever its reward.
KEYS = tuple(dict.fromkeys(["score", *(part for reward in BY_DATA_SOURCE.values() for part in reward.parts)]))


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any] | None = None
) -> dict[str, float]:
    """Score an answer with the reward of its `data_source`.

    Returns `score` in [0, 1] and its parts, always under the same keys. No `solution_str` makes it raise.
    """
    depth = (extra_info or {}).get("thinking_depth")
    return dict.fromkeys(KEYS, 0.0) | _reward_for(data_source).score(solution_str, ground_truth, depth)


def check_ground_truth(data_source: str, ground_truth: str) -> Truth | None:
    """Raise on a row that cannot be scored. For a question about a series, return its parsed ground truth.

    The launcher tries every row, because verl only logs a reward's errors.
    """
    truth = _reward_for(data_source).read_truth(ground_truth)
    return truth if isinstance(truth, Truth) else None


def unscored_parts(data_source: str | None, ground_truth: object, thinking_depth: int | None) -> set[str]:
    """The keys of a score that say nothing about this question, and that the metrics by part leave out.

    A `data_source` without a built-in reward has the user's own, which may pass its rows on to one of ours.
    Unless they are the sensor task's, its parts are its own whatever their names, and none is left out.
    """
    reward = BY_DATA_SOURCE.get(data_source or "")
    scored = set(reward.parts) if reward else set(KEYS) - {"score"}
    if reward is None or data_source == htsr.DATA_SOURCE:
        with suppress(HtsrError):
            scored = htsr.scored_parts(parse_truth(str(ground_truth)))
            scored |= set() if thinking_depth is None else {"length"}
    return set(KEYS) - scored


def _reward_for(data_source: str) -> Reward:
    if data_source not in BY_DATA_SOURCE:
        raise HtsrError(f"data_source is {data_source!r}, and this reward scores {', '.join(BY_DATA_SOURCE)}")
    return BY_DATA_SOURCE[data_source]
