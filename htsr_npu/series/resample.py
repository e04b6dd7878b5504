"""Put a series on an even grid of time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from htsr_npu.errors import UsageError
from htsr_npu.series.reader.blocks import MAX_CELLS
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.series.series import Series


def parse_step(text: str) -> np.timedelta64:
    try:
        step = pd.Timedelta(text.lower().replace("d", "D") if text.lower().endswith("d") else text.lower())
    except ValueError:
        step = pd.Timedelta(0)
    if not text[-1:].isalpha() or not step >= pd.Timedelta(milliseconds=1):
        raise UsageError(f"--resample is {text!r}. Give a time with its unit, such as 30s, 10min or 1h.")
    return np.timedelta64(step.to_pytimedelta())


def resample(series: Series, step: np.timedelta64) -> tuple[Series, np.ndarray]:
    """The mean of each step, with a gap where there is no reading, and the step that each row went into."""
    if series.times is None:
        raise Unreadable("it has no dates, so it cannot be resampled.")
    epoch = np.datetime64(0, "us")
    bins = (series.times - epoch) // step
    first, bins = bins.min(), bins - bins.min()
    length = int(bins.max()) + 1
    if length * len(series.channels) > MAX_CELLS:
        raise Unreadable(f"--resample would give it {length:,} steps. Choose a longer step, or look for a stray date.")
    values = np.empty((length, len(series.channels)), order="F")
    for index, readings in enumerate(series.values.T):
        known = ~np.isnan(readings)
        counts = np.bincount(bins[known], minlength=length)
        values[:, index] = np.bincount(bins[known], readings[known], length) / np.where(counts, counts, np.nan)
    return replace(series, values=values, times=epoch + (first + np.arange(length)) * step), bins
