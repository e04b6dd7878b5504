"""95% intervals by resampling series, since the questions about one series are not independent."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from htsr_npu.evaluation.exact import Tally

RESAMPLES = 2000
BATCH = 100


def estimate(tallies: Sequence[Tally], series: Sequence[str], minus: Sequence[Tally] | None = None) -> dict[str, Any]:
    """Each metric's value and interval. With `minus`, those of the difference on the same questions."""
    sides = [tallies] if minus is None else [tallies, minus]
    scored = list(map(_names, sides))
    metrics = [name for name in scored[0] if name in scored[-1]]
    _, which = np.unique(series, return_inverse=True)
    sums = np.zeros((which.max() + 1, len(sides), len(metrics), 2))
    np.add.at(
        sums,
        which,
        [[[each.get(name, (0, 0)) for name in metrics] for each in row] for row in zip(*sides, strict=True)],
    )

    def values(totals: np.ndarray) -> np.ndarray:
        ratios = totals[..., 0] / np.where(totals[..., 1], totals[..., 1], np.nan)
        return ratios[..., 0, :] - (0 if minus is None else ratios[..., 1, :])

    whole = values(sums.sum(axis=0))
    resampled = np.concatenate([values(np.tensordot(counts, sums, 1)) for counts in _resamples(len(sums))])
    result: dict[str, Any] = {"n": len(tallies), "series": len(sums)}
    for name, value, spread in zip(metrics, whole, resampled.T, strict=True):
        low, high = np.nanpercentile(spread, [2.5, 97.5]).tolist() if len(sums) > 1 else (None, None)
        result[name] = {"value": float(value), "low": low, "high": high}
    return result


def _names(tallies: Sequence[Tally]) -> dict[str, None]:
    return dict.fromkeys(name for each in tallies for name, (_, count) in each.items() if count)


def _resamples(count: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // BATCH):
        yield rng.multinomial(count, np.full(count, 1 / count), BATCH).astype(float)
