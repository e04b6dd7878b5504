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
    """How much of each channel that the verdict is about was there to be seen.

    `seen` is the share of each step. `least` is what a window needs.
    """

    seen: Mapping[str, np.ndarray]
    least: float

    @classmethod
    def of(cls, aligned: AlignedSeries, window: int, least: float = MIN_COVERAGE) -> "Coverage":
        seen = {name: _seen(aligned, name, window) for name in aligned.series.channels}
        seen |= {name: np.broadcast_to(0.0, len(aligned.series)) for name in aligned.missing if name not in seen}
        return cls({name: each for name, each in seen.items() if name not in aligned.waived}, least)

    def within(self, start: int, end: int) -> dict[str, float]:
        """Each channel's share of the steps [start, end)."""
        return {name: float(each[start:end].mean(dtype=float)) for name, each in self.seen.items()}

    def unseen(self, start: int, end: int) -> list[str]:
        """The channels with too few readings in the steps [start, end)."""
        return [name for name, share in self.within(start, end).items() if share < self.least]


def _seen(aligned: AlignedSeries, name: str, window: int) -> np.ndarray:
    if name in aligned.good_shares:
        return aligned.good_shares[name]
    present = ~np.isnan(aligned.series.channel(name))
    spacing = np.diff(np.flatnonzero(present))
    interval = int(np.median(spacing)) if len(spacing) else 1
    if not 1 < interval <= window / FEWEST_READINGS:
        return present
    steps = np.arange(len(present))
    return steps - np.maximum.accumulate(np.where(present, steps, -interval)) < interval


def stretches(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join the spans that overlap or touch."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def percent(share: float) -> str:
    """Format a share, rounded down so that only the whole is 100%."""
    return f"{np.floor(1000 * share + 1e-6) / 10:g}%"
