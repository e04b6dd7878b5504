"""A backtest as a page: the figures beside the baselines', what other rules would give, and the worst mistakes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.pages import write_page
from htsr_npu._base.pages.scatter import scatter
from htsr_npu.analysis.alarms import AlarmRule
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.backtest import wording
from htsr_npu.analysis.backtest.outcomes import Outcome
from htsr_npu.analysis.backtest.tuning import ALARM_SHARES, AnsweredRecording, Trial
from htsr_npu.analysis.backtest.types import Backtest
from htsr_npu.analysis.events import MergedEvent
from htsr_npu.analysis.judging import Judgement
from htsr_npu.analysis.sources import NamedSource
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.series.plot import draw_all, marks

MISTAKES_OF_A_KIND = 5


def write_backtest_page(
    out: Path,
    result: Backtest,
    rule: AlarmRule,
    tried: Sequence[Trial],
    recordings: Sequence[AnsweredRecording],
    judgements: Sequence[Judgement],
    outcomes: Sequence[Outcome],
    read: Callable[[NamedSource], AlignedSeries],
) -> None:
    """`read` gives a recording's readings again, for the few that are drawn."""
    document = result.to_dict()
    chart = None
    if result.faults and result.normal_hours:
        rows = wording.named_figures(document)
        points = {
            name: (each["false_alarms_per_day"], each["detected_share"])
            for name, each in rows.items()
            if each["normal_hours"]
        }
        chart = scatter(points, "false alarms a day", _frontier(tried))
    events = {one.source.name: each.events for one, each in zip(recordings, judgements, strict=True)}
    write_page(
        "backtest",
        out,
        title=f"Backtest of {Path(document['model']).name or document['model']}",
        result=result,
        rule=rule,
        header=wording.HEADER,
        rows=wording.rows_of(document),
        sentences=wording.causes_and_calls(result),
        chart=chart,
        names_a_cause=wording.names_a_cause(result.confusion),
        mistakes=[_drawn(*each, events[each[0].source.name], read) for each in _worst(recordings, outcomes)],
    )


def _frontier(tried: Sequence[Trial]) -> list[tuple[float, float]]:
    """Steps up to each rule that finds more than any with fewer false alarms, and is not on most of the time."""
    corners: list[tuple[float, float]] = []
    usable = (
        each for _, each in tried if each.normal_hours and (each.normal_share_under_alarm or 0) <= ALARM_SHARES[1]
    )
    for rate, share in sorted((each.false_alarms_per_day or 0, each.detected_share or 0) for each in usable):
        best = corners[-1][1] if corners else share
        corners += [(rate, best), (rate, max(best, share))]
    return corners


def _worst(
    recordings: Sequence[AnsweredRecording], outcomes: Sequence[Outcome]
) -> Iterator[tuple[AnsweredRecording, str, int, int]]:
    """The longest faults that were missed, and the surest false alarms."""
    pairs = list(zip(recordings, outcomes, strict=True))
    missed = [(recording, each) for recording, outcome in pairs for each in outcome.missed]
    for recording, fault in sorted(missed, key=lambda pair: pair[1].start - pair[1].end)[:MISTAKES_OF_A_KIND]:
        yield recording, f"Missed: {fault.cause or 'a fault'}", fault.start, fault.end
    false = [(recording, each) for recording, outcome in pairs for each in outcome.false_alarms]
    for recording, event in sorted(false, key=lambda pair: -(pair[1].probability or 0))[:MISTAKES_OF_A_KIND]:
        sureness = "" if event.probability is None else f", with a fault probability of {event.probability:.3f}"
        yield recording, f"False alarm{sureness}", event.start, event.end


def _drawn(
    recording: AnsweredRecording,
    title: str,
    start: int,
    end: int,
    events: Sequence[MergedEvent],
    read: Callable[[NamedSource], AlignedSeries],
) -> dict[str, Any]:
    """The window in which the mistake starts nearest to the middle, as the model saw it."""
    series, plot = read(recording.source).series, PlotSettings()
    holding = [each for each in recording.windows if each.start <= start < each.end]
    window = min(holding, key=lambda each: abs(each.start + each.end - 2 * start))

    def within(spans: Sequence[Any]) -> list[tuple[float, float]]:
        met = [each for each in spans if each.start < window.end and each.end > window.start]
        steps = [(max(0, each.start - window.start), each.end - window.start) for each in met]
        return marks(steps, window.end - window.start, plot.width)

    assert series.times is not None
    return {
        "title": title,
        "name": recording.source.name,
        "when": " to ".join(np.datetime_as_string(series.times[[start, end - 1]], "s")).replace("T", " "),
        "plots": draw_all(series.window(window.start, window.end), plot),
        "marks": within(events),
        "truth": within(recording.timeline.faults),
    }
