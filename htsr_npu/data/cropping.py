"""Assign whole recordings to the splits, and cut them into windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from htsr_npu.data.sources.labeller import mask_of
from htsr_npu.data.sources.recordings import Recording
from htsr_npu.data.splits import SPLITS, split_by_time, split_groups
from htsr_npu.data.windows import usual_count, usual_window, window_of, window_starts
from htsr_npu.series.reader.options import WARNING


@dataclass(frozen=True)
class CropOptions:
    """How recordings are cut into windows. None means what suits them, and `whole` that each is one series."""

    window: int | None = None
    windows_per_file: int | None = None
    whole: bool = False


Pieces = dict[str, list[Recording]]


def split_files(members: list[Recording], cropping: CropOptions, rng: np.random.Generator, notes: list[str]) -> Pieces:
    """Split and crop the recordings of one kind of machine.

    Three or more go to the splits as whole files. Fewer are each divided by time.
    """
    by_time = len(members) < len(SPLITS) and not cropping.whole
    size = None if cropping.whole else cropping.window or usual_window([each.whole for each in members], by_time)
    if size and not cropping.window:
        notes.append(f"{members[0].equipment}: windows have {size} steps; --window changes that")
    usable = []
    for each in members:
        if size and len(each.whole.series) < size:
            notes.append(
                f"{each.whole.source}: left out, for its {len(each.whole.series)} rows are fewer than --window {size}"
            )
        elif each.unknown and not size:
            notes.append(f"{WARNING}{each.whole.source}: left out, for --whole cannot cut out its unknown time")
        else:
            usable.append(each)
    if size is None or len(usable) >= len(SPLITS):
        return _by_group([[each] for each in usable], size, cropping, rng, notes)
    pieces: Pieces = {split: [] for split in SPLITS}
    for each in usable:
        length = len(each.whole.series)
        if (stretches := split_by_time(each.whole, size)) is None:
            notes.append(
                f"{each.whole.source}: all in train, for {length} rows are too few to split with --window {size}"
            )
            stretches = {SPLITS[0]: (0, length)}
        for split, (start, end) in stretches.items():
            count = cropping.windows_per_file and max(1, round(cropping.windows_per_file * (end - start) / length))
            pieces[split] += _crop(each, (start, end), size, count, rng, notes)
    return pieces


def split_families(
    members: list[Recording], cropping: CropOptions, rng: np.random.Generator, notes: list[str]
) -> Pieces:
    """Split a benchmark's series, keeping each family together. They stay whole unless a window is asked for."""
    families: dict[str | None, list[Recording]] = {}
    for each in members:
        families.setdefault(each.family, []).append(each)
    groups = list(families.values()) if len(families) >= len(SPLITS) else [[each] for each in members]
    return _by_group(groups, None if cropping.whole else cropping.window, cropping, rng, notes)


def _by_group(
    groups: Sequence[list[Recording]],
    size: int | None,
    cropping: CropOptions,
    rng: np.random.Generator,
    notes: list[str],
) -> Pieces:
    kinds = [next(((span.cause,) for each in group for span in each.whole.spans), None) for group in groups]
    pieces: Pieces = {split: [] for split in SPLITS}
    for split, group in zip(split_groups(kinds, rng), groups, strict=True):
        for each in group:
            steps = (0, len(each.whole.series))
            pieces[split] += (
                _crop(each, steps, size, cropping.windows_per_file, rng, notes) if size and not each.picture else [each]
            )
    return pieces


def _crop(
    recording: Recording,
    steps: tuple[int, int],
    size: int,
    count: int | None,
    rng: np.random.Generator,
    notes: list[str],
) -> list[Recording]:
    stretch = window_of(recording.whole, *steps)
    is_unknown = mask_of(recording.unknown, len(recording.whole.series))[slice(*steps)]
    starts = window_starts(stretch, size, count or usual_count(stretch, size), rng, is_unknown)
    windows = [window_of(recording.whole, steps[0] + start, steps[0] + start + size) for start in starts]
    if not windows or (stretch.spans and not any(window.spans for window in windows)):
        lacking = "window with its fault" if windows else "window"
        notes.append(f"{stretch.source}: steps {steps[0]} to {steps[1]} give no usable {lacking}; try another --window")
    return [replace(recording, whole=window, unknown=()) for window in windows]
