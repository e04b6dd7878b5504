"""Compare one recording's events with its faults, and add up many recordings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from htsr_npu.analysis.backtest.timelines import Timeline
from htsr_npu.analysis.backtest.types import Figures
from htsr_npu.analysis.coverage import HOUR, stretches
from htsr_npu.analysis.events import MergedEvent
from htsr_npu.labels.steps import Steps
from htsr_npu.series.series import Readings, Span
from htsr_npu.task.claim import canonical

DAY = 24 * HOUR
RESAMPLES = 2000
Z_95 = 1.96
MISSED, NORMAL, NOT_NAMED = "missed", "normal", "not named"


@dataclass(frozen=True)
class Detection:
    """What became of one fault. Its `delay` is None if it was missed, and `event` is the one that overlaps it most."""

    fault: Span
    delay: float | None = None
    event: MergedEvent | None = None

    @property
    def claimed(self) -> str:
        return (self.event.cause or NOT_NAMED) if self.event else MISSED


@dataclass(frozen=True)
class Outcome:
    """How one recording went.

    `normal_seconds` are those that were judged, and `unjudged_seconds` the rest of the normal running.
    """

    detections: list[Detection]
    false_alarms: list[MergedEvent]
    normal_seconds: float
    unjudged_seconds: float
    alarm_seconds: float

    @property
    def delays(self) -> list[float]:
        return [each.delay for each in self.detections if each.delay is not None]

    @property
    def missed(self) -> list[Span]:
        return [each.fault for each in self.detections if each.delay is None]

    @property
    def causes(self) -> Counter[tuple[str, str]]:
        """How often each true cause was given each claimed one."""
        pairs = [(each.fault.cause or NOT_NAMED, each.claimed) for each in self.detections]
        return Counter(pairs + [(NORMAL, each.cause or NOT_NAMED) for each in self.false_alarms])

    def with_causes(self, causes: Mapping[int, str | None]) -> "Outcome":
        """The same alarms under other causes, which are given by the `id` of each event."""

        def renamed(event: MergedEvent) -> MergedEvent:
            return replace(event, cause=causes[id(event)])

        detections = [replace(each, event=each.event and renamed(each.event)) for each in self.detections]
        return replace(self, detections=detections, false_alarms=list(map(renamed, self.false_alarms)))

    @property
    def counts(self) -> list[float]:
        return [len(self.detections), len(self.delays), len(self.false_alarms), self.normal_seconds, self.alarm_seconds]


@dataclass(frozen=True)
class Seam:
    """Where the recording of index `later` takes up from `earlier`, after `gap` seconds.

    An event within `slack` steps of it reaches it.
    """

    earlier: int
    later: int
    slack: float
    gap: float


def outcomes_of(
    timelines: Sequence[Timeline],
    found: Sequence[tuple[Sequence[MergedEvent], Sequence[Steps]]],
    seams: Sequence[Seam],
    agreement: int = 1,
) -> list[Outcome]:
    """`found` has each recording's events, and the stretches that its rule left not judged."""
    alarmed: set[int] = set()
    excused = _excused(timelines, [events for events, _ in found], seams)
    outcomes = [
        _outcome(timeline, *each, agreement, alarmed, excused) for timeline, each in zip(timelines, found, strict=True)
    ]
    for seam in reversed(seams):
        _join_fault(outcomes[seam.earlier].detections, outcomes[seam.later].detections, timelines[seam.earlier], seam)
    return outcomes


def _join_fault(earlier: list[Detection], later: list[Detection], timeline: Timeline, seam: Seam) -> None:
    """Count a fault that goes on across the seam once, in the earlier recording, whose `timeline` this is."""
    if not earlier or not later:
        return
    first, rest, seconds = earlier[-1], later[0], timeline.seconds
    is_adjacent = 0 < seam.gap <= (1 + seam.slack) * seconds[-1] / max(1, len(seconds) - 1)
    if (
        is_adjacent
        and first.fault.end == len(seconds)
        and rest.fault.start == 0
        and first.fault.cause == rest.fault.cause
    ):
        del later[0]
        if first.delay is None and rest.delay is not None:
            before = float(seconds[-1] - seconds[first.fault.start]) + seam.gap
            earlier[-1] = Detection(first.fault, before + rest.delay, rest.event)


def _excused(timelines: Sequence[Timeline], events: Sequence[Sequence[MergedEvent]], seams: Sequence[Seam]) -> set[int]:
    """The `id` of each event that is no false alarm of its own, because it is part of an alarm over several exports.

    As in one long export, such an alarm is false once, and only if no part of it overlaps a fault. The `seams` are in
    the order of time.
    """
    alarm_of: dict[int, list[tuple[Timeline, MergedEvent]]] = {}
    for seam in seams:
        earlier = timelines[seam.earlier]
        going_on = {each.cause: each for each in events[seam.earlier] if each.end >= len(earlier.numbers) - seam.slack}
        for event in events[seam.later]:
            if event.start <= seam.slack and event.cause in going_on:
                previous = going_on.pop(event.cause)
                alarm_of[id(event)] = alarm_of.setdefault(id(previous), [(earlier, previous)])
                alarm_of[id(event)].append((timelines[seam.later], event))
    excused: set[int] = set()
    for parts in {id(each): each for each in alarm_of.values()}.values():
        in_normal_time = [event for timeline, event in parts if timeline.has_normal_time(event.start, event.end)]
        is_true = any(timeline.has_fault(event.start, event.end) for timeline, event in parts)
        excused.update(map(id, in_normal_time if is_true else in_normal_time[1:]))
    return excused


def _outcome(
    timeline: Timeline,
    events: Sequence[MergedEvent],
    unjudged: Sequence[Steps],
    agreement: int,
    alarmed: set[int],
    excused: set[int],
) -> Outcome:
    """A fault is found if an event overlaps it. An event that overlaps none, but some normal time, is a false alarm.

    It is none if another recording had it already. `alarmed` collects the numbers of those false alarms' steps.
    """
    starts, ends = (np.array([getattr(each, edge) for each in events], dtype=int) for edge in ("start", "end"))
    detections = []
    is_true = np.zeros(len(events), dtype=bool)
    for fault in timeline.faults:
        overlaps = np.minimum(ends, fault.end) - np.maximum(starts, fault.start)
        if not (overlaps > 0).any():
            detections.append(Detection(fault))
            continue
        is_true |= overlaps > 0
        raised = min(_raised_at(events[index], fault, agreement) for index in np.flatnonzero(overlaps > 0).tolist())
        delay = max(0.0, float(timeline.seconds[raised] - timeline.seconds[fault.start]))
        detections.append(Detection(fault, delay, events[overlaps.argmax()]))
    for start, end in timeline.other_faults:
        is_true |= (starts < end) & (ends > start)
    false_alarms, numbers = [], []
    for each, overlaps in zip(events, is_true, strict=True):
        if not overlaps and timeline.has_normal_time(each.start, each.end):
            own = timeline.numbers[each.start : each.end].tolist()
            numbers += own
            if alarmed.isdisjoint(own) and id(each) not in excused:
                false_alarms.append(each)
    alarmed.update(numbers)
    # An alarm is a verdict, however little was seen of its time.
    alarms = [(each.start, each.end) for each in events]
    under_alarm = _within(timeline.normal_seconds, alarms)
    judged = under_alarm + float(timeline.seen_seconds[-1]) - _within(timeline.seen_seconds, [*alarms, *unjudged])
    rest = max(0.0, float(timeline.normal_seconds[-1]) - judged)
    return Outcome(detections, false_alarms, judged, rest, under_alarm)


def _within(sums: Readings, spans: Sequence[Steps]) -> float:
    return float(sum(sums[end] - sums[start] for start, end in stretches(spans)))


def _raised_at(event: MergedEvent, fault: Span, agreement: int) -> int:
    """The last step of the first window that shows the fault, once enough windows agree on the event."""
    showing = (last for last, start, end in event.claims if start < fault.end and end > fault.start)
    return max(next(showing, event.claims[-1][0]), event.claims[:agreement][-1][0])


def figures_of(outcomes: Sequence[Outcome]) -> Figures:
    """Add up the outcomes of some recordings."""
    faults, detected, false_alarms, normal, _ = totals = np.sum([each.counts for each in outcomes], axis=0)
    delays = [delay for each in outcomes for delay in each.delays]
    unjudged = sum(each.unjudged_seconds for each in outcomes)
    rates = {name: None if np.isnan(value) else float(value) for name, value in _rates(totals).items()}
    return Figures(
        faults=int(faults),
        detected=int(detected),
        missed=int(faults - detected),
        false_alarms=int(false_alarms),
        normal_hours=float(normal / HOUR),
        unjudged_hours=unjudged / HOUR,
        normal_share_judged=float(normal / (normal + unjudged)) if normal + unjudged else None,
        median_delay_seconds=float(np.median(delays)) if delays else None,
        **rates,
    )


def right_causes(outcomes: Sequence[Outcome]) -> list[bool]:
    """For each fault that was found and whose cause is labelled, whether it was given that cause."""
    found = (each for outcome in outcomes for each in outcome.detections)
    return [
        canonical(each.event.cause) == canonical(each.fault.cause) for each in found if each.event and each.fault.cause
    ]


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
