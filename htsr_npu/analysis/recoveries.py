"""Tell a machine's recovery from a new fault.

A lane is drawn around the level at which its window starts. To a window that starts inside a fault, the return to
normal therefore looks like the fault. An earlier window that saw the fault end knows better.
"""

from collections.abc import Sequence
from dataclasses import replace

from htsr_npu.analysis.windows import EDGE_SLACK, Window
from htsr_npu.series.scale import LEAD_SHARE
from htsr_npu.task.claim import Event

# Of a window: how near to a fault's end a claim must start to be its recovery.
NEARNESS = 0.08


def without_recoveries(windows: Sequence[Window]) -> list[Window]:
    """The windows in order, with each claim that is a recovery turned into the last part of its fault."""
    ended: list[Event] = []
    result = []
    for window in sorted(windows, key=lambda each: each.start):
        size, claim = window.end - window.start, window.claim
        ended = [each for each in ended if each.end > window.start]
        if claim and claim.events:
            inside = [each for each in ended if each.start <= window.start + LEAD_SHARE * size / 2]
            events = [_corrected(event, window, inside) for event in claim.events]
            window = replace(window, claim=claim.model_copy(update={"events": events}))
            ended += [
                event.model_copy(update={"start": window.start + event.start, "end": window.start + event.end})
                for event in events
                if event.end < size * (1 - EDGE_SLACK)
            ]
        result.append(window)
    return result


def _corrected(event: Event, window: Window, faults: Sequence[Event]) -> Event:
    """`faults` are those that the window starts inside, in the series' steps."""
    for fault in faults:
        if abs(window.start + event.start - fault.end) <= NEARNESS * (window.end - window.start):
            return fault.model_copy(update={"start": 0, "end": fault.end - window.start})
    return event
