"""Recordings grouped by the kind of machine that they come from, with the normal bands of each kind."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from htsr_npu.data.sources.recordings import Recording
from htsr_npu.series.series import Series
from htsr_npu.task.card import Equipment
from htsr_npu.task.claim import canonical

BAND_PERCENTILES = (0.5, 99.5)
Bands = Mapping[str, tuple[float, float]]


def group_by_equipment(recordings: Sequence[Recording]) -> dict[str, list[Recording]]:
    """Files with the same channels are of one kind."""
    groups: dict[str | frozenset[str], list[Recording]] = defaultdict(list)
    for each in recordings:
        groups[each.equipment or frozenset(map(canonical, each.whole.series.channels))].append(each)
    named: dict[str, list[Recording]] = {}
    for kind, members in groups.items():
        name = PurePosixPath(members[0].whole.source).stem if len(members) == 1 else "recordings"
        name = kind if isinstance(kind, str) else name
        named[f"{name}_{len(named)}" if name in named else name] = members
    return named


def with_bands(members: list[Recording], given: Bands) -> list[Recording]:
    """With the channels in one order and spelling, and bands: those `given`, or else from the normal period."""
    if members[0].equipment is None:
        members = [_with_series(each, _aligned(each.whole.series, members[0].whole.series)) for each in members]
    channels = members[0].whole.series.channels
    good = [_known_good(each) for each in members if each.known_good[0] < each.known_good[1]]
    bands = bands_of(channels, np.concatenate(good)) if good else {}
    by_key = {canonical(name): band for name, band in given.items()}
    bands |= {name: by_key[canonical(name)] for name in channels if canonical(name) in by_key}
    return [_with_series(each, replace(each.whole.series, bands=each.whole.series.bands | bands)) for each in members]


def bands_of(channels: Sequence[str], known_good: np.ndarray) -> dict[str, tuple[float, float]]:
    bands = {}
    for name, values in zip(channels, known_good.T, strict=True):
        if not np.isnan(values).all():
            low, high = (float(f"{edge:.6g}") for edge in np.nanpercentile(values, BAND_PERCENTILES))
            if low < high:
                bands[name] = (low, high)
    return bands


def describe(members: Sequence[Recording]) -> Equipment:
    series = members[0].whole.series
    causes = sorted({span.cause for each in members for span in each.whole.spans if span.cause})
    return Equipment(
        channels=series.channels,
        causes=causes,
        units=series.units,
        bands=series.bands,
        step_seconds=series.step_seconds,
    )


def _with_series(recording: Recording, series: Series) -> Recording:
    return replace(recording, whole=replace(recording.whole, series=series))


def _aligned(series: Series, first: Series) -> Series:
    if series.channels == first.channels:
        return series
    keys = list(map(canonical, series.channels))
    order = [keys.index(canonical(name)) for name in first.channels]
    pairs = zip(first.channels, (series.channels[index] for index in order), strict=True)
    units = {name: series.units[own] for name, own in pairs if own in series.units}
    return replace(series, channels=first.channels, values=series.values[:, order], units=units)


def _known_good(recording: Recording) -> np.ndarray:
    is_good = np.zeros(len(recording.whole.series), dtype=bool)
    is_good[slice(*recording.known_good)] = True
    for span in recording.whole.spans:
        is_good[span.start : span.end] = False
    return recording.whole.series.values[is_good]
