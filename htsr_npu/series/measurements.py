"""Say a window's clearest changes in a few lines, which a prompt gives beside the plot."""

import math
from dataclasses import dataclass, replace

from htsr_npu.prompts.markup import NO_CHANGE
from htsr_npu.series.changes import Change, changes_in
from htsr_npu.series.series import Series
from htsr_npu.task.entries import without_tags

# A token holds at least one byte, so this bounds the tokens too, however many channels there are.
MOST_BYTES = 600
MOST_LINES = 4
LEAST_STRENGTH = 1.0
# A change joins a stronger one's line if they share this much of their steps.
LEAST_OVERLAP = 0.5
# It also widens the line's steps, unless it is so many times weaker.
DWARFED = 4


@dataclass(frozen=True)
class Measurement:
    """Changes that happen together, the strongest first, over the steps [start, end)."""

    start: int
    end: int
    changes: tuple[Change, ...]

    def overlap(self, start: int, end: int) -> float:
        """The intersection over the union of its steps and these."""
        return max(0, min(self.end, end) - max(self.start, start)) / (max(self.end, end) - min(self.start, start))

    def joined(self, change: Change) -> "Measurement":
        changes = (*self.changes, change)
        if change.strength * DWARFED < changes[0].strength:
            return replace(self, changes=changes)
        return Measurement(min(self.start, change.start), max(self.end, change.end), changes)

    @property
    def line(self) -> str:
        # One digit on a doubling scale, which a small model compares far better than a decimal.
        grade = min(9, 1 + int(math.log2(self.changes[0].strength / LEAST_STRENGTH)))
        changes = ", ".join(f"{words_for(each)} {size_of(each)}" for each in self.changes)
        return f"{self.start}-{self.end} strength {grade}: {changes}"


def measure(series: Series) -> list[Measurement]:
    """The strongest changes that fit into the budget, grouped by their steps, the strongest first."""
    found: list[Measurement] = []
    for change in changes_in(series):
        if change.strength < LEAST_STRENGTH:
            break
        overlaps = [each.overlap(change.start, change.end) for each in found]
        longer = list(found)
        if max(overlaps, default=0) > LEAST_OVERLAP:
            nearest = overlaps.index(max(overlaps))
            longer[nearest] = found[nearest].joined(change)
        elif change.is_clear:
            longer.append(Measurement(change.start, change.end, (change,)))
        if len(longer) <= MOST_LINES and len(lines_of(longer).encode()) <= MOST_BYTES:
            found = longer
    return found


def lines_of(measurements: list[Measurement]) -> str:
    return "\n".join(each.line for each in measurements) or NO_CHANGE


def measurements_of(series: Series) -> str:
    """The lines for a prompt about this series."""
    return lines_of(measure(series))


def words_for(change: Change) -> str:
    """The channel and what it does. A name is cut where it would crowd the other changes out."""
    name = " ".join(change.channel.split()).encode(errors="replace")[: MOST_BYTES // 4].decode(errors="ignore")
    return f"{without_tags(name)} {change.shape}"


def size_of(change: Change) -> str:
    return f"{change.size:.1f}" if change.size < 0.95 else f"{change.size:.0f}" if change.size < 999 else "999"
