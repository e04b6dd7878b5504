"""How much the measurements say with no model: a rule that takes their first line for the fault, if it is strong.

    python -m benchmarks.learning.first_line DATASET

This cross-validates the rule over the training and validation wells, in seconds. Use it to try other measurements.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from htsr_npu.data.examples import read_examples
from htsr_npu.series.measurements import measure
from htsr_npu.series.store import read_series, series_path
from htsr_npu.task.claim import format_claim
from htsr_npu.task.reward import score_answer

LEAST_STRENGTHS = (4, 8, 16, 32)
KNOWN_SPLITS = ("train", "val")


def _rewards(dataset: Path, splits: Sequence[str]) -> list[np.ndarray]:
    """For each well or file, the reward of each real window at L2 under each of the thresholds."""
    groups = defaultdict(list)
    for example in (each for split in splits for each in read_examples(dataset, split, pictures=False)):
        if example.truth.level == "L2" and not example.is_injected:
            first = measure(read_series(series_path(dataset, example.series_id)))[:1]
            scores = []
            for least in LEAST_STRENGTHS:
                events = [{"start": each.start, "end": each.end} for each in first if each.changes[0].strength >= least]
                answer = format_claim({"verdict": "fault" if events else "normal", "events": events})
                scores.append(score_answer(answer, example.truth)["score"])
            groups[example.group].append(scores)
    return [np.array(each) for each in groups.values()]


def _best_threshold(groups: Sequence[np.ndarray]) -> int:
    return int(np.concatenate(groups).mean(axis=0).argmax())


def cross_validated(dataset: Path) -> float:
    """The mean reward when each training or validation well gets the threshold that suits the others best."""
    groups = _rewards(dataset, KNOWN_SPLITS)
    held_out = [each[:, _best_threshold(groups[:index] + groups[index + 1 :])] for index, each in enumerate(groups)]
    return float(np.concatenate(held_out).mean())


def reward_on(dataset: Path, split: str) -> float:
    """The mean reward on a split, with the threshold that suits the training and validation wells best."""
    return float(np.concatenate(_rewards(dataset, [split]))[:, _best_threshold(_rewards(dataset, KNOWN_SPLITS))].mean())


if __name__ == "__main__":
    print(f"{cross_validated(Path(sys.argv[1])):.3f}")
