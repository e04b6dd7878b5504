"""Decide which recordings must stay together, and which split each such group goes to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.sources.labeller import stretches_of
from htsr_npu.data.sources.labels import matches_any, require_matches
from htsr_npu.data.sources.recordings import Recording
from htsr_npu.data.splits import SPLITS, assign_splits
from htsr_npu.series.reader.options import WARNING, some

BY_FOLDER = "folder"
NORMAL = ("normal",)
FEWEST_REPEATED_ROWS = 8


@dataclass(frozen=True)
class SplitOptions:
    """What a user says about the splits.

    `group` is `folder`, or a regular expression that finds the machine in a file's path. `named` has patterns for the
    files of a split. A preset's are `usual`, and apply only if they cover every file and fill every split.
    """

    group: str | None = None
    named: Mapping[str, Sequence[str]] = field(default_factory=dict)
    usual: Mapping[str, Sequence[str]] = field(default_factory=dict)


def with_splits(
    recordings: Sequence[Recording], options: SplitOptions, whole: bool, rng: np.random.Generator, notes: list[str]
) -> list[Recording]:
    """Give each recording its group and its split. One that gets no split is to be divided by time.

    Recordings that are to stay `whole` lose no rows.
    """
    named = _named_splits(recordings, options, notes)
    if options.group:
        grouped = [replace(each, group=_machine_of(each, options.group)) for each in recordings]
        if len(machines := sorted({str(each.group) for each in grouped})) < len(SPLITS):
            raise HtsrError(f"--group finds only {some(machines)}, and each of the three splits needs a group.")
        return _assigned(grouped, named, rng)
    kinds: dict[str | None, list[Recording]] = defaultdict(list)
    for each in recordings:
        kinds[each.equipment].append(each)
    assigned = []
    for members in kinds.values():
        grouped = _by_overlap(members)
        if len({each.group for each in grouped}) < min(len(SPLITS), len(members)):
            notes.append(
                f"{members[0].equipment}: the files overlap in time too much to stay together, and are taken for "
                "different machines; --group says which belong together"
            )
            grouped = _without_repeats(members, whole, notes)
        is_named = any(matches_any(_path(each), patterns) for each in members for patterns in named.values())
        assigned += _assigned(grouped, named, rng) if is_named or len(grouped) >= len(SPLITS) else grouped
    return assigned


def _named_splits(
    recordings: Sequence[Recording], options: SplitOptions, notes: list[str]
) -> Mapping[str, Sequence[str]]:
    paths = list(map(_path, recordings))
    if named := {split: patterns for split, patterns in options.named.items() if patterns}:
        for split, patterns in named.items():
            require_matches(f"--{split}", patterns, paths)
        return named
    found = {next((split for split, each in options.usual.items() if matches_any(path, each)), None) for path in paths}
    if options.usual and found != set(SPLITS):
        notes.append("these are other files than the preset's splits name, so the splits are drawn anew")
        return {}
    return options.usual


def _assigned(
    recordings: Sequence[Recording], named: Mapping[str, Sequence[str]], rng: np.random.Generator
) -> list[Recording]:
    kinds: dict[str, set[Hashable]] = defaultdict(set)
    pinned: dict[str, str] = {}
    for each in recordings:
        kinds[group := str(each.group)].update([span.cause for span in each.whole.spans] or [NORMAL])
        for split in (split for split, patterns in named.items() if matches_any(_path(each), patterns)):
            if pinned.setdefault(group, split) != split:
                raise HtsrError(
                    f"{each.whole.source} is named for {split}, and belongs with {group}, which is named for "
                    f"{pinned[group]}. Files of one group, and files that overlap in time, go to one split."
                )
    # A rejected alarm is there to be learned from, as long as other groups are left for the other splits.
    corrected = {str(each.group): SPLITS[0] for each in recordings if each.rejected and each.group not in pinned}
    unfilled = set(SPLITS[1:]) - set(pinned.values())
    spare = len(kinds) - len(pinned) - len(unfilled)
    splits = assign_splits(kinds, pinned | dict(list(corrected.items())[: max(0, spare)]), NORMAL, rng)
    return [replace(each, split=splits[str(each.group)]) for each in recordings]


def _path(recording: Recording) -> Path:
    return recording.path or Path(recording.whole.source)


def _machine_of(recording: Recording, rule: str) -> str:
    source = recording.whole.source
    if rule.casefold() == BY_FOLDER:
        return Path(source).parent.as_posix()
    if not (found := re.search(rule, source, re.IGNORECASE)):
        raise HtsrError(f"--group {rule!r} finds no machine in {source}. Give `folder`, or a regular expression.")
    return next((part for part in found.groups() if part), found[0]).casefold()


def _overlapping(members: Sequence[Recording]) -> Iterator[list[int]]:
    """The indices of the recordings that are joined by overlaps in time, earliest first."""
    periods = sorted(
        (times.min(), times.max(), index)
        for index, each in enumerate(members)
        if (times := each.whole.series.times) is not None
    )
    run: list[int] = []
    latest = np.datetime64("NaT")
    for first, last, index in periods:
        # One file often ends on the moment at which the next begins.
        if run and first >= latest:
            yield run
            run = []
        latest = max(last, latest) if run else last
        run.append(index)
    if run:
        yield run


def _by_overlap(members: Sequence[Recording]) -> list[Recording]:
    leaders = {index: run[0] for run in _overlapping(members) for index in run}
    return [replace(each, group=members[leaders.get(index, index)].whole.source) for index, each in enumerate(members)]


def _without_repeats(members: Sequence[Recording], whole: bool, notes: list[str]) -> list[Recording]:
    """Each recording as a group of its own. Rows that an earlier one has too, at the same times, become unknown."""
    seen: set[int] = set()
    result = []
    for each in members:
        series, repeats = each.whole.series, []
        if series.times is not None:
            rows = pd.util.hash_pandas_object(pd.DataFrame(series.values, series.times)).tolist()
            # Two machines may agree for a moment, or stand still together.
            repeats = [
                (start, end)
                for start, end in stretches_of(np.fromiter(map(seen.__contains__, rows), bool))
                if len(np.unique(np.nan_to_num(series.values[start:end]), axis=0)) >= FEWEST_REPEATED_ROWS
            ]
            seen.update(rows)
        if count := sum(end - start for start, end in repeats):
            said = f"{each.whole.source}: {count} of its {len(series)} rows repeat another file's"
            if whole or 2 * count > len(series):
                notes.append(f"{WARNING}{said}, so a model may be tested on what it has learned. Remove the copy.")
                repeats = []
            else:
                notes.append(f"{said}, and enter no window")
        result.append(replace(each, group=each.whole.source, unknown=[*each.unknown, *repeats]))
    return result
