"""One list of events from the claims about overlapping windows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from htsr_npu.analysis.windows import Window
from htsr_npu.task.claim import URGENCIES, Event, Urgency

# Two windows that each see an event up to their edge may leave this share of a window between their claims.
EDGE_SLACK = 0.02


@dataclass(frozen=True)
class Joined:
    """Over the steps [start, end). Of the `windows` that saw much of it, `claimed_by` said so."""

    start: int
    end: int
    cause: str | None
    other_causes: list[str]
    channels: list[str]
    urgency: Urgency | None
    claimed_by: int
    windows: int


@dataclass(frozen=True)
class _Sighting:
    start: int
    end: int
    event: Event
    window: Window


def join_events(windows: Sequence[Window]) -> list[Joined]:
    """Claims of different windows that overlap are one event. A claim that no other window makes is kept too."""
    sightings = [
        _Sighting(window.start + int(event.start), min(window.end, window.start + math.ceil(event.end)), event, window)
        for window in windows
        for event in (window.claim.events if window.claim else None) or []
    ]
    groups: list[list[_Sighting]] = []
    reach = 0
    for each in sorted(sightings, key=lambda each: each.start):
        slack = EDGE_SLACK * (each.window.end - each.window.start)
        touches = groups and each.start <= reach + slack and each.window is not groups[-1][-1].window
        if groups and (each.start < reach or (touches and each.event.cause == groups[-1][-1].event.cause)):
            groups[-1].append(each)
        else:
            groups.append([each])
        reach = max(reach, each.end)
    return [_joined(group, windows) for group in groups]


def _joined(group: list[_Sighting], windows: Sequence[Window]) -> Joined:
    start, end = group[0].start, max(each.end for each in group)
    causes: Counter[str] = Counter()
    for each in group:
        causes.update({each.event.cause: each.end - each.start} if each.event.cause else {})
    ranked = [name for name, _ in causes.most_common()]
    cause = next(iter(ranked), None)
    channels = [name for each in group if each.event.cause == cause for name in each.event.channels or []]
    urgencies = [each.window.claim.urgency for each in group if each.window.claim and each.window.claim.urgency]
    claiming = {each.window.start for each in group}
    seeing = {
        each.start
        for each in windows
        if each.claim and 2 * (min(end, each.end) - max(start, each.start)) >= min(end - start, each.end - each.start)
    }
    urgency = max(urgencies, key=URGENCIES.index, default=None)
    return Joined(
        start,
        end,
        cause,
        ranked[1:],
        list(dict.fromkeys(channels)),
        urgency,
        len(claiming),
        len(claiming | seeing),
    )
