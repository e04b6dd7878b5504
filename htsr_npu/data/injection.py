"""Put a made-up fault into a window of real, normal running.

A fault is added to the readings, and never spliced in, so the channel keeps its own noise, gaps and resolution.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from htsr_npu.series.resolution import Resolution
from htsr_npu.series.scale import lead_of, noise_of, normal_band
from htsr_npu.series.series import LabelledSeries, Readings, Series, Span

# Shares of a window. A window ends now, so most faults are still going on at its end.
FAULT_SHARES, EARLIEST_START, LASTING_SHARE = (0.08, 0.88), 0.12, 0.7
# In halves of the normal band. Real faults run from barely outside it to a hundred times that.
SHIFT_SIZES = (1.2, 60)
# Smaller swings, noise and spikes are lost in a channel's own, and larger ones all fill the lane.
SWING_SIZES = (2.5, 10)
# A stuck sensor shows only where it was moving: its noise must be this share of half the band.
LEAST_NOISE_TO_STICK = 0.2
FEWEST_STEPS = 4

# Takes each step's place in the fault, above 0 and up to 1, and gives a change of about 1.
Shape = Callable[[Readings, np.random.Generator], Readings]


def _step(time: Readings, rng: np.random.Generator) -> Readings:
    return np.ones_like(time)


def _ramp(time: Readings, rng: np.random.Generator) -> Readings:
    return time ** rng.uniform(0.7, 1.3)


def _approach(time: Readings, rng: np.random.Generator) -> Readings:
    rise = 1 - np.exp(-time / _log_uniform(0.03, 0.6, rng))
    return rise / rise[-1]


def _oscillation(time: Readings, rng: np.random.Generator) -> Readings:
    return np.sin(2 * np.pi * time * min(len(time) / 4, _log_uniform(2, 20, rng)))


def _noise(time: Readings, rng: np.random.Generator) -> Readings:
    return rng.normal(0, 0.6, len(time))


def _spikes(time: Readings, rng: np.random.Generator) -> Readings:
    # The first and the last step spike too, so that the label is exact.
    places = [0, len(time) - 1, *rng.integers(len(time), size=min(len(time) // 4, int(rng.integers(3, 15))))]
    change = np.zeros_like(time)
    change[places] = rng.uniform(0.7, 1.3, len(places))
    return change


SHIFTS: dict[str, Shape] = {"step": _step, "ramp": _ramp, "approach": _approach}
SWINGS: dict[str, Shape] = {"oscillation": _oscillation, "noise": _noise, "spikes": _spikes}
STUCK = "stuck"
ODDS = {"step": 0.2, "ramp": 0.2, "approach": 0.32, "oscillation": 0.08, "noise": 0.08, "spikes": 0.06, STUCK: 0.06}


def inject_fault(normal: LabelledSeries, rng: np.random.Generator, kind: str | None = None) -> LabelledSeries | None:
    """The window with a fault of this `kind` from `ODDS`, or of any. None if no channel can show one."""
    series, length = normal.series, len(normal.series)
    steps = max(FEWEST_STEPS, round(length * _log_uniform(*FAULT_SHARES, rng)))
    earliest = min(length - steps, round(EARLIEST_START * length))
    start = length - steps if rng.random() < LASTING_SHARE else int(rng.integers(earliest, length - steps + 1))
    span = Span(start, start + steps)
    halves = {name: half for name in series.channels if (half := _half_band(series, name, span))}
    noisy = [name for name in halves if noise_of(_known(series.channel(name))) >= LEAST_NOISE_TO_STICK * halves[name]]
    if not halves or (kind == STUCK and not noisy):
        return None
    if kind is None:
        odds = np.array([share * (name != STUCK or bool(noisy)) for name, share in ODDS.items()])
        kind = str(rng.choice(list(ODDS), p=odds / odds.sum()))
    count = 1 if kind == STUCK else min(len(halves), int(rng.geometric(0.5 if kind in SHIFTS else 0.7)))
    channels = rng.permutation(noisy if kind == STUCK else list(halves))[:count].tolist()
    size = _log_uniform(*(SHIFT_SIZES if kind in SHIFTS else SWING_SIZES), rng)
    values = series.values.copy()
    for number, name in enumerate(channels):
        readings = values[:, series.channels.index(name)]
        if kind == STUCK:
            _stick(readings, span)
        else:
            # The first channel dates the fault, and the others follow it more or less.
            shape = (SHIFTS | SWINGS)[kind if number == 0 or kind in SWINGS else "approach"]
            gain = size * halves[name] * (rng.uniform(0.3, 1) if number else 1)
            _add(readings, span, gain * _shaped(shape, span, length, kind in SHIFTS, rng), rng)
    return replace(normal, series=replace(series, values=values), spans=[replace(span, channels=channels)])


def _half_band(series: Series, channel: str, span: Span) -> float:
    """Half the width of a channel's normal band. 0 for a channel that cannot show a fault in the span."""
    values, band = series.channel(channel), normal_band(series, channel)
    is_there = ~np.isnan(values)
    is_switch = len(np.unique(values[is_there])) <= 2
    if band is None or is_switch or not is_there[: span.start].any() or is_there[span.start : span.end].mean() < 0.5:
        return 0.0
    # A fault must stand out from what this very window does, too.
    wander = np.percentile(np.abs(values[is_there] - np.median(lead_of(values))), 90)
    return float(max((band[1] - band[0]) / 2, wander))


def _shaped(shape: Shape, span: Span, length: int, is_shift: bool, rng: np.random.Generator) -> Readings:
    steps = span.end - span.start
    change = shape(np.arange(1, steps + 1) / steps, rng)
    if is_shift and span.end < length:
        # What ends within the window recovers within its label.
        change = change * np.minimum(1, np.arange(steps, 0, -1) / max(1, steps * rng.uniform(0, 0.15)))
    return change


def _add(readings: Readings, span: Span, change: Readings, rng: np.random.Generator) -> None:
    resolution, inside = Resolution.of(readings), readings[span.start : span.end]
    change = change * rng.choice([-1, 1])
    if np.nanmin(readings) >= 0:
        # A flow or an absolute pressure does not go below zero.
        if np.nanmin(inside + change) < 0 <= np.nanmin(inside - change):
            change = -change
        change = np.maximum(change, -inside)
    dither = rng.uniform(-0.5, 0.5, len(inside))
    inside[:] = np.where(change == 0, inside, resolution.rounded(inside + change, dither))


def _stick(readings: Readings, span: Span) -> None:
    inside = readings[span.start : span.end]
    inside[~np.isnan(inside)] = _known(readings[: span.start])[-1]


def _known(values: Readings) -> Readings:
    return values[~np.isnan(values)]


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
