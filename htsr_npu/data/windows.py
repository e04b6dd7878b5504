"""Cut a long labelled series into windows at random offsets, so that a fault's position gives nothing away."""

from dataclasses import replace

import numpy as np

from htsr_npu.series.series import LabelledSeries
from htsr_npu.task.claim import MAX_EVENTS

NORMAL_SHARE = 1 / 3
# A sliver of a fault cannot be seen, and a window full of one has no normal running to compare it with.
SMALLEST_PART, LARGEST_FAULT_SHARE = 0.05, 0.8


def cut_windows(whole: LabelledSeries, size: int, count: int, rng: np.random.Generator) -> list[LabelledSeries]:
    """Up to `count` windows of `size` steps. A third are normal, where the series has room for both kinds."""
    starts = np.arange(max(0, len(whole.series) - size + 1))
    faulty_steps, events = np.zeros(len(starts), dtype=int), np.zeros(len(starts), dtype=int)
    has_sliver = np.zeros(len(starts), dtype=bool)
    for span in whole.spans:
        touching = slice(max(0, span.start - size + 1), span.end)
        inside = np.minimum(starts[touching] + size, span.end) - np.maximum(starts[touching], span.start)
        faulty_steps[touching] += inside
        events[touching] += 1
        has_sliver[touching] |= inside < min(span.end - span.start, SMALLEST_PART * size)
    normal = starts[events == 0]
    faulty = starts[(events > 0) & (events <= MAX_EVENTS) & ~has_sliver & (faulty_steps <= LARGEST_FAULT_SHARE * size)]
    normal_count = min(len(normal), round(count * NORMAL_SHARE) if len(faulty) else count)
    faulty_count = min(len(faulty), count - normal_count)
    chosen = [*rng.choice(normal, normal_count, replace=False), *rng.choice(faulty, faulty_count, replace=False)]
    return [_window(whole, int(start), size) for start in rng.permutation(chosen)]


def _window(whole: LabelledSeries, start: int, size: int) -> LabelledSeries:
    spans = [
        replace(span, start=max(0, span.start - start), end=min(size, span.end - start))
        for span in whole.spans
        if span.start < start + size and span.end > start
    ]
    return LabelledSeries(f"{whole.id}-{start}", whole.source, whole.series.window(start, start + size), spans)
