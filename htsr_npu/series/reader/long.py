"""Long files, which have a row for each tag and time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from htsr_npu.series.reader import names
from htsr_npu.series.reader.blocks import MAX_COLUMNS, require_cells
from htsr_npu.series.reader.layout import Column
from htsr_npu.series.reader.sheets import distinct
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.series import Readings


@dataclass(frozen=True)
class Tags:
    """The tags' names, and which of them each row is about."""

    columns: list[Column]
    names: list[str]
    which: np.ndarray


def find_tags(columns: list[Column], clock: Clock | None) -> Tags | None:
    """The columns that tell apart the rows of one time. None for a wide file."""
    if clock is None:
        return None
    has_value = any(names.is_a(names.VALUE, each.name) for each in columns)
    named = [each for each in columns if names.is_a(names.TAG, each.name) and names.key(each.name) != "id"]
    moments = pd.factorize(clock.instants)[0]
    repeats = len(moments) - moments.max() - 1
    chosen = named[:1] if has_value else []
    if chosen and not repeats:
        return _tags(chosen)
    identifiers = [each for each in columns if each.kind == "text" or names.key(each.name).endswith("id")]
    candidates = (each for each in [*chosen, *named, *identifiers] if _could_be_tags(each))
    if not chosen and repeats < len(moments) / 4:
        has_one_measure = sum(each.kind == "number" for each in columns) == 1
        return next((_tags([each]) for each in candidates if has_one_measure and _take_turns(each, clock)), None)
    for column in candidates:
        tried = [*(each for each in chosen if each is not column), column]
        left = int(pd.DataFrame({"moment": moments, "tag": _tags(tried).which}).duplicated().sum())
        if left < 0.9 * repeats:
            chosen, repeats = tried, left
        if repeats < len(moments) / 4 and chosen:
            break
    return _tags(chosen) if chosen else None


def _could_be_tags(column: Column) -> bool:
    is_other = any(names.is_a(kind, column.name) for kind in (names.UNITS, names.QUALITY, names.VALUE))
    return not is_other and len(distinct(column.cells)[0]) <= min(MAX_COLUMNS, max(2, len(column.cells) / 2))


def _take_turns(column: Column, clock: Clock) -> bool:
    """Tags that each have their own times alternate, or start the clock again. A machine's states do neither."""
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


def spread(tags: Tags, clock: Clock, values: Readings, columns: int) -> tuple[np.ndarray, np.ndarray]:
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
