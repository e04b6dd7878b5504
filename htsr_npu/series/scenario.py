"""Plan what happens in a simulated series, and when."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from htsr_npu.series.series import BenignEvent, Span
from htsr_npu.task.catalogue import SEVERITIES, Machine, Severity
from htsr_npu.task.claim import Trend

SHORTEST, LONGEST = 500, 10_000
EVENT_ODDS = (0.7, 0.2, 0.1)
# The rest are shares of a series' length.
SHORTEST_FAULT, LONGEST_FAULTS = 0.06, 0.42
EARLIEST_LASTING_FAULT = 0.15
SHUTDOWN = (0.05, 0.12)
SPACING = 0.03


@dataclass(frozen=True)
class ScenarioOptions:
    """What simulated series are drawn from.

    No `lengths` means any. `shutdowns` and `load_changes` are the shares of series that have one, faulty and normal
    alike.
    """

    lengths: Sequence[int] = ()
    severities: Sequence[Severity] = SEVERITIES
    max_events: int = len(EVENT_ODDS)
    shutdowns: float = 0.15
    load_changes: float = 0.3


@dataclass(frozen=True)
class Scenario:
    """The plan of one series: its length, its faults in `spans`, and its harmless events in `routines`."""

    length: int
    spans: list[Span]
    routines: list[BenignEvent]


def plan(machine: Machine, cause: str | None, variety: ScenarioOptions, rng: np.random.Generator) -> Scenario:
    """Draw a scenario at random. It has a fault of this `cause`, and perhaps others, or no fault if that is None.

    Faults and a shutdown never overlap, and a lasting fault comes last.
    """
    any_length = round(np.exp(rng.uniform(np.log(SHORTEST), np.log(LONGEST))), -2)
    length = int(rng.choice(variety.lengths) if variety.lengths else any_length)
    causes = _causes(machine, cause, variety.max_events, rng) if cause else []
    passing: list[str | None] = [name for name in causes if not machine.faults[name].lasting]
    shares = [rng.uniform(SHORTEST_FAULT, LONGEST_FAULTS / len(causes)) for _ in passing]
    if rng.random() < variety.shutdowns and any(each.stopped is not None for each in machine.sensors.values()):
        passing, shares = [*passing, None], [*shares, rng.uniform(*SHUTDOWN)]

    needed, room = sum(shares) + SPACING * (len(shares) + 1), 1.0
    placed: list[tuple[str | None, float, float]] = []
    for name in causes:
        if machine.faults[name].lasting:
            room = rng.uniform(max(needed, EARLIEST_LASTING_FAULT), 1 - SHORTEST_FAULT)
            placed.append((name, room, 1.0))
    taken = SPACING
    slack = np.sort(rng.uniform(0, room - needed, len(shares)))
    for index, shift in zip(rng.permutation(len(shares)), slack, strict=True):
        placed.append((passing[index], taken + shift, taken + shift + shares[index]))
        taken += shares[index] + SPACING

    spans, routines = [], []
    for what, first, last in sorted(placed, key=lambda each: each[1]):
        start, end = round(first * length), round(last * length)
        if what is None:
            routines.append(BenignEvent("shutdown", start, end))
            continue
        fault, severity = machine.faults[what], variety.severities[int(rng.integers(len(variety.severities)))]
        chain = sorted(fault.effects, key=lambda channel: fault.effects[channel].delay)
        spans.append(Span(start, end, what, chain, fault.urgency[severity], severity, fault.action))
    if rng.random() < variety.load_changes:
        step = round(rng.uniform(0.1, 0.9) * length)
        routines.append(BenignEvent("load_change", step, step + length // 100))
    return Scenario(length, spans, routines)


def _causes(machine: Machine, first: str, most: int, rng: np.random.Generator) -> list[str]:
    """Draw the faults of one series.

    At most one lasts, and no two move a channel in different ways, so that each channel has one trend.
    """
    odds = np.array(EVENT_ODDS[:most])
    causes = [first]
    for _ in range(rng.choice(len(odds), p=odds / odds.sum())):
        trends: dict[str, Trend] = {
            key: trend for each in causes for key, trend in machine.faults[each].signature.items()
        }
        one_lasts = any(machine.faults[each].lasting for each in causes)
        fitting = [
            name
            for name, fault in machine.faults.items()
            if not (one_lasts and fault.lasting)
            and all(trends.get(key, to) == to for key, to in fault.signature.items())
        ]
        if fitting:
            causes.append(fitting[rng.integers(len(fitting))])
    return causes
