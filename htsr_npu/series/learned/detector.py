"""The learned detector's file, and the claim that it makes about a window."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, model_validator
from scipy.special import expit

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.migrations import read_stored
from htsr_npu.series.learned.features import PLACES, WindowFeatures
from htsr_npu.series.learned.trees import Trees
from htsr_npu.series.series import Readings, Series
from htsr_npu.task.claim import URGENCIES, Urgency, canonical, format_claim

DETECTOR_FILE = "detector.json"
MAX_BYTES = 256 << 20
MOST_EVENTS = 3
# Below any useful threshold, a window is not worth searching for its fault.
LEAST_PROBABILITY = 0.02
# A further event needs places whose log-odds add up to this.
LEAST_EVIDENCE = 10


class Diagnosis(BaseModel):
    """A cause, with the channels and the urgency that it most often had."""

    cause: str
    channels: list[str] | None = None
    urgency: Urgency | None = None


@dataclass(frozen=True)
class Detection:
    """The probability that a window holds a fault, and the events that it would be."""

    probability: float
    events: list[dict[str, Any]]
    urgency: Urgency | None

    def answer(self, threshold: float = 0.5) -> str:
        """An answer in a model's form."""
        claim: dict[str, Any] = {"verdict": "normal", "events": [], "urgency": "none"}
        if self.probability >= threshold:
            claim = {"verdict": "fault", "events": self.events} | ({"urgency": self.urgency} if self.urgency else {})
        return f"The probability of a fault, whatever its cause, is {self.probability:.2f}. {format_claim(claim)}"


class MachineTrees(BaseModel):
    """The trees for one kind of machine. Without `timing`, a fault is the whole window."""

    channels: list[str] = Field(min_length=1)
    verdict: Trees
    timing: Trees | None = None
    cause: Trees | None = None
    diagnoses: list[Diagnosis] = []

    @model_validator(mode="after")
    def _fits_its_channels(self) -> "MachineTrees":
        blank = WindowFeatures.of(Series(self.channels, np.zeros((2, len(self.channels)))))
        widths = len(blank.whole()), blank.by_place().shape[1], len(blank.within(0, 1))
        classes = len(self.diagnoses) if len(self.diagnoses) > 2 else 1
        for trees, shape in zip(
            (self.verdict, self.timing, self.cause), zip(widths, (1, 1, classes), strict=True), strict=True
        ):
            if trees and (trees.inputs, trees.outputs) != shape:
                raise ValueError("the trees do not fit their channels")
        if bool(self.cause) != (len(self.diagnoses) > 1):
            raise ValueError("the trees do not fit their causes")
        return self

    def detect(self, series: Series) -> Detection:
        spelled = {canonical(name): name for name in series.channels}
        features = WindowFeatures.of(series.with_lanes([spelled.get(canonical(name), name) for name in self.channels]))
        probability = float(expit(self.verdict.scores(features.whole()[None])[0, 0]))
        if probability < LEAST_PROBABILITY:
            return Detection(probability, [], None)
        events, urgencies = [], []
        for first, last in _intervals(self.timing.scores(features.by_place())[:, 0]) if self.timing else [(0, PLACES)]:
            start = min(len(series) - 1, round(first * len(series) / PLACES))
            event: dict[str, Any] = {"start": start, "end": max(start + 1, round(last * len(series) / PLACES))}
            if diagnosis := self._diagnosis(features, first, last):
                event |= diagnosis.model_dump(exclude={"urgency"}, exclude_none=True)
                urgencies += [diagnosis.urgency] if diagnosis.urgency else []
            events.append(event)
        return Detection(probability, events, max(urgencies, key=URGENCIES.index, default=None))

    def _diagnosis(self, features: WindowFeatures, first: int, last: int) -> Diagnosis | None:
        if self.cause is None:
            return next(iter(self.diagnoses), None)
        scores = self.cause.scores(features.within(first, last)[None])[0]
        return self.diagnoses[int(scores.argmax()) if len(scores) > 1 else int(scores[0] > 0)]


class Detector(BaseModel):
    """The content of detector.json: trees for each kind of machine, by its name in the card."""

    format_version: int = Field(default=1, le=1)
    machines: dict[str, MachineTrees] = Field(min_length=1)

    @classmethod
    def read(cls, folder: Path) -> "Detector | None":
        """The detector in a folder, or None if the folder is something else."""
        path = folder / DETECTOR_FILE
        # A name at an endpoint may be too long for a path, which `Path.is_file` would raise on.
        if not os.path.isfile(path):  # noqa: PTH113
            return None
        if path.stat().st_size > MAX_BYTES:
            raise HtsrError(f"{path} is larger than {MAX_BYTES >> 20} MiB, which no detector is.")
        return read_stored(cls, path)

    def detect(self, series: Series, machine: str | None = None) -> Detection:
        """Judge a window with the trees of the kind that has most of its channels and, among equals, of `machine`."""
        own = {canonical(name) for name in series.channels}
        shared = {name: len(own & set(map(canonical, each.channels))) for name, each in self.machines.items()}
        best = max(shared, key=lambda name: (shared[name], name == machine))
        if not shared[best]:
            raise HtsrError(
                f"The detector was fitted on {', '.join(self.machines[best].channels[:20])}, and there is none of "
                f"those among {', '.join(series.channels[:20])}. `analyze --rename` maps names."
            )
        return self.machines[best].detect(series)


def _intervals(log_odds: Readings) -> list[tuple[int, int]]:
    """The run of places with the greatest sum, and any further ones that are convincing by themselves."""
    found: list[tuple[int, int]] = []
    log_odds, is_run = log_odds.copy(), np.triu(np.ones((PLACES + 1, PLACES + 1), dtype=bool), 1)
    while len(found) < MOST_EVENTS:
        sums = np.append(0, np.cumsum(log_odds))
        gains = np.where(is_run, sums - sums[:, None], -np.inf)
        first, last = divmod(int(gains.argmax()), PLACES + 1)
        if found and gains[first, last] < LEAST_EVIDENCE:
            break
        found.append((first, last))
        log_odds[first:last] = -1e6
    return sorted(found)
