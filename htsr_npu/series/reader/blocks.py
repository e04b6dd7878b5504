"""Blocks of rows, in which a file is read, and the limits on a table's size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from htsr_npu.series.reader.options import Lines, Unreadable

MAX_CELLS = 300_000_000
MAX_COLUMNS = 5000
SAMPLE_ROWS = 200
# The most rows that may stand above a table.
PREAMBLE_ROWS = 2000


@dataclass(frozen=True)
class Block:
    """Some rows of text, stored by column, with the line number of each row."""

    columns: list[pa.Array]
    lines: Lines


def block_of(rows: Sequence[tuple[int, list[str]]]) -> Block:
    """Make a block from rows with their line numbers. Short rows are filled up with empty cells."""
    lines, cells = zip(*rows, strict=True)
    width = max(1, *map(len, cells))
    require_cells(len(rows), width)
    padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in cells]
    flat, starts = pa.array(padded, pa.list_(pa.string())).flatten(), np.arange(len(rows)) * width
    return Block([flat.take(starts + column) for column in range(width)], np.array(lines))


def cell_text(value: object) -> str:
    """A typed cell as text. A number gets an exponent, so that 1.234 is never taken for thousands."""
    text = "" if value is None else str(value)
    return f"{text}e0" if isinstance(value, float) and text[-4:-3] == "." else text


def require_cells(rows: int, columns: int) -> None:
    """Refuse a table that has too many columns or cells to hold in memory."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise Unreadable(
            f"it has over {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Export fewer tags, or a shorter time."
        )
