"""Look for what would give an injected fault away without its being a fault: the seam of the injection."""

from collections import Counter
from pathlib import Path

import numpy as np

from htsr_npu.data.examples import Example
from htsr_npu.series.resolution import Resolution
from htsr_npu.series.series import Readings, Series
from htsr_npu.series.store import read_series, series_path
from htsr_npu.task.claim import Event

OFF_GRID, JUMP = "readings finer than the sensor's", "a jump in most channels at the fault's start"
# Real faults show each sign now and then, and a bad injection nearly always.
LARGEST_SHARE = 0.3
FEWEST_READINGS, FEWEST_CHANNELS = 30, 3


class Seams:
    """Counts the injected series of a dataset, and those among them that show each sign of a seam."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.signs = Counter[str]()
        self.checked: set[str] = set()

    def add(self, example: Example) -> None:
        path, events = series_path(self.folder, example.series_id), example.truth.events
        if example.is_injected and events and example.series_id not in self.checked and path.is_file():
            self.checked.add(example.series_id)
            self.signs.update(_signs(read_series(path), events[0]))

    def shares(self) -> dict[str, float]:
        """The share of the injected series with each sign. Empty if nothing was injected."""
        return {sign: self.signs[sign] / len(self.checked) for sign in (OFF_GRID, JUMP) if self.checked}


def _signs(series: Series, fault: Event) -> list[str]:
    start, end = int(fault.start), int(fault.end)
    live = [values for values in series.values.T if not np.isnan(values).all()]
    jumps = [_jumps_at(values, start) for values in live]
    found = {
        OFF_GRID: any(_is_off_grid(values, start, end) for values in live),
        # A piece of another recording starts at another level in every channel, and a fault seldom does.
        JUMP: len(live) >= FEWEST_CHANNELS and np.mean(jumps) > 0.5,
    }
    return [sign for sign, is_there in found.items() if is_there]


def _is_off_grid(values: Readings, start: int, end: int) -> bool:
    outside, inside = (each[~np.isnan(each)] for each in (np.delete(values, slice(start, end)), values[start:end]))
    if len(outside) < FEWEST_READINGS or len(np.unique(outside)) < 3 or not len(inside):
        return False
    return bool(Resolution.of(outside).fits(inside).mean() < 0.5)


def _jumps_at(values: Readings, step: int) -> bool:
    changes = np.abs(np.diff(values))
    if step < 1 or np.isnan(changes[step - 1]):
        return False
    # The channel's changes after the step count too, so that the steep start of a fault is no jump.
    return bool(changes[step - 1] > 2 * np.nanmax(np.delete(changes, step - 1), initial=0))
