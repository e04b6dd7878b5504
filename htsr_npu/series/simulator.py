"""Series of a catalogue machine, in normal running or with one fault."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.task.catalogue import Effect, Machine, Sensor, Severity

LENGTHS = (500, 1000, 2000, 5000)
SEVERITY_SCALE: dict[Severity, float] = {"mild": 0.7, "moderate": 1.2, "severe": 2.0}
SHORTEST_FAULT, LONGEST_FAULT = 0.08, 0.4
LOAD_WANDER = 0.006


def simulate(machine: Machine, name: str, cause: str | None, rng: np.random.Generator) -> LabelledSeries:
    length = int(rng.choice(LENGTHS))
    load = _load(length, rng)
    readings = {channel: _normal_running(sensor, load, rng) for channel, sensor in machine.sensors.items()}
    units = {channel: sensor.unit for channel, sensor in machine.sensors.items()}

    def series() -> Series:
        return Series(list(readings), np.column_stack(list(readings.values())), units)

    if cause is None:
        return LabelledSeries(name, name, series(), [], trends={}, urgency="none")
    fault = machine.faults[cause]
    severity = list(SEVERITY_SCALE)[rng.integers(len(SEVERITY_SCALE))]
    start, end = _place(length, fault.lasting, rng)
    for channel, effect in fault.effects.items():
        size = effect.size * SEVERITY_SCALE[severity] * machine.sensors[channel].noise
        readings[channel][start:end] += size * _shape(effect, end - start, rng)
    return LabelledSeries(
        name,
        name,
        series(),
        [Span(start, end, cause, list(fault.effects))],
        trends={channel: effect.trend for channel, effect in fault.effects.items()},
        urgency=fault.urgency[severity],
        action=fault.action,
    )


def _load(length: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """The deviation from rated load: an operating point, and a slow wander about it."""
    cycles, phases = rng.uniform(0.5, 4, size=(3, 1)), rng.uniform(size=(3, 1))
    wander = np.sin(2 * np.pi * (cycles * np.linspace(0, 1, length) + phases)).sum(axis=0)
    return rng.uniform(-0.2, 0.1) + LOAD_WANDER * wander


def _normal_running(sensor: Sensor, load: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    rate = 1 / sensor.lag
    followed = load[0] + lfilter([rate], [1, rate - 1], load - load[0])
    return sensor.base + sensor.load_gain * followed + rng.normal(0, sensor.noise, len(load))


def _place(length: int, lasting: bool, rng: np.random.Generator) -> tuple[int, int]:
    if lasting:
        return int(length * rng.uniform(0.15, 1 - SHORTEST_FAULT)), length
    duration = int(length * rng.uniform(SHORTEST_FAULT, LONGEST_FAULT))
    start = int(rng.integers(length // 50, length - duration))
    return start, start + duration


def _shape(effect: Effect, steps: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """An effect of unit size. Each is visible from its first step to its last, so that the label can be read off."""
    progress = np.linspace(0, 1, steps)
    if effect.trend == "oscillating":
        return np.cos(np.pi * rng.integers(8, 20) * progress)
    if effect.trend == "spiking":
        spikes = rng.random(steps) < 15 / steps
        spikes[[0, -1]] = True
        return spikes * rng.uniform(0.6, 1, steps)
    return {"rising": 1, "falling": -1, "steady": 0}[effect.trend] * (0.6 + 0.4 * progress)
