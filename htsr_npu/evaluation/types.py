"""What `evaluate` returns: a typed view of the results that it stores as JSON."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError

Document = Mapping[str, Any]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval, from resampling groups of questions. With one group, there is no interval."""

    value: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        """For a difference: whether it is more than noise."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Metrics:
    """The metrics over some questions, or their paired differences. One that these questions do not have is None.

    `hes` is only in a difference between two models. A model's own is in `ModelResult.hes`. `start_error` is a share
    of the series' length. `groups` counts the recordings or machines that the series are from.

    Any other task has only the `reward` and its `parts`, by name. It has no `series`, and its `groups` count the
    questions that are independent of each other.
    """

    questions: int
    series: int
    reward: Estimate | None = None
    valid: Estimate | None = None
    verdict: Estimate | None = None
    false_alarms: Estimate | None = None
    iou: Estimate | None = None
    event_f1: Estimate | None = None
    cause: Estimate | None = None
    urgency: Estimate | None = None
    hes: Estimate | None = None
    balanced_accuracy: Estimate | None = None
    start_error: Estimate | None = None
    faults_found: Estimate | None = None
    groups: int | None = None
    parts: Mapping[str, Estimate] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Document) -> "Metrics":
        figures = {
            name: Estimate(**each) for name, each in stored.items() if isinstance(each, Mapping) and name != "parts"
        }
        parts = {name: Estimate(**each) for name, each in stored.get("parts", {}).items()}
        return cls(stored["n"], stored.get("series", 0), groups=stored.get("groups"), parts=parts, **figures)


@dataclass(frozen=True)
class Scores:
    """The metrics that need no judge, overall and by group. A baseline and a lead are grouped by level only.

    Any other task than the sensor task is grouped only by its rows' `data_source`.
    """

    overall: Metrics
    by_level: Mapping[str, Metrics] = field(default_factory=dict)
    by_machine: Mapping[str, Metrics] = field(default_factory=dict)
    by_length: Mapping[str, Metrics] = field(default_factory=dict)
    by_severity: Mapping[str, Metrics] = field(default_factory=dict)
    by_source: Mapping[str, Metrics] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Document) -> "Scores":
        groupings = {
            name: {key: Metrics.of(each) for key, each in groups.items()}
            for name, groups in stored.items()
            if name != "overall"
        }
        return cls(Metrics.of(stored["overall"]), **groupings)


@dataclass(frozen=True)
class HesMeans:
    """The mean HES over some questions, with its parts: similarity (`ss`), direction (`da`) and quality (`aq`)."""

    questions: int
    hes: float
    ss: float
    da: float
    aq: float

    @classmethod
    def of(cls, stored: Document) -> "HesMeans":
        return cls(stored["n"], stored["hes"], stored["ss"], stored["da"], stored["aq"])


@dataclass(frozen=True)
class Judge:
    """What scored HES. `prompt` and `extra_body` are digests. Scores of unequal judges do not compare."""

    model: str
    at: str
    prompt: str
    embeddings: str
    extra_body: str | None = None


@dataclass(frozen=True)
class HesScores:
    """A judge's scores for a model's prose. `directions` counts the answers that were aligned, partial and wrong."""

    judge: Judge
    estimate: Estimate
    overall: HesMeans
    by_level: Mapping[str, HesMeans]
    by_domain: Mapping[str, HesMeans]
    by_difficulty: Mapping[str, HesMeans]
    directions: Mapping[str, int]

    @classmethod
    def of(cls, stored: Document) -> "HesScores":
        by_level, by_domain, by_difficulty = (
            {key: HesMeans.of(each) for key, each in stored[grouping].items()}
            for grouping in ("by_level", "by_domain", "by_difficulty")
        )
        judge, estimate = Judge(**stored["judge"]), Estimate(**stored["hes_interval"])
        overall, directions = HesMeans.of(stored["overall"]), dict(stored["direction_dist"])
        return cls(judge, estimate, overall, by_level, by_domain, by_difficulty, directions)


@dataclass(frozen=True)
class ModelResult:
    """One model's results. If it has `failures`, which count each message, it has no scores.

    `exact` needs the `questions`, and `hes` a judge. `baselines` has the scores of the blind policies, the detector
    and the model with blank images, and `lead` the model's paired difference from those that matter. `cut_off` counts
    the answers that reached the limit of `max_tokens`. `caveats` say what the questions cannot show. `reward` names
    what scored any other task than the sensor task.
    """

    model: str
    questions: Path | None
    answered: int
    cut_off: int
    failures: Mapping[str, int]
    exact: Scores | None
    hes: HesScores | None
    baselines: Mapping[str, Scores] = field(repr=False)
    lead: Mapping[str, Scores] = field(repr=False)
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    caveats: tuple[str, ...] = ()
    reward: str | None = None
    max_tokens: int | None = None

    @property
    def complete(self) -> bool:
        return not self.failures

    @classmethod
    def of(cls, stored: Document) -> "ModelResult":
        """From the content of an eval_results.json."""
        return cls(
            model=stored["model"],
            questions=Path(stored["questions"]) if stored["questions"] else None,
            answered=stored["total_samples"],
            cut_off=stored["cut_off"],
            failures=dict(stored["failures"]),
            exact=Scores.of(stored["exact"]) if "exact" in stored else None,
            hes=HesScores.of(stored) if "hes_interval" in stored else None,
            baselines={name: Scores.of(each) for name, each in stored.get("yardsticks", {}).items()},
            lead={name: Scores.of(each) for name, each in stored.get("lead", {}).items()},
            notes=tuple(stored["notes"]),
            warnings=tuple(stored["warnings"]),
            caveats=tuple(stored.get("caveats", ())),
            reward=(stored.get("reward") or {}).get("name"),
            max_tokens=stored.get("max_tokens"),
        )


@dataclass(frozen=True)
class Difference:
    """The metrics of `model` less those of the model `minus`, on the questions that both answered."""

    model: str
    minus: str
    metrics: Metrics


@dataclass(frozen=True)
class Evaluation:
    """The results of `evaluate`. `models` is keyed by each name as it was given, and by a path's `os.fspath`.

    `files` are the answers and results that were written under `results_dir`. There are `write_errors` only in the
    result of an `IncompleteEvaluation`.
    """

    models: Mapping[str, ModelResult]
    differences: tuple[Difference, ...]
    results_dir: Path
    files: tuple[Path, ...]
    write_errors: tuple[str, ...]
    warnings: tuple[str, ...]
    _document: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(
        cls,
        results: Mapping[str, Document],
        differences: Sequence[Document],
        results_dir: Path,
        files: Sequence[Path],
        write_errors: Sequence[str],
        warnings: Sequence[str],
    ) -> "Evaluation":
        return cls(
            {name: ModelResult.of(each) for name, each in results.items()},
            tuple(Difference(each["model"], each["minus"], Metrics.of(each)) for each in differences),
            results_dir,
            tuple(files),
            tuple(write_errors),
            tuple(warnings),
            {"models": dict(results), "differences": list(differences)},
        )

    def to_dict(self) -> dict[str, Any]:
        """What `htsr-npu evaluate --json` prints."""
        return deepcopy(self._document)


class IncompleteEvaluation(HtsrError):
    """Some calls failed, or some files could not be written. `result` has what there is."""

    def __init__(self, message: str, result: Evaluation) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        # So that it can leave a pool's process.
        return type(self), (str(self), self.result)
