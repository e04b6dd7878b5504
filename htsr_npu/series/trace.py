"""The line that stands for a channel in a plot: a few points a pixel, with its extremes and its gaps kept."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htsr_npu.series.series import Readings, Series

# Times a channel's usual spacing.
GAP = 3
PAUSE = 10


@dataclass(frozen=True)
class Trace:
    """The points of a channel's line.

    NaN in `values` breaks the line. `lone` are the steps of readings that have a gap on both sides.
    """

    steps: NDArray[np.int64]
    values: Readings
    lone: NDArray[np.int64]


def pauses(series: Series) -> NDArray[np.int64]:
    """The steps before which the recording stood still: time is missing there, though no step is."""
    if series.times is None or (usual := series.step_seconds) is None:
        return np.array([], dtype=np.int64)
    return np.flatnonzero(np.diff(series.times) / np.timedelta64(1, "s") > PAUSE * usual) + 1


def trace(series: Series, values: Readings, pixels: int) -> Trace:
    """Thin a channel to the first, last, lowest and highest reading of each pixel."""
    steps = np.flatnonzero(~np.isnan(values))
    spacing = np.diff(steps)
    # A channel that is logged less often than the others is still one line.
    usual = np.median(spacing) if len(spacing) > 1 else 1
    broken = (spacing > (1 if usual == 1 else GAP * usual)) | (
        np.diff(np.searchsorted(pauses(series), steps, "right")) > 0
    )
    stretch = np.cumsum(np.append(0, broken))
    cell = stretch * pixels + steps * pixels // len(values)
    by_value = np.lexsort((values[steps], cell))
    first = np.flatnonzero(np.diff(cell, prepend=-1))
    last = np.append(first[1:], len(cell)) - 1
    kept = np.unique([first, by_value[first], by_value[last], last])
    breaks = np.flatnonzero(np.diff(stretch[kept])) + 1
    lone = steps[np.bincount(stretch)[stretch] == 1]
    return Trace(np.insert(steps[kept], breaks, 0), np.insert(values[steps[kept]], breaks, np.nan), lone)
