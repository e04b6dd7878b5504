"""An analysis as a page: the whole export with its faults marked, and the windows that are not normal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htsr_npu._base.pages import write_page
from htsr_npu.analysis.coverage import percent, stretches
from htsr_npu.analysis.diagnosis import Diagnosis
from htsr_npu.analysis.types import Analysis, WindowResult
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.inference.model import Model
from htsr_npu.series.measurements import measurements_of
from htsr_npu.series.plot import draw_all, marks, step_position

OVERVIEW_WIDTH, OVERVIEW_LANE, OVERVIEW_TICKS = 1216, 110, 5


def write_report(out: Path, analysis: Analysis, diagnosis: Diagnosis, model: Model, most_plots: int) -> None:
    """Write the page. Of the windows that are not normal, at most `most_plots` are drawn.

    With a screen, the windows that the `model` was asked about stand in place of the detector's faulty ones.
    """
    series, plot = diagnosis.aligned.series, model.card.plot or PlotSettings()
    is_measured = diagnosis.aligned.equipment.is_measured and not model.detector and not analysis.screen
    length = len(series)
    wide = PlotSettings(width=OVERVIEW_WIDTH, height=min(640, 20 + OVERVIEW_LANE * len(series.channels)))
    ticks = [int(length * (tick + 0.5) / OVERVIEW_TICKS) for tick in range(OVERVIEW_TICKS)]
    overview = {
        "plots": draw_all(diagnosis.aligned.in_file_units, wide),
        "marks": marks([event.steps for event in analysis.events], length, wide.width),
        "unusable": marks(stretches([each.steps for each in analysis.not_judged]), length, wide.width),
        "times": [
            (100 * step_position(step, length, wide.width), diagnosis.span(step, step + 1)["start"])
            for step in ticks
            if diagnosis.export.clock
        ],
    }
    notable = [each for each in analysis.windows if each.verdict != "normal" or len(analysis.windows) == 1]
    notable = [each for each in notable if not (analysis.screen and each.verdict == "fault")]
    drawn = {each.steps for each in sorted(notable, key=_rank)[:most_plots]}
    claimed = {each.start: each.claim.events for each in diagnosis.judgement.windows if each.claim}
    details = []
    for window in notable:
        start, end = window.steps
        if window.steps in drawn or (window.answer and window.verdict != "incomplete" and not window.is_overruled):
            plots = draw_all(series.window(start, end), plot) if window.steps in drawn else []
            events = [(event.start, event.end) for event in claimed.get(start) or []]
            measured = measurements_of(series.window(start, end)) if plots and is_measured else None
            details.append((window, plots, marks(events, end - start, plot.width), measured))
    write_page(
        "analysis",
        out,
        title=analysis.file.name if analysis.file else "Analysis",
        analysis=analysis,
        overview=overview,
        explained=list(_explained(analysis, diagnosis, plot, most_plots)),
        details=details,
        notable=len(notable),
        percent=percent,
    )


def _explained(
    analysis: Analysis, diagnosis: Diagnosis, plot: PlotSettings, most_plots: int
) -> Iterator[dict[str, Any]]:
    """Each of a screen's events, in the window that the model was asked about."""
    if (asked := diagnosis.explanations) is None or asked.shown is None:
        return
    for number, (event, (first, last), said) in enumerate(zip(analysis.events, asked.events, asked.found, strict=True)):
        start, end = said.window.start, said.window.end
        series, is_drawn = asked.shown.series.window(start, end), number < most_plots
        yield {
            "event": event,
            "plots": draw_all(series, plot) if is_drawn else [],
            "marks": marks([(first - start, min(last, end) - start)], end - start, plot.width),
            "measurements": measurements_of(series) if is_drawn and asked.shown.equipment.is_measured else None,
            "answer": said.window.answer,
        }


def _rank(window: WindowResult) -> tuple[bool, ...]:
    """The windows that are most worth a plot come first: the faults that the model saw for itself."""
    return window.verdict != "fault", window.is_overruled, not window.answer, not window.problem
