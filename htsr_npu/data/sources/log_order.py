"""What the other rows of a log say about one that lacks a time, or that may be their total."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from htsr_npu.data.sources.log_entries import LogEntry
from htsr_npu.data.sources.log_times import FOR_EVER, TICK
from htsr_npu.data.sources.log_words import ONGOING, is_nothing
from htsr_npu.series.reader import names
from htsr_npu.series.reader.times import Clock

LAST_STEP = 1 << 62
_ALL_TIME = np.array([np.datetime64("0002-01-01", "us"), FOR_EVER]).astype(int).tolist()


def _edges(entry: LogEntry) -> Sequence[int]:
    return entry.period.wall.astype(int).tolist() if entry.period else entry.steps


def covers_another(total: LogEntry, parts: Sequence[LogEntry]) -> bool:
    """Whether another entry starts within this one, which shows that it is their total."""
    first, last = _edges(total)
    return any(first <= start <= last for start, _ in map(_edges, parts))


def with_ends(entries: list[LogEntry], ends: Sequence[str], notes: list[str]) -> list[LogEntry]:
    """Settle the entries that have no end.

    A file's latest fault may have no end yet. Any other row without one leaves the time to the next unknown.
    """
    starts, endless = defaultdict(list), defaultdict(list)
    for index, entry in enumerate(entries):
        starts[entry.file].append(_edges(entry)[0])
        if entry.period.wall[1] == FOR_EVER if entry.period else entry.steps[1] == LAST_STEP:
            endless[entry.file].append(index)
    for file, indexes in endless.items():
        ordered = np.sort(starts[file])
        for index in indexes:
            entry = entries[index]
            later = ordered[np.searchsorted(ordered, _edges(entry)[0], "right") :]
            if names.is_a(ONGOING, ends[index]) or (len(indexes) == 1 and not len(later) and is_nothing(ends[index])):
                notes.append(f"{entry.where} has no end, and is taken to last to the end of the data")
                continue
            entries[index] = entry = replace(entry, doubt="no_end")
            if len(later) and entry.period:
                wall = np.array([entry.period.wall[0], np.datetime64(int(later[0]), "us") - TICK])
                entries[index] = replace(entry, period=Clock(wall, entry.period.offsets))
            elif len(later):
                entries[index] = replace(entry, steps=(entry.steps[0], int(later[0])))
    return entries


def between_neighbours(untimed: Mapping[int, LogEntry], timed: Mapping[int, LogEntry]) -> list[LogEntry]:
    """Turn rows with no time into entries of unknown time.

    In a log that is in order, that is the time between the rows beside them, and otherwise all time. Both arguments are
    keyed by line.
    """
    if not untimed:
        return []
    period = next(iter(timed.values())).period
    first, last = _ALL_TIME if period else (0, LAST_STEP)
    placed = []
    for file in dict.fromkeys(entry.file for entry in untimed.values()):
        lines = [line for line, entry in timed.items() if file in ("", entry.file)]
        starts = [_edges(timed[line])[0] for line in lines]
        directions = set(np.sign(np.diff(starts)).tolist()) - {0}
        bounds = [first, *starts, last] if directions == {1} else [last, *starts, first]
        for line, entry in (each for each in untimed.items() if each[1].file == file):
            start, end = sorted(bounds[bisect(lines, line) :][:2]) if len(directions) == 1 else (first, last)
            own = period and Clock(np.array([start, end]).astype(period.wall.dtype), period.offsets)
            placed.append(replace(entry, period=own, steps=(0, 0) if own else (start, end), doubt="no_time"))
    return placed
