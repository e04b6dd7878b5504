"""Lay out curves over steps, for the report's template to draw as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 380, 190
LEFT, RIGHT, TOP, BOTTOM = 52, 356, 8, 168
# A longer curve is drawn as the means of up to this many stretches, over the band of their extremes.
MAX_POINTS = 150
MAX_DOTS = 30


@dataclass(frozen=True)
class Curve:
    """One run's values of one metric."""

    label: str
    colour: str
    steps: Sequence[int]
    values: Sequence[float]


@dataclass(frozen=True)
class Line:
    """A curve in the chart's coordinates. `band` outlines its extremes, where it was too long to draw whole."""

    curve: Curve
    points: str
    band: str
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """A chart that is ready to draw. `across` and `up` are its axes' ticks, each a position and a label.

    `blind` is the position and the value of a blind policy's reward.
    """

    title: str
    lines: list[Line]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    blind: tuple[float, float] | None = None


def chart(
    title: str, curves: Sequence[Curve], last_step: int, from_zero: bool = False, blind: float | None = None
) -> Chart:
    """Fit curves into one chart, whose horizontal axis runs from 0 to `last_step`."""
    low = min(0 if from_zero else np.inf, *(min(curve.values) for curve in curves))
    high = max(max(curve.values) for curve in curves)
    low, high = (low, high) if blind is None else (min(low, blind), max(high, blind))
    flat = high - low <= 1e-9 * max(abs(high), 1e-3)
    heights = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high + (abs(high) / 2 or 1) * flat)
    last_step = max(1, last_step)
    steps = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, last_step)

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * float(step) / last_step, 1)

    def y(value: float) -> float:
        return round(float(BOTTOM - (BOTTOM - TOP) * (value - heights[0]) / (heights[-1] - heights[0])), 1)

    lines = []
    for curve in curves:
        # As many steps in each mean, or one end of the curve would look noisier than the other.
        count = math.ceil(len(curve.steps) / math.ceil(len(curve.steps) / MAX_POINTS))
        places = [x(part.mean()) for part in np.array_split(np.array(curve.steps), count)]
        parts = np.array_split(np.array(curve.values, float), count)
        means, tops, bottoms = (
            list(zip(places, (y(measure(part)) for part in parts), strict=True))
            for measure in (np.mean, np.max, np.min)
        )
        band = _joined([*tops, *reversed(bottoms)]) if count < len(curve.steps) else ""
        lines.append(Line(curve, _joined(means), band, means if count <= MAX_DOTS else []))
    across = [(x(step), f"{step:,.0f}") for step in steps if 0 <= step <= last_step]
    up = [(y(value), f"{value + 0:.4g}") for value in heights]
    return Chart(title, lines, across, up, None if blind is None else (y(blind), blind))


def _joined(points: Sequence[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)
