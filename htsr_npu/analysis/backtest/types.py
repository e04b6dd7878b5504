"""What `backtest` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.documents import to_document

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Figures:
    """How well some alarms match the labels. A figure that the recordings cannot give is None.

    `normal_hours` are those that were judged, and `unjudged_hours` the rest of the normal running.
    """

    faults: int
    detected: int
    missed: int
    false_alarms: int
    normal_hours: float
    unjudged_hours: float
    normal_share_judged: float | None
    detected_share: float | None
    false_alarms_per_day: float | None
    normal_share_under_alarm: float | None
    median_delay_seconds: float | None


@dataclass(frozen=True)
class Backtest(Figures):
    """A model's alarms on labelled recordings, under the rule of this `threshold` and `agreement`.

    `intervals` has the 95% intervals of the rates and the delay, by name. `confusion` counts the claimed causes for
    each true one. `saved` is the file that the rule was written to.

    Of the faults that were found, `causes_labelled` have a cause in the labels, and `causes_right` were given that one.
    With a `screen`, the causes are the model's, and the detector's own would have been right for `screen_causes_right`.
    `model_calls` counts the answers asked of a language model, and `reused_answers` those that the cache had instead.
    """

    recordings: int
    windows: int
    screen: str | None
    model_calls: int
    reused_answers: int
    causes_labelled: int
    causes_right: int
    screen_causes_right: int | None
    intervals: Mapping[str, Sequence[float]]
    confusion: Mapping[str, Mapping[str, int]]
    threshold: float | None
    agreement: int
    promised_false_alarms_per_day: float | None
    baselines: Mapping[str, Mapping[str, Any]] = field(repr=False)
    page: Path | None
    saved: Path | None
    warnings: tuple[str, ...]
    _model: str = field(repr=False)
    _files: Sequence[tuple[str, Figures]] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `htsr-npu backtest --json` prints."""
        document: dict[str, Any] = {"format_version": FORMAT_VERSION, "model": self._model} | to_document(self)
        del document["page"], document["saved"]
        return document | {"files": [{"name": name} | to_document(figures) for name, figures in self._files]}
