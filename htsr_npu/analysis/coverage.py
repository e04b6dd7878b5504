"""How much of each channel the model could see. It may call only that normal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from htsr_npu.analysis.alignment import AlignedSeries

MIN_COVERAGE = 0.9
# A channel that is logged less often than the others is a whole line, if a window has this many of its readings.
FEWEST_READINGS = 50


@dataclass(frozen=True)
class Coverage:
    """`seen` is the share of each step, for each channel that the verdict is about. `least` is what a window needs."""

    seen: Mapping[str, np.ndarray]
    least: float

    @classmethod
    def of(cls, fitted: AlignedSeries, window: int, least: float = MIN_COVERAGE) -> "Coverage":
        seen = {name: _seen(fitted, name, window) for name in fitted.series.channels}
        seen |= {name: np.broadcast_to(0.0, len(fitted.series)) for name in fitted.missing if name not in seen}
        return cls({name: each for name, each in seen.items() if name not in fitted.waived}, least)

    def within(self, start: int, end: int) -> dict[str, float]:
        return {name: float(each[start:end].mean(dtype=float)) for name, each in self.seen.items()}

    def unseen(self, start: int, end: int) -> list[str]:
        return [name for name, share in self.within(start, end).items() if share < self.least]


def _seen(fitted: AlignedSeries, name: str, window: int) -> np.ndarray:
    if name in fitted.good_shares:
        return fitted.good_shares[name]
    present = ~np.isnan(fitted.series.channel(name))
    spacing = np.diff(np.flatnonzero(present))
    monitor = int(np.median(spacing)) if len(spacing) else 1
    if not 1 < monitor <= window / FEWEST_READINGS:
        return present
    steps = np.arange(len(present))
    return steps - np.maximum.accumulate(np.where(present, steps, -monitor)) < monitor


def stretches(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Spans that overlap or touch become one."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    return f"{np.floor(1000 * share + 1e-6) / 10:g}%"
