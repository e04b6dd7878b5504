"""Recognise a recording that was trained on, under any name, by one of its rows."""

import hashlib
from collections.abc import Mapping

import numpy as np

from htsr_npu.series.series import Series


def mark_of(series: Series) -> dict[str, str]:
    """The time and a digest of the first row that has a reading. Empty for a series without times."""
    rows = np.flatnonzero(~np.isnan(series.values).all(axis=1))
    return {} if series.times is None else {str(series.times[row]): _digest(series, row) for row in rows[:1]}


def has_a_mark(series: Series, marks: Mapping[str, str]) -> bool:
    if series.times is None or not marks:
        return False
    times = np.array(list(marks), dtype=series.times.dtype)
    known = set(marks.values())
    return any(_digest(series, row) in known for row in np.flatnonzero(np.isin(series.times, times)).tolist())


def _digest(series: Series, row: int) -> str:
    """Of rounded readings, since a copy may have been saved with fewer digits."""
    readings = sorted(f"{value:.5g}" for value in series.values[row] if not np.isnan(value))
    return hashlib.sha256(" ".join(readings).encode()).hexdigest()[:12]
