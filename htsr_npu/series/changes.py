"""Find each channel's clearest changes in a window, from its readings alone.

Sizes are in halves of the channel's normal band. The constants were chosen on training and validation recordings.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from htsr_npu.series.detector import LONGEST_LULL, SHORTEST_EVENT, departures
from htsr_npu.series.scale import LEAD_SHARE
from htsr_npu.series.series import Readings, Series

FEWEST_READINGS = 8
# A shape is fitted to the means of so many equal parts of the window. The next two are counted in such places.
PLACES = 100
SETTLING_TIMES = (3, 8, 20)
SHORTEST_PULSE = 4
# Sizes beyond this are compressed for the fit, so that a huge change is dated by its beginning and not by its bulk.
LARGE = 15
# No fit counts as closer than this share of its size. A historian's straight lines would otherwise fit perfectly.
LEAST_MISFIT = 0.02
MOST_AUTOCORRELATION = 0.95
# Normal running drifts much more often than it jumps.
ABRUPT_WEIGHT = 2
# A change counts for less if it has almost nothing before it, or is over within this share of the window.
FLEETING_SHARE, DOUBTFUL_WEIGHT = 0.15, 0.25
# A drift through the whole window is no change, and is taken out where that makes the fit so many times closer.
DRIFT_GAIN = 3
# Some shape fits any channel. Below this, it is more often normal running than a fault.
CLEAR_STRENGTH = 4
# How far from the middle of a fixed band a reading has left it.
OUTSIDE = 1.1
# Shares of the window. Excursions that are this brief, and no further apart, are one train of spikes or swings.
BRIEF, TRAIN_GAP = 0.04, 0.11
SPIKY_SHARE = 0.25

# The words for each shape, going up and going down.
ABRUPT, SETTLING, STEADY = ("jumps", "drops"), ("rises", "falls"), ("drifts up", "drifts down")
SCATTER, SPIKES = ("swings", "goes quiet"), ("spikes up", "spikes down")


@dataclass(frozen=True)
class Change:
    """What a channel does over the steps [start, end), such as `drops`, and by how much.

    `strength` is the size times how clearly it stands out from the rest of what the channel does. A change
    `is_clear` if it is worth reporting by itself, and not only beside a stronger one.
    """

    channel: str
    shape: str
    start: int
    end: int
    size: float
    strength: float
    is_clear: bool


class _Shape(NamedTuple):
    words: tuple[str, str]
    first: int
    last: int


class _Fit(NamedTuple):
    """The shape that fits best. `explained` and `clarity` both compare it with the `rest` that it leaves."""

    shape: _Shape
    size: float
    rest: float
    explained: float
    clarity: float


def changes_in(series: Series) -> list[Change]:
    """The changes of all channels, the strongest first.

    Where a fixed band alone says what is normal, they are the stretches outside it. Any other channel has one change,
    which is the shape that fits it best.
    """
    lanes, steps = departures(series), np.arange(len(series))
    found = []
    for index, name in enumerate(series.channels):
        is_known = np.isfinite(series.values[:, index])
        if is_known.sum() < FEWEST_READINGS:
            continue
        if name in series.bands and name not in series.variation:
            found += _excursions(name, np.where(is_known, lanes[:, index], 0))
        else:
            found.append(_best_change(name, np.interp(steps, steps[is_known], lanes[is_known, index])))
    return sorted((each for each in found if np.isfinite(each.strength)), key=lambda each: -each.strength)


def _excursions(channel: str, lane: Readings) -> list[Change]:
    length, outside = len(lane), np.flatnonzero(np.abs(lane) > OUTSIDE)
    stretches: list[list[int]] = []
    was_brief = False
    for run in np.split(outside, np.flatnonzero(np.diff(outside) > LONGEST_LULL * length) + 1) if len(outside) else []:
        start, end = int(run[0]), int(run[-1]) + 1
        is_brief = len(run) < BRIEF * length
        if is_brief and was_brief and start - stretches[-1][1] <= TRAIN_GAP * length:
            stretches[-1][1] = end
        else:
            stretches.append([start, end])
        was_brief = is_brief
    changes = [_excursion(channel, lane[start:end], start) for start, end in stretches]
    # Noise leaves a band now and then, briefly and barely.
    return [each for each in changes if each.end - each.start >= SHORTEST_EVENT * length or each.size >= 2 * OUTSIDE]


def _excursion(channel: str, inside: Readings, start: int) -> Change:
    above, below = np.count_nonzero(inside > OUTSIDE), np.count_nonzero(inside < -OUTSIDE)
    size = float(np.median(np.abs(inside[np.abs(inside) > OUTSIDE])))
    if above + below < SPIKY_SHARE * len(inside):
        shape = SPIKES[int(below > above)]
    elif min(above, below) > 0:
        shape = SCATTER[0]
    else:
        shape = SETTLING[int(below > above)]
    return Change(channel, shape, start, start + len(inside), size, ABRUPT_WEIGHT * size**2, is_clear=True)


def _best_change(channel: str, lane: Readings) -> Change:
    """A change of level or, if that is the clearer, a change in how much the readings scatter."""
    places = min(PLACES, len(lane))
    edges = np.arange(places + 1) * len(lane) // places
    levels, scatters = (
        np.add.reduceat(values, edges[:-1]) / np.diff(edges)
        for values in (lane, np.abs(np.diff(lane, prepend=lane[1])))
    )
    level, beside_a_drift, scatter = _fit(levels), _fit(levels, drifts=True), _fit(scatters)
    if level.rest > DRIFT_GAIN * beside_a_drift.rest:
        level = beside_a_drift
    is_scatter = abs(scatter.size) > abs(level.size) / 2 and scatter.explained > level.explained
    fit = scatter if is_scatter else level
    words = SCATTER if is_scatter else fit.shape.words
    _, first, last = fit.shape
    strength = abs(fit.size) * fit.clarity * (ABRUPT_WEIGHT if words in (ABRUPT, SCATTER) else 1)
    if first <= LEAD_SHARE * places or (last < places and last - first < FLEETING_SHARE * places):
        strength *= DOUBTFUL_WEIGHT
    start, end = int(edges[first]), int(edges[last])
    return Change(channel, words[int(fit.size < 0)], start, end, abs(fit.size), strength, strength >= CLEAR_STRENGTH)


def _fit(values: Readings, drifts: bool = False) -> _Fit:
    shapes, curves, heights = _shapes(len(values), drifts)
    compressed = _without_background(LARGE * np.arcsinh(values / LARGE), drifts)
    weights = curves @ compressed
    best = int(np.abs(weights).argmax())
    height, rest = abs(weights[best]) * heights[best], compressed - weights[best] * curves[best]
    misfit = rest.std() + LEAST_MISFIT * height + 1e-9
    # A slow wander holds fewer independent readings than noise does, and so passes for a shape more easily.
    autocorrelation = np.clip(rest[1:] @ rest[:-1] / (rest @ rest + 1e-12), 0, MOST_AUTOCORRELATION)
    clarity = height / misfit * np.sqrt((1 - autocorrelation) / (1 + autocorrelation))
    size = curves[best] @ values * heights[best]
    return _Fit(shapes[best], float(size), float(rest.std()), float(abs(weights[best]) / misfit), float(clarity))


def _without_background(curves: Readings, drifts: bool) -> Readings:
    """One curve or a row of each, less its mean and, if it `drifts`, its straight line."""
    centred = curves - curves.mean(axis=-1, keepdims=True)
    if not drifts:
        return centred
    line = np.linspace(-1, 1, curves.shape[-1])
    return centred - np.multiply.outer(centred @ line, line) / (line @ line)


@lru_cache(8)
def _shapes(places: int, drifts: bool) -> tuple[list[_Shape], Readings, Readings]:
    """Each shape that is tried, its curve without the background and with a norm of 1, and how high that curve is."""
    place, shapes, curves = np.arange(places), [], []
    for first in range(SHORTEST_PULSE, places - 2):
        since = np.maximum(place - first + 1, 0)
        lasting = [(ABRUPT, since > 0), (STEADY, since)]
        lasting += [(SETTLING, 1 - np.exp(-since / time)) for time in SETTLING_TIMES]
        for words, curve in lasting:
            shapes.append(_Shape(words, first, places))
            curves.append(curve / curve.max())
        for last in range(first + SHORTEST_PULSE, places - 1):
            shapes.append(_Shape(ABRUPT, first, last))
            curves.append((place >= first) & (place < last))
    centred = _without_background(np.array(curves, float), drifts)
    norms = np.linalg.norm(centred, axis=1)
    return shapes, centred / norms[:, None], 1 / norms
