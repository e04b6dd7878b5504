"""Compare one recording's events with its faults, and add up many recordings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from htsr_npu.analysis.coverage import stretches
from htsr_npu.analysis.events import MergedEvent
from htsr_npu.data.sources.labeller import mask_of, stretches_of
from htsr_npu.series.series import Readings, Series, Span
from htsr_npu.series.trace import PAUSE

HOUR, DAY = 3600, 86_400
RESAMPLES = 2000
Z_95 = 1.96
MISSED, NORMAL, NOT_NAMED = "missed", "normal", "not named"


@dataclass(frozen=True)
class Timeline:
    """What is known of each step of a recording.

    `seconds` is each step's time from the first. `normal_seconds` is how much normal running came before each step.
    """

    faults: Sequence[Span]
    seconds: Readings
    normal_seconds: Readings

    @classmethod
    def of(cls, series: Series, spans: Sequence[Span], is_unknown: np.ndarray, is_judged: np.ndarray) -> "Timeline":
        """Normal time is that of the steps which are labelled so, have a reading, and were judged.

        A pause in the recording is no time of any kind. Faults that only unknown steps part are one.
        """
        assert series.times is not None
        seconds, usual = (series.times - series.times[0]) / np.timedelta64(1, "s"), series.step_seconds or 0
        lasts = np.diff(seconds, append=seconds[-1] + usual)
        lasts = np.where((lasts < 0) | (lasts > PAUSE * usual), usual, lasts)
        is_faulty = mask_of([(span.start, span.end) for span in spans], len(series))
        faults = []
        for first, last in stretches_of(is_faulty | is_unknown):
            if own := [span for span in spans if first <= span.start < last]:
                longest = max(own, key=lambda span: span.end - span.start)
                faults.append(Span(min(span.start for span in own), max(span.end for span in own), longest.cause))
        is_normal = ~is_faulty & ~is_unknown & is_judged & ~np.isnan(series.values).all(axis=1)
        return cls(faults, seconds, np.append(0, np.cumsum(lasts * is_normal)))

    def normal_within(self, start: int, end: int) -> float:
        return float(self.normal_seconds[end] - self.normal_seconds[start])


@dataclass(frozen=True)
class Outcome:
    """How one recording went. `causes` counts the pairs of a true cause and a claimed one."""

    delays: list[float]
    missed: list[Span]
    false_alarms: list[MergedEvent]
    normal_seconds: float
    alarm_seconds: float
    causes: Counter[tuple[str, str]]

    @property
    def counts(self) -> list[float]:
        found = len(self.delays)
        return [found + len(self.missed), found, len(self.false_alarms), self.normal_seconds, self.alarm_seconds]


def outcome_of(timeline: Timeline, events: Sequence[MergedEvent], agreement: int = 1) -> Outcome:
    """A fault is found if an event overlaps it. An event that overlaps none, but some normal time, is a false alarm."""
    starts, ends = (np.array([getattr(each, edge) for each in events], dtype=int) for edge in ("start", "end"))
    delays, missed, causes, is_true = [], [], Counter[tuple[str, str]](), np.zeros(len(events), dtype=bool)
    for fault in timeline.faults:
        overlaps = np.minimum(ends, fault.end) - np.maximum(starts, fault.start)
        if not (overlaps > 0).any():
            missed.append(fault)
            causes[fault.cause or NOT_NAMED, MISSED] += 1
            continue
        is_true |= overlaps > 0
        raised = min(_raised_at(events[index], fault, agreement) for index in np.flatnonzero(overlaps > 0).tolist())
        delays.append(max(0.0, float(timeline.seconds[raised] - timeline.seconds[fault.start])))
        causes[fault.cause or NOT_NAMED, events[overlaps.argmax()].cause or NOT_NAMED] += 1
    others = (each for each, overlaps in zip(events, is_true, strict=True) if not overlaps)
    false_alarms = [each for each in others if timeline.normal_within(each.start, each.end)]
    causes.update((NORMAL, each.cause or NOT_NAMED) for each in false_alarms)
    under_alarm = sum(
        timeline.normal_within(*steps) for steps in stretches([(each.start, each.end) for each in events])
    )
    return Outcome(delays, missed, false_alarms, float(timeline.normal_seconds[-1]), under_alarm, causes)


def _raised_at(event: MergedEvent, fault: Span, agreement: int) -> int:
    """The last step of the first window that shows the fault, once enough windows agree on the event."""
    showing = (last for last, start, end in event.claims if start < fault.end and end > fault.start)
    return max(next(showing, event.claims[-1][0]), event.claims[:agreement][-1][0])


def figures_of(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The figures over some recordings. One that they cannot give, such as a rate without normal time, is None."""
    faults, detected, false_alarms, normal, _ = totals = np.sum([each.counts for each in outcomes], axis=0)
    delays = [delay for each in outcomes for delay in each.delays]
    rates = {name: None if np.isnan(value) else float(value) for name, value in _rates(totals).items()}
    return {
        "faults": int(faults),
        "detected": int(detected),
        "missed": int(faults - detected),
        "false_alarms": int(false_alarms),
        "normal_hours": float(normal / HOUR),
        "median_delay_seconds": float(np.median(delays)) if delays else None,
        **rates,
    }


def intervals_of(outcomes: Sequence[Outcome]) -> dict[str, list[float]]:
    """95% intervals, from resampling the recordings. A figure that only one recording has gets none."""
    counts, rng = np.array([each.counts for each in outcomes]), np.random.default_rng(0)
    owners = np.array([index for index, each in enumerate(outcomes) for _ in each.delays], dtype=int)
    delays = np.array([delay for each in outcomes for delay in each.delays])
    drawn = []
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(len(outcomes), size=len(outcomes)), minlength=len(outcomes))
        own = np.repeat(delays, weights[owners])
        drawn.append(_rates(weights @ counts) | {"median_delay_seconds": np.median(own) if len(own) else np.nan})
    faulty, finding, _, normal, _ = np.count_nonzero(counts, axis=0)
    recordings = {"detected_share": faulty, "median_delay_seconds": finding}
    intervals = {
        name: np.nanpercentile([each[name] for each in drawn], [2.5, 97.5]).tolist()
        for name in drawn[0]
        if recordings.get(name, normal) > 1
    }
    # Recordings that all agree resample to no width, though three faults found of three prove little.
    for name, (low, high) in _score_intervals(counts.sum(axis=0)).items():
        if name in intervals:
            intervals[name] = [min(low, intervals[name][0]), max(high, intervals[name][1])]
    return intervals


def _score_intervals(totals: Readings) -> dict[str, list[float]]:
    """What the counts leave open even if all events are independent: Wilson's interval, and its like for a rate."""
    faults, detected, false_alarms, normal, _ = totals

    def around(count: float, variance: float) -> Readings:
        return count + Z_95**2 / 2 + np.array([-1, 1]) * Z_95 * np.sqrt(variance + Z_95**2 / 4)

    share = around(detected, detected * (faults - detected) / (faults or np.nan)) / (faults + Z_95**2)
    rate = around(false_alarms, false_alarms) * DAY / (normal or np.nan)
    return {"detected_share": share.clip(0, 1).tolist(), "false_alarms_per_day": rate.clip(0).tolist()}


def _rates(totals: Readings) -> dict[str, float]:
    faults, detected, false_alarms, normal, under_alarm = totals
    return {
        "detected_share": detected / (faults or np.nan),
        "false_alarms_per_day": false_alarms * DAY / (normal or np.nan),
        "normal_share_under_alarm": under_alarm / (normal or np.nan),
    }
