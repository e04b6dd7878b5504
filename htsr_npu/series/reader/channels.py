"""A table's columns as channels: named, chosen, and read as numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from htsr_npu.series.reader import names
from htsr_npu.series.reader.layout import Column, Table
from htsr_npu.series.reader.long import Tags, spread
from htsr_npu.series.reader.numbers import decimal_mark, read_numbers, unit_in_cells
from htsr_npu.series.reader.options import Decimal, ReadOptions, Unreadable, some
from htsr_npu.series.reader.quality import flagged_channel, flagged_rows
from htsr_npu.series.reader.sheets import distinct, matching
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.series import Readings
from htsr_npu.task.claim import canonical


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str | None
    values: Readings


def wide_channels(table: Table, options: ReadOptions, notes: list[str]) -> list[Channel]:
    qualities = {each: bad for each in table.columns if (bad := flagged_rows(each, certain=False)) is not None}
    columns = _without_counters([each for each in table.columns if each not in qualities], table, notes)
    titles = [each.name or f"column_{each.position}" for each in columns]
    named = _name(titles)
    chosen = _choose(titles, [name for name, _ in named], options.channels)
    mark = options.decimal or decimal_mark(each.cells[:100] for each in columns)
    channels = []
    for index in chosen:
        column, (name, unit) = columns[index], named[index]
        values = _read(column, name, table, options, mark, notes)
        for quality, bad in qualities.items():
            if flagged_channel(quality) in ("", names.key(name)):
                _drop_flagged(values, bad, name, quality, notes)
        channels.append(Channel(name, unit or column.unit or unit_in_cells(column.cells), values))
    if qualities:
        notes.append(f"took {some([each.name for each in qualities])} for the readings' quality")
    return channels


def long_channels(
    table: Table, tags: Tags, clock: Clock, options: ReadOptions, notes: list[str]
) -> tuple[list[Channel], np.ndarray]:
    """The channels, and for each row of the file its row in them."""
    rest = [each for each in table.columns if each not in tags.columns]
    measures = [each for each in rest if names.is_a(names.VALUE, each.name)][:1]
    qualities = {each: bad for each in rest if (bad := flagged_rows(each, certain=bool(measures))) is not None}
    if not measures:
        numeric = [each for each in rest if each.kind == "number" and each not in qualities]
        # A number with no name that never changes is a code, such as that of good quality.
        telling = [each for each in numeric if each.name or len(distinct(each.cells)[0]) > 1]
        measures = _without_counters(telling or numeric, table, notes)
    if not measures:
        raise Unreadable("no column holds readings.")
    unit_column = next((each for each in rest if names.is_a(names.UNITS, each.name)), None)
    tag_titles = some([each.name or f"column {each.position}" for each in tags.columns])
    notes.append(f"the file is long: each value of {tag_titles} is a channel")
    known = [*measures, *qualities, unit_column]
    if unused := [each.name or f"column {each.position}" for each in rest if each not in known]:
        notes.append(f"left out {some(unused)}")

    mark = options.decimal or decimal_mark(each.cells for each in measures)
    readings = [_read(each, each.name or "the values", table, options, mark, notes) for each in measures]
    for values in readings:
        for quality, bad in qualities.items():
            _drop_flagged(values, bad, "the values", quality, notes)
    pairs = [(tag, measure) for tag in range(len(tags.names)) for measure in range(len(measures))]
    suffixes = [f" {each.name or each.position}" for each in measures] if len(measures) > 1 else [""]
    titles = [tags.names[tag] + suffixes[measure] for tag, measure in pairs]
    named = _name(titles)
    chosen = _choose(titles, [name for name, _ in named], options.channels)
    wide, firsts = spread(tags, clock, readings[0], len(chosen))
    by_tag = np.split(np.argsort(tags.which, kind="stable"), np.cumsum(np.bincount(tags.which))[:-1])
    channels = []
    for index in chosen:
        (tag, measure), (name, unit) = pairs[index], named[index]
        values, rows = np.full(len(firsts), np.nan), by_tag[tag]
        values[wide[rows]] = readings[measure][rows]
        units = [text for text in distinct(unit_column.cells.take(rows))[0] if text] if unit_column else []
        if len({text.casefold() for text in units}) > 1:
            raise Unreadable(f"{name} has readings in both {units[0]} and {units[1]}. Convert them to one unit.")
        channels.append(Channel(name, unit or next(iter(units), measures[measure].unit), values))
    return channels, wide


def _without_counters(columns: list[Column], table: Table, notes: list[str]) -> list[Column]:
    def counts(column: Column) -> bool:
        if column.name and column.name != "#":
            return names.is_a(names.COUNTER, column.name)
        # Whatever has no name and stands before the named columns is a program's index.
        is_first = column is table.columns[0] and len(table.columns) > 1
        return (
            is_first
            and bool(matching(column.cells, r"^\d+$").all())
            and len(distinct(column.cells)[0]) == len(column.cells)
        )

    if counters := [each for each in columns if counts(each)]:
        notes.append(
            f"left out the row counter {some([each.name or f'in column {each.position}' for each in counters])}"
        )
    return [each for each in columns if each not in counters]


def _name(titles: list[str]) -> list[tuple[str, str | None]]:
    """Names and units. Where only the brackets tell two columns apart, they stay in the names."""
    split = [names.split_unit(title) for title in titles]
    counts = Counter(canonical(name) for name, _ in split)
    named = [
        pair if counts[canonical(pair[0])] == 1 else (title, None) for title, pair in zip(titles, split, strict=True)
    ]
    if repeated := [name for name, count in Counter(canonical(name) for name, _ in named).items() if count > 1]:
        raise Unreadable(f"the header has {repeated[0]!r} twice. Give each column a name of its own.")
    return named


def _choose(titles: list[str], bare: list[str], wanted: Sequence[str]) -> list[int]:
    """In the order asked for. A name is itself before it is a pattern, since tags may hold `*` and `[`."""
    if not wanted:
        return list(range(len(titles)))
    chosen: list[int] = []
    for want in wanted:
        exact = [i for i, pair in enumerate(zip(titles, bare, strict=True)) if canonical(want) in map(canonical, pair)]
        if not (found := exact or [i for i, name in enumerate(bare) if fnmatchcase(canonical(name), canonical(want))]):
            raise Unreadable(f"there is no channel {want!r}. It has {some(bare, 20)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def _read(
    column: Column, name: str, table: Table, options: ReadOptions, mark: Decimal | None, notes: list[str]
) -> Readings:
    values = read_numbers(column.cells, table.lines, options.decimal or decimal_mark([column.cells]) or mark)
    missing = np.isnan(values)
    if missing.any() and not missing.all():
        texts, which = distinct(column.cells.filter(missing))
        if words := [repr(text[:30]) for text in texts if text]:
            count = np.count_nonzero(np.array([bool(text) for text in texts])[which])
            notes.append(f"{name}: {count} cells are not numbers, and are gaps: {some(words)}")
    return values


def _drop_flagged(values: Readings, bad: np.ndarray, name: str, quality: Column, notes: list[str]) -> None:
    if count := np.count_nonzero(bad & ~np.isnan(values)):
        notes.append(f"{name}: {count} readings are marked as bad in {quality.name!r}, and are gaps")
        values[bad] = np.nan
