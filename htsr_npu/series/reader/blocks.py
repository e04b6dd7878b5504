"""Some rows of a file, by column, and how many cells a file may have."""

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
    columns: list[pa.Array]
    lines: Lines


def block_of(rows: Sequence[tuple[int, list[str]]]) -> Block:
    """From rows with their line numbers. Short ones are filled up."""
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
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise Unreadable(
            f"it has over {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Export fewer tags, or a shorter time."
        )
