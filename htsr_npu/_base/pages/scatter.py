"""Lay out the faults that are found against the false alarms, for the macro in figures.html to draw."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 420, 280, 58, 400, 12, 236
COLOURS = ("#1f5fa8", "#c2410c", "#15803d", "#7e22ce", "#b8860b", "#0e7490", "#be185d", "#475569")
Point = tuple[float, float]


def scatter(
    points: Mapping[str, Point], across: str, curve: Sequence[Point] = (), in_percent: bool = False
) -> dict[str, Any]:
    """Each point is its false alarms and its share of the faults. The `curve` is what other thresholds would give."""
    widest = 1.0 if in_percent else max([1.0, *(x for x, _ in points.values())]) * 1.2
    unit = 10 ** math.floor(math.log10(widest / 4))
    tick = 0.25 if in_percent else next(unit * each for each in (1, 2, 5, 10) if 5 * unit * each >= widest)
    ticks = [tick * number for number in range(math.ceil(widest / tick) + 1)]

    def place(x: float, y: float) -> Point:
        return round(LEFT + (RIGHT - LEFT) * x / ticks[-1], 1), round(BOTTOM - (BOTTOM - TOP) * y, 1)

    return {
        "size": (WIDTH, HEIGHT),
        "frame": (LEFT, RIGHT, TOP, BOTTOM),
        "title": across,
        "across": [(place(x, 0)[0], f"{x:.0%}" if in_percent else f"{x:g}") for x in ticks],
        "up": [(place(0, y / 4)[1], f"{y / 4:.0%}") for y in range(5)],
        "curve": " ".join("{},{}".format(*place(x, y)) for x, y in curve if x <= ticks[-1]),
        "points": [
            (name, COLOURS[index % len(COLOURS)], *place(*each)) for index, (name, each) in enumerate(points.items())
        ],
    }
