"""A diagnosis in the file's own times, as JSON and as a page."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu.analysis.fitting import Fitted
from htsr_npu.analysis.joining import join_events
from htsr_npu.analysis.windows import Window, level_for
from htsr_npu.pages import write_page
from htsr_npu.series.plot import draw_all, marks, step_position
from htsr_npu.series.reader import Export
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.claim import URGENCIES, canonical

FORMAT_VERSION = 1
OVERVIEW_WIDTH, OVERVIEW_LANE, OVERVIEW_TICKS = 1216, 110, 5
PLOTTED_WINDOWS = 40


def diagnose(file: Path, model: str, export: Export, fitted: Fitted, windows: Sequence[Window]) -> dict[str, Any]:
    """`normal` only if every window was answered and none has a fault."""
    warnings = list(fitted.warnings)
    spelled = {canonical(name): name for name in [*fitted.series.channels, *fitted.equipment.causes]}
    events = []
    for event in join_events(windows):
        if unknown := [name for name in [event.cause, *event.channels] if name and name not in spelled]:
            warnings.append(f"The model names {', '.join(unknown)}, which it was not offered.")
        named = {
            "cause": spelled.get(event.cause, event.cause),
            "channels": [spelled.get(each, each) for each in event.channels],
        }
        events.append(asdict(event) | named | _place(export, fitted, event.start, event.end))
    claims = [window.claim for window in windows if window.claim]
    verdict = (
        "fault"
        if any(claim.verdict == "fault" for claim in claims)
        else "normal"
        if len(claims) == len(windows)
        else "unusable"
    )
    urgencies = [claim.urgency for claim in claims if claim.urgency and claim.verdict == verdict]
    return {
        "format_version": FORMAT_VERSION,
        "file": str(file),
        "model": model,
        "machine": fitted.machine,
        "level": level_for(fitted),
        "verdict": verdict,
        "urgency": max(urgencies, key=URGENCIES.index, default=None),
        "events": events,
        "unusable_windows": len(windows) - len(claims),
        "channels": {"shown": fitted.series.channels, "missing": fitted.missing, "unused": fitted.unused},
        "warnings": list(dict.fromkeys(warnings)),
        "notes": export.notes,
        "windows": [
            _place(export, fitted, each.start, each.end)
            | {
                "verdict": each.claim.verdict if each.claim else "unusable",
                "problem": each.problem,
                "answer": each.answer,
            }
            for each in windows
        ],
    }


def _place(export: Export, fitted: Fitted, start: int, end: int) -> dict[str, Any]:
    """`start` and `end` are the times of the first and last rows within the steps; `rows` are half-open, from 0."""
    first, last = np.searchsorted(fitted.rising_steps, [start, end]).tolist()
    # Steps that hold no row lie between two rows.
    ends = (first, last - 1) if first < last else (first - 1, first)
    times = [export.clock.iso(row) if export.clock else None for row in ends]
    return {"start": times[0], "end": times[1], "rows": [first, last], "steps": [start, end]}


def write_report(
    out: Path, diagnosis: dict[str, Any], export: Export, fitted: Fitted, windows: Sequence[Window], plot: PlotSettings
) -> None:
    series, length = fitted.series, len(fitted.series)

    wide = PlotSettings(width=OVERVIEW_WIDTH, height=min(640, 20 + OVERVIEW_LANE * len(series.channels)))
    ticks = [int(length * (tick + 0.5) / OVERVIEW_TICKS) for tick in range(OVERVIEW_TICKS if export.clock else 0)]
    overview = {
        "plots": draw_all(series, wide),
        "marks": marks([event["steps"] for event in diagnosis["events"]], length, wide.width),
        "unusable": marks([(each.start, each.end) for each in windows if not each.claim], length, wide.width),
        "times": [
            (100 * step_position(step, length, wide.width), _place(export, fitted, step, step + 1)["start"])
            for step in ticks
        ],
    }
    notable = [
        pair
        for pair in zip(diagnosis["windows"], windows, strict=True)
        if pair[0]["verdict"] != "normal" or len(windows) == 1
    ]
    details = [
        about
        | {
            "plots": draw_all(series.window(each.start, each.end), plot),
            "marks": marks(
                [(event.start, event.end) for event in (each.claim.events if each.claim else None) or []],
                each.end - each.start,
                plot.width,
            ),
        }
        for about, each in notable[:PLOTTED_WINDOWS]
    ]
    title = Path(diagnosis["file"]).name
    write_page(
        "analysis", out, title=title, diagnosis=diagnosis, overview=overview, details=details, notable=len(notable)
    )
