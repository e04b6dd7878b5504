"""What a built-in task can add to the stack, and the one place where the stack looks for such a task.

The stack never imports a task. It asks `installed_task()`, and works the same if the task's folders are removed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.reward import Reward

_PACKAGE = "htsr_npu.sensor"
Questions = TypeVar("Questions")

# How much a model was trained on: nothing of a question's readings, some of them, or an unknown part of their source.
Overlap = Literal["none", "readings", "source"]


class Readings(Protocol):
    """The data behind a question's images. Calling it loads the data, which a tool gets as `series`."""

    def __call__(self) -> Any: ...

    def digest(self) -> str:
        """A digest of the data, by which a stored answer is known to be about it."""

    def blanked(self) -> "Readings":
        """The same without any values, for a question that is asked in a blank control."""


@dataclass(frozen=True)
class ShownClaim:
    """A ground truth or an answer as a run's report shows it: its `claim`, or the `problem` with reading one.

    `marks` are the left edge and the width of each interval that it names, in percent of the image's width.
    """

    claim: object = None
    problem: str | None = None
    marks: list[tuple[float, float]] = field(default_factory=list)


class Task:
    """A task's rewards, and what it knows about its own questions. This base class adds nothing.

    A user's own reward may score a task's rows under any `data_source`. So a method that takes a ground truth is asked
    about every row, and gives the default for one that is not the task's.
    """

    rewards: Mapping[str, Reward] = {}

    # For training.

    def scored_parts(self, ground_truth: str, thinking_depth: int | None) -> set[str] | None:
        """The parts of the score that an answer to this question can earn."""
        return None

    def level(self, ground_truth: str) -> str | None:
        """The kind of question, by which a run's metrics break down the reward."""
        return None

    def is_normal(self, ground_truth: str) -> bool:
        """Whether nothing is wrong in this question, so that `htsr.false_alarm_cost` applies to it."""
        return False

    def taught_part(self, worked_answer: str, ground_truth: str) -> tuple[str, bool]:
        """The part of a worked answer that SFT may teach, and whether that is all of it."""
        return worked_answer, True

    # For tools.

    def tools(self) -> Sequence[Callable[..., Any]]:
        """The functions that `htsr.tools` may name."""
        return ()

    def readings(self, dataset: Path, series_id: object) -> Readings | None:
        """The data that a dataset stores for the questions with this `extra_info.series_id`."""
        return None

    # For a run's report.

    def blind_reward(self, files: Sequence[Path]) -> float | None:
        """The mean reward on these questions of the best policy that sees no image and no measurements."""
        return None

    def shown_claims(self, ground_truth: str, answers: Sequence[str], plot_width: int | None) -> list[ShownClaim]:
        """How to show a sample: its ground truth, and then each answer. If empty, they are shown as plain text."""
        return []

    # For evaluation.

    def questions(self, file: Path, data_dir: Path, template: str | None, plain: bool) -> Any:
        """A split or a benchmark, as an `evaluation.question_sets.QuestionSet` with its own metrics and baselines."""
        raise HtsrError(f"{file} is a benchmark of the sensor task, which is not installed. Give a dataset instead.")

    def as_trained(self, questions: Questions, model: str, card: Any) -> Questions:
        """A `QuestionSet` that shows the model what its `Card` says it was trained with. Raises if it cannot."""
        return questions

    def training_overlap(
        self, training_files: Mapping[Path, Sequence[Path]], dataset: Path
    ) -> Callable[[Readings], Overlap]:
        """A test of whether any of these model folders was trained on some readings of `dataset`."""
        return lambda readings: "none"

    def detector_files(self) -> Sequence[str]:
        """The files that hold a detector, which is a model that judges the readings itself and needs no server."""
        return ()

    def read_detector(self, folder: Path) -> Any:
        """The detector in a folder, or None. Only the task's own code uses it."""
        return None


def task_is_installed() -> bool:
    """Whether this copy of the package has the sensor task. Unlike `installed_task`, it imports nothing."""
    return find_spec(_PACKAGE) is not None


@cache
def installed_task() -> Task:
    """The sensor task or, where its folders were removed, a task that adds nothing."""
    return import_module(f"{_PACKAGE}.hooks").SensorTask() if task_is_installed() else Task()
