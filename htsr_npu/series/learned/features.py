"""Describe a window in numbers for the trees: as a whole, place by place, and within an interval."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from htsr_npu.series.detector import departures
from htsr_npu.series.series import Readings, Series

# A window is divided into so many places, which is how finely a fault is located.
PLACES = 64
EDGE, REACHES = 4, (-8, -3, -1, 1, 3, 8)
# Below every real feature, for a lane without readings.
ABSENT = -99.0
TINY = 1e-6


@dataclass(frozen=True)
class WindowFeatures:
    """A window's lanes, measured in halves of their normal bands, as the plots show them.

    `level`, `scatter` and `peak` are places by lanes. `relative` is each lane's range as a share of its level.
    """

    level: Readings
    scatter: Readings
    peak: Readings
    relative: Readings
    is_live: np.ndarray

    @classmethod
    def of(cls, series: Series) -> "WindowFeatures":
        is_there = ~np.isnan(series.values)
        lanes, steps = departures(series), np.arange(len(series))
        relative = np.zeros(len(series.channels))
        for index in np.flatnonzero(is_there.any(axis=0)):
            known = series.values[is_there[:, index], index]
            relative[index] = np.ptp(known) / (abs(known.mean()) + TINY)
            lanes[:, index] = np.interp(steps, steps[is_there[:, index]], lanes[is_there[:, index], index])
        if len(lanes) < 2 * PLACES:
            lanes = lanes[np.arange(2 * PLACES) * len(lanes) // (2 * PLACES)]
        edges = np.arange(PLACES) * len(lanes) // PLACES
        counts = np.diff(edges, append=len(lanes))[:, None]
        level = np.add.reduceat(lanes, edges) / counts
        scatter = np.add.reduceat(np.abs(np.diff(lanes, axis=0, prepend=lanes[:1])), edges) / counts
        return cls(
            level, scatter, np.maximum.reduceat(np.abs(lanes), edges), relative, np.asarray(is_there.any(axis=0))
        )

    def whole(self) -> Readings:
        """For the verdict: each lane's figures, and their extremes and means over the lanes."""
        level, shape, steps = self.level, self._shape, np.diff(self._shape, axis=0)
        before = np.arange(1, PLACES)[:, None]
        # The best single step, as a share of the range.
        split = np.abs(np.cumsum(shape - shape.mean(axis=0), axis=0)[:-1]) / np.sqrt(before * (1 - before / PLACES))
        quarters, scatter = shape.reshape(4, -1, shape.shape[1]), self._quarters(self.scatter)
        sizes = [
            level.max(axis=0),
            level.min(axis=0),
            np.abs(level).max(axis=0),
            level[-EDGE:].mean(axis=0),
            np.abs(level[-EDGE:].mean(axis=0)),
            np.abs(level[-2:].mean(axis=0) - level[-16:-8].mean(axis=0)),
            self._range * split.max(axis=0),
            self._range * np.abs(steps).max(axis=0),
            self.peak.max(axis=0),
            scatter[0],
            scatter.max(axis=0),
        ]
        shapes = [
            split.max(axis=0),
            split.argmax(axis=0),
            np.abs(steps).max(axis=0),
            np.abs(steps).sum(axis=0),
            np.abs(shape[-1]),
            *np.ptp(quarters, axis=1),
            np.log((scatter.max(axis=0) + TINY) / (scatter[0] + TINY)),
            np.log((scatter.min(axis=0) + TINY) / (scatter[0] + TINY)),
            np.log(self.relative + TINY),
        ]
        by_lane = np.array([*np.arcsinh(sizes), *shapes])
        return np.concatenate([self._pooled(by_lane).ravel(), by_lane[:, self._leader], self._masked(by_lane).ravel()])

    def by_place(self) -> Readings:
        """For the fault's time: a row for each place."""
        shape, padded = self._shape, np.pad(self._shape, ((max(REACHES),) * 2, (0, 0)), "edge")
        places, usual = np.arange(PLACES), self.scatter[: 2 * EDGE].mean(axis=0) + TINY
        own = [np.arcsinh(self.level), np.log((self.scatter + TINY) / usual)]
        rising = np.maximum.accumulate(shape) - np.minimum.accumulate(shape)
        others = [
            np.arcsinh(self.peak),
            np.arcsinh(rising * self._range),
            rising,
            np.maximum.accumulate(np.abs(shape[::-1]))[::-1],
            shape,
            shape - shape[-EDGE:].mean(axis=0),
            *(padded[places + max(REACHES) + reach] - shape for reach in REACHES),
        ]
        by_lane = np.abs(np.stack([*own, *others], axis=1))
        return np.column_stack(
            [
                places,
                np.full(PLACES, np.arcsinh(self._range[self._leader])),
                self._pooled(by_lane).reshape(PLACES, -1),
                by_lane[..., self._leader],
                self._masked(np.stack(own, axis=1)).reshape(PLACES, -1),
            ]
        )

    def within(self, first: int, last: int) -> Readings:
        """For the cause: how each lane behaves over the places from `first` up to `last`."""
        level, shape = self.level[first:last], self._shape[first:last]
        sizes = [level.mean(axis=0), level.max(axis=0), level.min(axis=0), self.peak[first:last].max(axis=0)]
        sizes += [self.scatter[first:last].mean(axis=0), level.std(axis=0)]
        return self._masked(np.array([*np.arcsinh(sizes), shape[0], shape[len(shape) // 2], shape[-1]])).ravel()

    @cached_property
    def _range(self) -> Readings:
        return np.ptp(self.level, axis=0) + TINY

    @cached_property
    def _shape(self) -> Readings:
        """Each lane from where it starts, as a share of its range."""
        return (self.level - self.level[:EDGE].mean(axis=0)) / self._range

    @cached_property
    def _leader(self) -> int:
        """The lane that strays furthest."""
        return int(np.argmax(np.where(self.is_live, self.peak.max(axis=0), -1)))

    def _quarters(self, by_place: Readings) -> Readings:
        return by_place.reshape(4, -1, by_place.shape[1]).mean(axis=1)

    def _pooled(self, by_lane: Readings) -> Readings:
        live = by_lane[..., self.is_live] if self.is_live.any() else by_lane
        return np.stack([live.max(axis=-1), live.mean(axis=-1), live.min(axis=-1)], axis=-1)

    def _masked(self, by_lane: Readings) -> Readings:
        return np.where(self.is_live, by_lane, ABSENT)


def places_of(start: float, end: float, length: int) -> tuple[int, int]:
    """The places that an interval of steps covers, and at least one."""
    first = min(PLACES - 1, round(start / length * PLACES))
    return first, max(first + 1, round(end / length * PLACES))
