"""Cut a long labelled series into windows at random offsets, so that a fault's position gives nothing away."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from htsr_npu.series.series import LabelledSeries
from htsr_npu.task.claim import MAX_EVENTS

NORMAL_SHARE = 1 / 3
WINDOWS_PER_FAULT = 12
# A sliver of a fault cannot be seen, and a window full of one has no normal running to compare it with.
SMALLEST_PART, LARGEST_FAULT_SHARE = 0.05, 0.8
LARGEST_GAP_SHARE = 0.95
USUAL_WINDOWS = (20, 50, 100, 150, 200, 250, 300, 400, 500, 750, 1000, 1500, 2000, 3000, 5000, 10_000)


def usual_window(recordings: Sequence[LabelledSeries], by_time: bool) -> int:
    """The default window: about four times a fault's length, if the recordings leave room to move it."""
    durations = [span.end - span.start for each in recordings for span in each.spans]
    wanted = max(200, 4 * np.median(durations)) if durations else 500
    room = np.median([len(each.series) for each in recordings]) / (16 if by_time else 3)
    return max((size for size in USUAL_WINDOWS if size <= min(wanted, room)), default=USUAL_WINDOWS[0])


def usual_count(whole: LabelledSeries, size: int) -> int:
    """The default number of windows to cut from a recording.

    Where faults crowd together, more windows would only show the same steps again.
    """
    return WINDOWS_PER_FAULT * max(1, min(len(whole.spans), len(whole.series) // size))


def window_starts(
    whole: LabelledSeries, size: int, count: int, rng: np.random.Generator, is_unknown: np.ndarray | None = None
) -> list[int]:
    """Choose where up to `count` windows of `size` steps start.

    None holds an unknown step, and a third are normal where there is room.
    """
    starts = np.arange(max(0, len(whole.series) - size + 1))
    events, has_sliver = np.zeros(len(starts), dtype=int), np.zeros(len(starts), dtype=bool)
    is_faulty = np.zeros(len(whole.series), dtype=bool)
    for span in whole.spans:
        touching = slice(max(0, span.start - size + 1), span.end)
        inside = np.minimum(starts[touching] + size, span.end) - np.maximum(starts[touching], span.start)
        is_faulty[span.start : span.end] = True
        events[touching] += 1
        has_sliver[touching] |= inside < min(span.end - span.start, SMALLEST_PART * size)

    def share(marked: np.ndarray) -> np.ndarray:
        running = np.append(0, np.cumsum(marked))
        return (running[starts + size] - running[starts]) / size

    # Some gaps are routine, such as a solar plant's nights.
    is_gap = np.asarray(np.isnan(whole.series.values).all(axis=1))
    usable = share(is_gap) <= min(LARGEST_GAP_SHARE, (1 + is_gap.mean()) / 2)
    if is_unknown is not None:
        usable &= share(is_unknown) == 0
    normal = starts[usable & (events == 0)]
    faulty = starts[
        usable & (events > 0) & (events <= MAX_EVENTS) & ~has_sliver & (share(is_faulty) <= LARGEST_FAULT_SHARE)
    ]
    count = min(count, 1 + round(len(faulty) / (1 - NORMAL_SHARE))) if len(faulty) else count
    normal_count = min(len(normal), round(count * NORMAL_SHARE) if len(faulty) else count)
    chosen = [*_spread(normal, normal_count, rng), *_spread(faulty, min(len(faulty), count - normal_count), rng)]
    return [int(start) for start in rng.permutation(chosen)]


def _spread(starts: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """One at random from each of `count` equal runs, so that no fault and no position is left out by chance."""
    return [rng.choice(run) for run in np.array_split(starts, count)] if count else []


def window_of(whole: LabelledSeries, start: int, end: int) -> LabelledSeries:
    """Cut out the steps from `start` up to `end`, with the parts of the faults that lie in them."""
    spans = [
        replace(span, start=max(0, span.start - start), end=min(end, span.end) - start)
        for span in whole.spans
        if span.start < end and span.end > start
    ]
    return LabelledSeries(f"{whole.id}-{start}", whole.source, whole.series.window(start, end), spans)
