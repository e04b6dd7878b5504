"""What `evaluate` returns. Each `to_dict` gives the form in which the results are stored as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.documents import to_document
from htsr_npu._base.errors import HtsrError, WithResult
from htsr_npu.evaluation.controls import Evidence

FORMAT_VERSION = 4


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

    def to_dict(self) -> dict[str, Any]:
        present = {name: each for name, each in to_document(self).items() if each}
        return {"n": present.pop("questions")} | present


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

    def to_dict(self) -> dict[str, Any]:
        groupings = {name: _dicts(groups) for name, groups in vars(self).items() if name != "overall" and groups}
        return {"overall": self.overall.to_dict()} | groupings


@dataclass(frozen=True)
class HesMeans:
    """The mean HES over some questions, with its parts: similarity (`ss`), direction (`da`) and quality (`aq`)."""

    questions: int
    hes: float
    ss: float
    da: float
    aq: float

    def to_dict(self) -> dict[str, Any]:
        return {"n": self.questions, "hes": self.hes, "ss": self.ss, "da": self.da, "aq": self.aq}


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

    def to_dict(self) -> dict[str, Any]:
        """In the shape that LongTS-Industrial's evaluator writes, with the interval added."""
        return {
            "overall": self.overall.to_dict(),
            **{name: _dicts(getattr(self, name)) for name in ("by_level", "by_domain", "by_difficulty")},
            "direction_dist": dict(self.directions),
            "hes_interval": to_document(self.estimate),
        }


@dataclass(frozen=True)
class ModelResult:
    """One model's results. If it has `failures`, which count each message, it has no scores.

    `exact` needs the `questions`, and `hes` a judge. `baselines` has the scores of the blind policies, the detector
    and the model's controls, and `lead` the model's paired difference from those that matter. The control
    `blank image` blanks all that the model is `shown`: the `image`, the `measurements` or both. `cut_off` counts the
    answers that reached the limit of `max_tokens`. `caveats` say what the questions cannot show. `reward` names what
    scored any other task than the sensor task.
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
    shown: tuple[Evidence, ...] = ()
    # What only the file holds: the digests of the data and the reward, the judge, and HES's keys without a judge.
    _stored_only: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def complete(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """The content of eval_results.json."""
        document = {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "questions": self.questions and str(self.questions),
            "max_tokens": self.max_tokens,
            "shown": list(self.shown),
            "total_samples": self.answered,
            "complete": self.complete,
            "failed": sum(self.failures.values()),
            "failures": dict(self.failures),
            "cut_off": self.cut_off,
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            **to_document(self._stored_only),
        }
        if self.hes:
            document |= self.hes.to_dict()
        if self.exact:
            document |= {"exact": self.exact.to_dict(), "yardsticks": _dicts(self.baselines)}
            document |= {"lead": _dicts(self.lead), "caveats": list(self.caveats)}
        return document


@dataclass(frozen=True)
class Difference:
    """The metrics of `model` less those of the model `minus`, on the questions that both answered."""

    model: str
    minus: str
    metrics: Metrics

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model, "minus": self.minus} | self.metrics.to_dict()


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

    def to_dict(self) -> dict[str, Any]:
        """What `htsr-npu evaluate --json` prints."""
        return {"models": _dicts(self.models), "differences": [each.to_dict() for each in self.differences]}


def _dicts(results: Mapping[str, Metrics | Scores | HesMeans | ModelResult]) -> dict[str, Any]:
    return {name: each.to_dict() for name, each in results.items()}


class IncompleteEvaluation(WithResult, HtsrError):
    """Some calls failed, or some files could not be written. `result` has what there is."""

    result: Evaluation
