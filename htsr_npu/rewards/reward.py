"""What a built-in reward consists of."""

from collections.abc import Callable
from dataclasses import dataclass

# `score`, and the parts that it is made of, by name.
Parts = dict[str, float]
TEXT_PARTS = ("valid", "verdict", "length")
# What a table or a chart calls a part of a reward for plain text, where its key is a word of the sensor task's.
TEXT_PART_TITLES = {"verdict": "correct"}


@dataclass(frozen=True)
class Reward:
    """How the rows of one `data_source` are scored."""

    # Takes the answer, the ground truth and the thinking depth, and gives `score` in [0, 1] and any of `parts`.
    # What it leaves out counts as 0. No answer may make it raise.
    score: Callable[[str, str, int | None], Parts]
    # Raises `HtsrError` if a ground truth cannot be scored. Doctor tries it on every row before a run starts.
    read_truth: Callable[[str], object]
    # The parts that a run's metrics show.
    parts: tuple[str, ...] = TEXT_PARTS
