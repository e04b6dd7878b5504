"""Decide which recordings must stay together, and which split each such group goes to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.wording import short_list
from htsr_npu.data.splits import assign_splits
from htsr_npu.data.windows import window_of
from htsr_npu.datasets.splits import SPLITS
from htsr_npu.labels.options import matches_any, require_matches
from htsr_npu.labels.recordings import Recording
from htsr_npu.labels.steps import Steps, fault_mask, mask_of, stretches_of
from htsr_npu.series.repeats import RowNumbers

BY_FOLDER = "folder"
NORMAL = ("normal",)
# One file often ends on the rows with which the next begins.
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

    Rows that several recordings have stay in one of them. Those that are to stay `whole` lose all of theirs, or none.
    """
    named = _named_splits(recordings, options, notes)

    def is_named(recording: Recording) -> bool:
        return any(matches_any(_path(recording), patterns) for patterns in named.values())

    kept = _without_repeats(recordings, list(map(is_named, recordings)), whole, notes)
    if options.group:
        grouped = [replace(each, group=_machine_of(each, options.group)) for each in kept.values()]
        if len(machines := sorted({str(each.group) for each in grouped})) < len(SPLITS):
            raise HtsrError(f"--group finds only {short_list(machines)}, and each of the three splits needs a group.")
        return _assigned(grouped, named, rng)
    kinds: dict[str | None, list[int]] = defaultdict(list)
    for index, each in kept.items():
        kinds[each.equipment].append(index)
    assigned = []
    for indices in kinds.values():
        members, periods = [kept[index] for index in indices], [recordings[index] for index in indices]
        leaders = {at: members[run[0]].group for run in _overlapping(periods) for at in run}
        grouped = [replace(each, group=leaders.get(at, each.group)) for at, each in enumerate(members)]
        has_named = any(map(is_named, members))
        if has_named and _count(grouped) < len(SPLITS):
            grouped = [replace(each, group=each.whole.source) for each in members]
        elif _count(grouped) < min(len(SPLITS), _count(members)):
            notes.append(
                f"{members[0].equipment}: the files overlap in time too much to stay together, and are taken for "
                "different machines; --group says which belong together"
            )
            grouped = members
        assigned += _assigned(grouped, named, rng) if has_named or _count(grouped) >= len(SPLITS) else grouped
    return assigned


def _count(recordings: Sequence[Recording]) -> int:
    return len({each.group for each in recordings})


def _named_splits(
    recordings: Sequence[Recording], options: SplitOptions, notes: list[str]
) -> Mapping[str, Sequence[str]]:
    paths = list(map(_path, recordings))
    if named := {split: patterns for split, patterns in options.named.items() if patterns}:
        for split, patterns in named.items():
            require_matches(f"--{split}", patterns, paths)
        return named
    rest = None if SPLITS[0] in options.usual else SPLITS[0]
    found = {next((split for split, each in options.usual.items() if matches_any(path, each)), rest) for path in paths}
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
    return ("/".join(filter(None, found.groups())) or found[0]).casefold()


def _overlapping(members: Sequence[Recording]) -> Iterator[list[int]]:
    """The indices of the recordings that are joined by overlaps in time, earliest first."""
    periods = sorted(
        (times.min(), times.max(), index)
        for index, each in enumerate(members)
        if (times := each.whole.series.times) is not None
    )
    run: list[int] = []
    latest = np.datetime64("NaT", "s")
    for first, last, index in periods:
        # One file often ends on the moment at which the next begins.
        if run and first >= latest:
            yield run
            run = []
        latest = max(last, latest) if run else last
        run.append(index)
    if run:
        yield run


def _without_repeats(
    recordings: Sequence[Recording], is_named: Sequence[bool], whole: bool, notes: list[str]
) -> dict[int, Recording]:
    """What is left of each recording, by its index. One that mostly repeats another is of that one's group.

    One that has a fault keeps its rows, and then the longest. Where files are named for splits the shortest does, so
    that each split has its own.
    """
    wholes, rows = [each.whole for each in recordings], RowNumbers()
    if any(is_named):
        order = sorted(range(len(wholes)), key=lambda at: (len(wholes[at].series), not is_named[at]))
    else:
        order = sorted(range(len(wholes)), key=lambda at: (not wholes[at].spans, -len(wholes[at].series)))
    numbers = {at: rows.add(wholes[at].series) for at in order}
    is_faulty, owners = np.zeros(rows.count, dtype=bool), np.full(rows.count, -1)
    for at in order:
        is_faulty[numbers[at][fault_mask(wholes[at])]] = True
    kept: dict[int, Recording] = {}
    for at in order:
        each, own = recordings[at], numbers[at]
        is_repeat, is_known, group = owners[own] >= 0, ~mask_of(each.unknown, len(own)), each.whole.source
        if (count := np.count_nonzero(is_repeat)) >= min(FEWEST_REPEATED_ROWS, max(1, len(own))):
            first = kept[owners[own[is_repeat.argmax()]]]
            is_lost, group = whole or is_repeat[is_known].all(), str(first.group) if 2 * count > len(own) else group
            done = "it is left out" if is_lost else "count only there"
            notes.append(f"{each.whole.source}: {count} of its {len(own)} rows repeat {first.whole.source}, and {done}")
            if is_lost:
                continue
        else:
            is_repeat[:] = False
        owners[own[~is_repeat & is_known]] = at
        # What another copy calls a fault is not known to be normal.
        kept[at] = _without(replace(each, group=group), is_repeat, is_faulty[own] & ~fault_mask(each.whole))
    return dict(sorted(kept.items()))


def _without(recording: Recording, is_repeat: np.ndarray, is_unknown: np.ndarray) -> Recording:
    """Repeats at its ends are cut off. Those within it become unknown, as does the rest of a fault that has some."""
    if not is_repeat.any() and not is_unknown.any():
        return recording
    whole, (start, end) = recording.whole, (np.flatnonzero(~is_repeat)[[0, -1]] + [0, 1]).tolist()
    spans = [span for span in whole.spans if not is_repeat[span.start : span.end].any()]
    lost = [*recording.unknown, *((span.start, span.end) for span in whole.spans if span not in spans)]

    def moved(stretches: Sequence[Steps]) -> list[Steps]:
        return stretches_of((mask_of(stretches, len(is_repeat)) & ~is_repeat)[start:end])

    return replace(
        recording,
        whole=window_of(replace(whole, spans=spans), start, end),
        unknown=stretches_of((is_repeat | is_unknown | mask_of(lost, len(is_repeat)))[start:end]),
        rejected=moved(recording.rejected),
        doubtful=moved(recording.doubtful),
    )
