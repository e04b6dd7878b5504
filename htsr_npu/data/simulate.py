"""A dataset of simulated pump series."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu.data.writer import HELD_OUT_SHARE, SPLITS, Asking, write_dataset
from htsr_npu.errors import UsageError
from htsr_npu.series.series import LabelledSeries
from htsr_npu.series.simulator import simulate
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.catalogue import load_machine
from htsr_npu.task.claim import LEVELS
from htsr_npu.task.prompt import Prompt

MAX_SERIES = 1_000_000


def simulate_dataset(
    out: Path,
    count: int,
    seed: int,
    *,
    prompt: Prompt | None = None,
    plot: PlotSettings | None = None,
    on_series: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Write `count` series, a third of them normal, and return the manifest."""
    if not len(SPLITS) <= count <= MAX_SERIES:
        raise UsageError(f"--series must be from {len(SPLITS)}, one for each split, to {MAX_SERIES:,}.")
    machine = load_machine("pump")
    causes = list(machine.faults)

    def members(indices: range) -> Iterator[LabelledSeries]:
        for index in indices:
            # Taken in turn and not at random, so that a small split is balanced too.
            cause = None if index % 3 == 2 else causes[(seed + index - index // 3) % len(causes)]
            yield simulate(machine, f"pump-{index:06d}", cause, np.random.default_rng([seed, index]))
            on_series()

    held_out = max(1, round(count * HELD_OUT_SHARE))
    edges = (0, count - 2 * held_out, count - held_out, count)
    splits = {split: members(range(edges[i], edges[i + 1])) for i, split in enumerate(SPLITS)}
    asking = Asking(prompt or Prompt.load(), plot or PlotSettings(), LEVELS, causes)
    return write_dataset(out, splits, asking, seed, {"simulated": "pump"})
