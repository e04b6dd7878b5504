"""The sensor task as the stack sees it.

Every process that scores an answer imports this file, so a method imports what only that method needs.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.task import Overlap, Readings, ShownClaim, Task
from htsr_npu.task import claim, reward


class SensorTask(Task):
    """Questions about plots of sensor readings. `Task` says what each method is for."""

    rewards = reward.REWARDS

    def scored_parts(self, ground_truth: str, thinking_depth: int | None) -> set[str] | None:
        if (truth := _truth(ground_truth)) is None:
            return None
        parts = reward.scored_parts(truth)
        return parts if thinking_depth is None else parts | {"length"}

    def level(self, ground_truth: str) -> str | None:
        truth = _truth(ground_truth)
        return truth.level if truth else None

    def is_normal(self, ground_truth: str) -> bool:
        truth = _truth(ground_truth)
        return truth is not None and truth.verdict == "normal"

    def taught_part(self, worked_answer: str, ground_truth: str) -> tuple[str, bool]:
        return claim.taught_part(worked_answer, ground_truth)

    def tools(self) -> Sequence[Callable[..., Any]]:
        from htsr_npu.sensor.tools import analyze_interval, zoom

        return zoom, analyze_interval

    def readings(self, dataset: Path, series_id: object) -> Readings | None:
        from htsr_npu.sensor.readings import SeriesReadings

        return SeriesReadings.in_dataset(dataset, series_id)

    def blind_reward(self, files: Sequence[Path]) -> float:
        from htsr_npu.sensor.run_report import blind_reward

        return blind_reward(files)

    def shown_claims(self, ground_truth: str, answers: Sequence[str], plot_width: int | None) -> list[ShownClaim]:
        from htsr_npu.sensor.run_report import shown_claims

        truth = _truth(ground_truth)
        return shown_claims(truth, answers, plot_width) if truth else []

    def questions(self, file: Path, data_dir: Path, template: str | None, plain: bool) -> Any:
        from htsr_npu.sensor.benchmark import benchmark_questions
        from htsr_npu.sensor.questions import dataset_questions

        if file.suffix == ".parquet":
            return dataset_questions(data_dir, file.stem)
        return benchmark_questions(file, data_dir, template, plain)

    def as_trained(self, questions: Any, model: str, card: Any) -> Any:
        from htsr_npu.sensor.prompting import as_trained

        return as_trained(questions, model, card)

    def training_overlap(
        self, training_files: Mapping[Path, Sequence[Path]], dataset: Path
    ) -> Callable[[Readings], Overlap]:
        from htsr_npu.data.training_content import trained_content

        return trained_content(training_files, [dataset]).overlap

    def detector_files(self) -> Sequence[str]:
        from htsr_npu.series.learned.detector import DETECTOR_FILE

        return [DETECTOR_FILE]

    def read_detector(self, folder: Path) -> Any:
        from htsr_npu.series.learned.detector import Detector

        return Detector.read(folder)


def _truth(ground_truth: str) -> claim.Truth | None:
    """The parsed ground truth, or None for that of another task."""
    try:
        return claim.parse_truth(ground_truth)
    except HtsrError:
        return None
