"""The steps in which a sensor's readings move. A made-up reading that falls between them is easy to tell."""

from dataclasses import dataclass

import numpy as np

from htsr_npu.series.series import Readings

MOST_DECIMALS = 9
# Of a step. Exports round the levels of a coarse sensor.
STEP_TOLERANCE = 0.02


@dataclass(frozen=True)
class Resolution:
    """Readings lie a whole number of `step`s from `origin`, and have so many `decimals`. None means any."""

    origin: float
    step: float | None
    decimals: int | None
    is_single_precision: bool

    @classmethod
    def of(cls, values: Readings) -> "Resolution":
        """The coarsest resolution that all these readings keep to. There must be one reading."""
        levels = np.unique(values[~np.isnan(values)])
        decimals = next((each for each in range(MOST_DECIMALS) if (levels.round(each) == levels).all()), None)
        gaps = np.diff(levels)
        step = None
        # Levels that recur show that the steps are the sensor's, and not chance.
        if 2 <= len(gaps) < len(values) / 4:
            multiples = gaps / gaps.min()
            if (np.abs(multiples - multiples.round()) < STEP_TOLERANCE).all():
                step = float(np.ptp(levels) / multiples.round().sum())
        return cls(float(levels[0]), step, decimals, bool((levels.astype(np.float32) == levels).all()))

    def rounded(self, values: Readings, dither: Readings | float = 0.0) -> Readings:
        """The nearest readings that the sensor could give, after adding `dither` steps."""
        if self.step:
            values = self.origin + np.round((values - self.origin) / self.step + dither) * self.step
        if self.decimals is not None:
            values = values.round(self.decimals)
        return values.astype(np.float32).astype(float) if self.is_single_precision else values

    def fits(self, values: Readings) -> np.ndarray:
        """Whether the sensor could give each of these readings."""
        slack = 5 * STEP_TOLERANCE * self.step if self.step else 0
        return np.asarray(np.abs(self.rounded(values) - values) <= slack)
