"""Simulate the readings of a machine that is described in a YAML file.

Signals are worked out as levels: 0 in the middle of a channel's normal band, and 1 at its top.
"""

import math

import numpy as np
from scipy.signal import lfilter

from htsr_npu.series.scenario import Scenario, ScenarioOptions, plan
from htsr_npu.series.series import BenignEvent, LabelledSeries, Readings, Series, Span
from htsr_npu.task.catalogue import Effect, Machine, Sensor

SEVERITY_SCALE = {"mild": 1.0, "moderate": 1.6, "severe": 2.5}
# An effect starts at this share of its size, so that the start of a label can be read off the plot.
ONSET = 0.65
NOISE_INSIDE_THE_BAND = 3.5


def simulate(
    machine: Machine, name: str, cause: str | None, rng: np.random.Generator, variety: ScenarioOptions | None = None
) -> LabelledSeries:
    """Simulate one labelled series, with a fault of this `cause` or with none."""
    scenario = plan(machine, cause, variety or ScenarioOptions(), rng)
    trends = {key: trend for span in scenario.spans for key, trend in machine.faults[str(span.cause)].signature.items()}
    return LabelledSeries(name, name, readings_of(machine, scenario, rng), scenario.spans, trends, scenario.routines)


def readings_of(machine: Machine, scenario: Scenario, rng: np.random.Generator) -> Series:
    """Make the readings of a scenario. A fault changes the steps of its span and no others."""
    load = _load(machine, scenario, rng)
    levels = {name: _running(sensor, load, scenario, rng) for name, sensor in machine.sensors.items()}
    for span in scenario.spans:
        _apply_fault(machine, span, levels, rng)
    values = np.column_stack([_in_units(sensor, levels[name]) for name, sensor in machine.sensors.items()])
    units = {name: sensor.unit for name, sensor in machine.sensors.items() if sensor.unit}
    return Series(list(levels), values, units, {name: sensor.normal for name, sensor in machine.sensors.items()})


def _load(machine: Machine, scenario: Scenario, rng: np.random.Generator) -> Readings:
    """From -1 to 1: an operating point, a slow wander, the day's cycle and any change of set point."""
    steps = np.arange(scenario.length)
    point = np.full(scenario.length, rng.uniform(-0.45, 0.45))
    for change in (each for each in scenario.routines if each.kind == "load_change"):
        before, after = rng.choice([-1, 1]) * rng.uniform(0.35, 0.6, 2)
        point = np.interp(steps, [change.start, change.end], [before, -after])
    day = 0.15 * np.sin(2 * np.pi * (steps / machine.cycle + rng.random())) if machine.cycle else 0
    return point + day + 0.25 * _wander(scenario.length, rng)


def _wander(length: int, rng: np.random.Generator) -> Readings:
    cycles, phases = rng.uniform(0.5, 6, size=(4, 1)), rng.uniform(size=(4, 1))
    return np.sin(2 * np.pi * (cycles * np.linspace(0, 1, length) + phases)).mean(axis=0)


def _running(sensor: Sensor, load: Readings, scenario: Scenario, rng: np.random.Generator) -> Readings:
    rate = 1 / sensor.lag
    followed = load[0] + lfilter([rate], [1, rate - 1], load - load[0])
    level = sensor.load * followed + (1 - abs(sensor.load)) * _wander(len(load), rng)
    level = level * (1 - NOISE_INSIDE_THE_BAND * sensor.noise) + rng.normal(0, sensor.noise, len(load))
    for routine in scenario.routines:
        if routine.kind == "shutdown":
            _shut_down(sensor, routine, level)
    return level


def _shut_down(sensor: Sensor, stop: BenignEvent, level: Readings) -> None:
    if sensor.stopped is not None:
        low, high = sensor.normal
        steps = stop.end - stop.start
        stopped = _envelope(steps, min(3 * sensor.lag, steps // 3), recovers=True)
        level[stop.start : stop.end] += stopped * (
            (2 * sensor.stopped - low - high) / (high - low) - level[stop.start : stop.end]
        )


def _apply_fault(machine: Machine, span: Span, levels: dict[str, Readings], rng: np.random.Generator) -> None:
    fault, steps = machine.faults[str(span.cause)], span.end - span.start
    scale = SEVERITY_SCALE[str(span.severity)] * rng.uniform(0.93, 1.07)
    # The channels of one fault swing and spike together.
    swing = np.cos(np.pi * rng.integers(8, 18) * np.linspace(0, 1, steps))
    spikes = np.zeros(steps)
    moments = np.linspace(0, steps - 1, rng.integers(9, 16))
    moments[1:-1] += rng.uniform(-0.4, 0.4, len(moments) - 2) * moments[1]
    spikes[moments.round().astype(int)] = rng.uniform(ONSET, 1, len(moments))
    soonest = min(effect.delay for effect in fault.effects.values())
    for channel, effect in fault.effects.items():
        delay = round((effect.delay - soonest) * steps)
        level = levels[channel][span.start + delay : span.end]
        shapes = {"oscillating": swing, "spiking": spikes}
        if effect.trend in shapes:
            level += scale * effect.size * shapes[effect.trend][delay:]
        else:
            _shift(level, effect, scale, min(machine.sensors[channel].lag, steps // 20), recovers=not fault.lasting)


def _shift(level: Readings, effect: Effect, scale: float, lag: int, recovers: bool) -> None:
    size = scale * effect.size * (1 if effect.trend == "rising" else -1)
    if effect.frozen:
        level[:] = size
    else:
        level += size * np.linspace(ONSET, 1, len(level)) * _envelope(len(level), lag, recovers)


def _envelope(steps: int, lag: int, recovers: bool) -> Readings:
    """Up to 1 within `lag` steps and, if it recovers, down again before the end. Never 0."""
    rise = np.sqrt(np.minimum(1, np.arange(1, steps + 1) / max(1, lag)))
    return rise * rise[::-1] if recovers else rise


def _in_units(sensor: Sensor, level: Readings) -> Readings:
    low, high = sensor.normal
    values = (low + high) / 2 + level * (high - low) / 2
    if sensor.stopped == 0 and low > 0:
        # What is 0 at a standstill, such as a speed or a flow, does not go below it.
        values = np.maximum(values, 0)
    return values.round(2 - math.floor(math.log10(high - low)))
