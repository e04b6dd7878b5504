"""Recognise and reshape long tables, which have a row for each tag and time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from htsr_npu.series.reader import names
from htsr_npu.series.reader.blocks import MAX_COLUMNS, require_cells
from htsr_npu.series.reader.layout import Column
from htsr_npu.series.reader.numbers import SAMPLE, split_number
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.series.reader.roles import holds_units, is_whole
from htsr_npu.series.reader.sheets import as_text, distinct
from htsr_npu.series.reader.states import is_no_value, switch_values
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.series import Readings


@dataclass(frozen=True)
class Tags:
    """The tags' names, and which of them each row is about."""

    columns: list[Column]
    names: list[str]
    which: np.ndarray


def find_tags(columns: list[Column], clock: Clock | None) -> Tags | None:
    """Find the columns that tell apart the rows of one time. None for a wide table."""
    given = [each for each in columns if each.role == "tag"]
    if given and clock is None:
        raise Unreadable("--column names a tag, and there are no times to sort its rows by. Pass --time-column.")
    if given or clock is None:
        return _tags(given) if given else None
    has_value, measures = bool(values_of(columns)), [each for each in columns if is_measure(each)]
    columns = [each for each in columns if each.role is None and [each] != measures]
    named = [each for each in columns if names.is_a(names.TAG, each.name) and names.key(each.name) != "id"]
    moments = pd.factorize(clock.instants)[0]
    repeats = len(moments) - moments.max() - 1
    chosen = named[:1] if has_value else []
    if chosen and not repeats:
        return _tags(chosen)
    named = [each for each in named if each.kind != "number" or is_whole(each)]
    identifiers = [
        each for each in columns if each.kind == "text" or (names.key(each.name).endswith("id") and is_whole(each))
    ]
    possible_tags = (each for each in [*chosen, *named, *identifiers] if _could_be_tags(each))
    if not chosen and repeats < len(moments) / 4:
        has_one_measure = (sum(each.kind == "number" for each in measures) or len(measures)) == 1
        return next((_tags([each]) for each in possible_tags if has_one_measure and _take_turns(each, clock)), None)
    for column in possible_tags:
        tried = [*(each for each in chosen if each is not column), column]
        left = int(pd.DataFrame({"moment": moments, "tag": _tags(tried).which}).duplicated().sum())
        if left < 0.9 * repeats:
            chosen, repeats = tried, left
        if repeats < len(moments) / 4 and chosen:
            break
    return _tags(chosen) if chosen else None


def values_of(columns: list[Column]) -> list[Column]:
    """The columns that a long file is said to have its readings in, by the user or by their name."""
    given = [each for each in columns if each.role == "value"]
    return given or [each for each in columns if each.role is None and names.is_a(names.VALUE, each.name)][:1]


def is_measure(column: Column) -> bool:
    """Whether a column holds readings. In a long file, some tags' are numbers and others' are words."""
    if column.role or column.kind != "text":
        return column.role in ("value", "channel") or (column.role is None and column.kind == "number")
    if names.is_a(names.TAG, column.name) or names.is_a(names.UNITS, column.name):
        return False
    counts = Counter(as_text(column.cells[:: len(column.cells) // SAMPLE | 1]).to_pylist())
    numbers = sum(count for text, count in counts.items() if (number := split_number(text)) and not number[1])
    filled = sum(count for text, count in counts.items() if not is_no_value(text))
    return 20 * numbers > filled or bool(switch_values(counts))


def _could_be_tags(column: Column) -> bool:
    is_other = holds_units(column) or any(names.is_a(kind, column.name) for kind in (names.QUALITY, names.VALUE))
    return not is_other and len(distinct(column.cells)[0]) <= min(MAX_COLUMNS, max(2, len(column.cells) / 2))


def _take_turns(column: Column, clock: Clock) -> bool:
    """Whether a column's values take turns as tags do.

    Tags that each have their own times alternate, or start the clock again. A machine's states do neither.
    """
    changes = np.diff(distinct(column.cells)[1]) != 0
    steps = np.sign(np.diff(clock.instants).astype(int))
    return bool(changes.any() and (changes.mean() > 0.4 or (steps[changes] == -np.median(steps)).all()))


def _tags(columns: list[Column]) -> Tags:
    tags, which = [""], np.zeros(len(columns[0].cells), dtype=np.int64)
    for column in columns:
        texts, codes = distinct(column.cells)
        # However a tag was typed, it is one tag.
        spellings = {" ".join(text.casefold().split()): text for text in reversed(texts)}
        which, pairs = pd.factorize(which * len(texts) + codes)
        tags = [
            f"{tags[pair // len(texts)]} {spellings[' '.join(texts[pair % len(texts)].casefold().split())]}".strip()
            for pair in pairs
        ]
    merged, unique = pd.factorize(np.array(tags, dtype=object))
    return Tags(columns, list(unique), merged[which])


def wide_rows(tags: Tags, clock: Clock, values: Readings, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's row in the wide table, and the first row that goes into each of those.

    A tag with two different readings at one time gets two rows, so that neither is lost.
    """
    rows = pd.DataFrame({"time": clock.instants, "tag": tags.which, "value": values})
    rows["turn"] = 0
    if (shared := rows.duplicated(["time", "tag"], keep=False)).any():
        twins = rows[shared]
        twins = twins.assign(reading=twins.groupby(["time", "tag", "value"], sort=False, dropna=False).ngroup())
        rows.loc[shared, "turn"] = twins.groupby(["time", "tag"])["reading"].rank(method="dense").astype(int) - 1
    wide = rows.groupby(["time", "turn"], sort=False).ngroup().to_numpy()
    require_cells(int(wide.max()) + 1, columns)
    return wide, np.unique(wide, return_index=True)[1]
