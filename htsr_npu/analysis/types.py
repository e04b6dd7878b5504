"""What `analyze` returns for one export."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from htsr_npu._base.documents import to_document
from htsr_npu._base.errors import HtsrError, WithResult
from htsr_npu.task.claim import Level, Urgency

FORMAT_VERSION = 4
# `incomplete` found no fault but left some time not judged, and `unusable` got no answer that could be read.
Verdict = Literal["normal", "fault", "incomplete", "unusable"]


@dataclass(frozen=True)
class Span:
    """A stretch of the export. `start` and `end` are the times of its first and last rows, or None without a clock.

    `rows` counts the export's rows as read, oldest first, and `steps` those that the model saw after resampling. Both
    are half-open and count from 0.
    """

    start: datetime | None
    end: datetime | None
    rows: tuple[int, int]
    steps: tuple[int, int]


@dataclass(frozen=True)
class FaultEvent(Span):
    """A fault that the model claims. Of the `windows` that saw it, `claimed_by` said so.

    `other_causes` are what the rest of them claim for that time. `probability` is that of a fault, whatever its
    cause: the highest of the claiming windows, if there is one. In a fleet's folder, an event keeps its `id` from run
    to run.

    With a screen, the times, the windows and the probability are the detector's. The cause, the channels, the urgency
    and the `explanation` are the model's, about the window `asked_about`, unless `unexplained` says why there are none.
    """

    cause: str | None
    other_causes: tuple[str, ...]
    channels: tuple[str, ...]
    urgency: Urgency | None
    claimed_by: int
    windows: int
    probability: float | None = None
    id: str = ""
    explanation: str | None = None
    unexplained: str | None = None
    asked_about: Span | None = None


@dataclass(frozen=True)
class WindowResult(Span):
    """What the model said about one window. A `problem` says why its `answer` cannot be used, or not all of it.

    `coverage` is the share of each channel that was there, and `unseen` are the channels with too little. If it
    `is_overruled`, its verdict comes from the last normal running, which the window does not show.
    """

    verdict: Verdict
    coverage: Mapping[str, float]
    unseen: tuple[str, ...]
    problem: str | None
    answer: str
    probability: float | None = None
    is_overruled: bool = False


@dataclass(frozen=True)
class UnjudgedSpan(Span):
    """A stretch that may hide a fault."""

    reason: str


@dataclass(frozen=True)
class ChannelCoverage:
    """The share of steps at which a channel has `readings`, and at which its plotted line could be `seen`."""

    readings: float
    seen: float


@dataclass(frozen=True)
class Channels:
    """The channels that were `shown`, the model's that are `missing` from the export, and the export's `unused`."""

    shown: tuple[str, ...]
    missing: tuple[str, ...]
    unused: tuple[str, ...]


@dataclass(frozen=True)
class Analysis:
    """The diagnosis of an export. `analyze` returns it only with the verdict `normal` or `fault`.

    Beside a fault, `not_judged` may still list stretches that may hide another. `file` is None for a DataFrame or an
    `Export`, and `page` is the HTML page if one was written. `notes` say how the export was read.

    With a `screen`, the `windows` are that detector's. `model_calls` counts the answers asked of a language model.
    """

    verdict: Verdict
    urgency: Urgency | None
    events: tuple[FaultEvent, ...]
    not_judged: tuple[UnjudgedSpan, ...]
    windows: tuple[WindowResult, ...] = field(repr=False)
    channels: Channels
    coverage: Mapping[str, ChannelCoverage]
    min_coverage: float
    file: Path | None
    model: str
    screen: str | None
    model_calls: int
    machine: str | None
    level: Level
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    page: Path | None
    # The alarm rule's threshold and agreement, and those of the `warnings` that are about this export.
    _rule: Mapping[str, Any] = field(repr=False)
    _own_warnings: tuple[str, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `htsr-npu analyze --json` prints."""
        document: dict[str, Any] = {"format_version": FORMAT_VERSION} | to_document(self)
        del document["page"]
        return document | {
            "rule": dict(self._rule),
            "unusable_windows": sum(bool(each.problem) for each in self.windows),
            "incomplete_windows": sum(each.verdict == "incomplete" for each in self.windows),
            "warnings": list(self._own_warnings),
        }


class IncompleteAnalysis(WithResult, HtsrError):
    """A fault may be hidden, or the page could not be written. `result` has what was found, faults included.

    It is an `Analysis`, or the `Fleet` of several exports.
    """


class AnalysisInterrupted(WithResult, KeyboardInterrupt):
    """Ctrl-C ended an analysis that had some answers. `result` has them, and the other windows as unusable."""
