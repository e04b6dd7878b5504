"""A multichannel series and what is known about it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from htsr_npu.task.claim import Trend, Urgency


@dataclass(frozen=True)
class Series:
    """`values` is steps by channels, with NaN for a missing reading."""

    channels: list[str]
    values: NDArray[np.float64]
    units: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def window(self, start: int, end: int) -> "Series":
        return Series(self.channels, self.values[start:end], self.units)


@dataclass(frozen=True)
class Span:
    """A fault over the steps [start, end). None means not labelled."""

    start: int
    end: int
    cause: str | None = None
    channels: list[str] | None = None


@dataclass(frozen=True)
class LabelledSeries:
    """No spans means normal. None means not labelled. `source` is what must not be shared between splits."""

    id: str
    source: str
    series: Series
    spans: list[Span]
    trends: dict[str, Trend] | None = None
    urgency: Urgency | None = None
    action: str | None = None
