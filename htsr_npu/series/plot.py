"""Draw a series at the size at which the model sees it, so that no label is ever scaled down."""

import io
import math

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from htsr_npu.errors import HtsrError
from htsr_npu.series.series import Series
from htsr_npu.task.card import PlotSettings

# At 72 dots an inch, a point is a pixel.
DPI = 72
LEFT, RIGHT, BOTTOM = 46, 18, 20
NAME_HEIGHT = 14
SMALLEST_LANE = 40
COLOURS = ("#1f5fa8", "#c2410c", "#15803d", "#7e22ce")


def draw(series: Series, settings: PlotSettings) -> bytes:
    """A PNG with one lane a channel over a shared axis of steps."""
    width, height = settings.width, settings.height - BOTTOM
    lane = height / len(series.channels)
    if lane < SMALLEST_LANE:
        raise HtsrError(
            f"{len(series.channels)} channels are not readable in a plot {settings.height} pixels high. "
            f"Choose up to {height // SMALLEST_LANE} with --channel, or raise --plot-size."
        )
    # A user's matplotlibrc must not change what the model sees.
    with style.context("default"):
        figure = Figure(figsize=(width / DPI, settings.height / DPI), dpi=DPI)
        axes = figure.add_axes(
            (LEFT / width, BOTTOM / settings.height, 1 - (LEFT + RIGHT) / width, height / settings.height)
        )
        axes.set(xlim=(0, len(series)), ylim=(0, height), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(width // 50, steps=[1, 2, 5, 10], integer=True))
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
        axes.tick_params(labelsize=12, length=3, pad=2)
        axes.grid(axis="x", color="#dddddd", linewidth=1)
        for index, channel in enumerate(series.channels):
            unit = series.units.get(channel)
            title = f"{channel} ({unit})" if unit else channel
            top = height - index * lane
            _draw_lane(axes, series.values[:, index], title, top - lane, top, COLOURS[index % len(COLOURS)])
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    png = io.BytesIO()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(png, "PNG")
    return png.getvalue()


def _draw_lane(axes: Axes, values: NDArray[np.float64], title: str, bottom: float, top: float, colour: str) -> None:
    across = axes.get_yaxis_transform()
    axes.axhline(bottom, color="black", linewidth=0.8)
    axes.text(0.006, top - 2, title, transform=across, va="top", fontsize=11, parse_math=False)
    if np.isnan(values).all():
        return
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    floor, ceiling = bottom + 3, top - NAME_HEIGHT
    axes.plot(floor + (values - low) / (high - low or 1) * (ceiling - floor), color=colour, linewidth=0.8)
    for value, place in {high: ceiling, low: floor + 3}.items():
        axes.text(-0.008, place, _tick(value, high - low), transform=across, ha="right", va="center", fontsize=10)


def _tick(value: float, spread: float) -> str:
    """Enough digits to tell a lane's two ends apart, in the room that the margin has."""
    decimals = max(0, 1 - math.floor(math.log10(spread))) if spread else 1
    text = f"{value:.{decimals}f}"
    return text if len(text) <= 7 else f"{value:.2g}"
