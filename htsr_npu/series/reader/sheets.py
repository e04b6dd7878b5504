"""The cells of a CSV, Excel or parquet file, whatever they mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from htsr_npu.series.reader.blocks import Block, require_cells
from htsr_npu.series.reader.delimited import text_blocks
from htsr_npu.series.reader.options import Lines, ReadOptions, Unreadable
from htsr_npu.series.reader.workbook import excel_blocks, unpacked_size

MAX_BYTES = 2 << 30
EXCEL = (".xlsx", ".xlsm")
BLANKS = " \t\r\n\xa0\u3000\u200b\ufeff\x00\x1a"


@dataclass(frozen=True)
class Sheet:
    """Rows that are not empty, by column. A cell is trimmed text, but a parquet file's numbers stay numbers."""

    columns: list[pa.ChunkedArray]
    lines: Lines
    names: list[str] | None = None

    def rows(self, most: int) -> list[list[str]]:
        return [list(row) for row in zip(*(as_text(each[:most]).to_pylist() for each in self.columns), strict=True)]

    def take(self, rows: slice | np.ndarray) -> "Sheet":
        columns = [each[rows] if isinstance(rows, slice) else each.filter(rows) for each in self.columns]
        return Sheet(columns, self.lines[rows], self.names)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).fill_null("")


def matching(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(as_text(column), pattern, ignore_case=True))


def distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """A column's different texts, in the order of their first rows, and which of them each row holds."""
    texts = pc.unique(column := as_text(column))
    return texts.to_pylist(), np.asarray(pc.index_in(column, texts))


def read_sheet(path: Path, options: ReadOptions, notes: list[str]) -> Sheet:
    if not path.is_file():
        raise Unreadable("there is no such file.")
    _require_size(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".xls":
        raise Unreadable("this is Excel's old format. Save it as .xlsx or CSV.")
    if suffix == ".parquet":
        return _parquet(path, notes)
    if suffix in EXCEL:
        _require_size(unpacked_size(path))
        return _gather(excel_blocks(path, options.sheet, notes))
    return _gather(text_blocks(path, options.encoding, notes))


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"it holds more than {MAX_BYTES >> 30} GiB. Export fewer tags, or a shorter time.")


def _gather(blocks: Iterable[Block]) -> Sheet:
    kept: list[Block] = []
    width = count = 0
    for block in blocks:
        width, count = max(width, len(block.columns)), count + len(block.lines)
        require_cells(count, width)
        trimmed = [pc.utf8_trim(each, BLANKS) for each in block.columns]
        filled = np.any([np.asarray(pc.binary_length(each)) for each in trimmed], axis=0)
        kept.append(Block(trimmed if filled.all() else [each.filter(filled) for each in trimmed], block.lines[filled]))
    if not sum(len(block.lines) for block in kept):
        raise Unreadable("it is empty.")
    columns = [
        pa.chunked_array(
            [each.columns[at] if at < len(each.columns) else pa.repeat("", len(each.lines)) for each in kept]
        )
        for at in range(width)
    ]
    return Sheet(columns, np.concatenate([block.lines for block in kept]))


def _parquet(path: Path, notes: list[str]) -> Sheet:
    try:
        with pq.ParquetFile(path) as parquet:
            require_cells(parquet.metadata.num_rows, parquet.metadata.num_columns)
            table = parquet.read()
        columns, names = [], []
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
            try:
                columns.append(column if is_number else pc.utf8_trim_whitespace(as_text(column)))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                notes.append(f"left out the column {name!r}, which holds {column.type} and not numbers or text")
                continue
            names.append(name)
    except (pa.ArrowException, OSError) as error:
        raise Unreadable(f"it is not a whole parquet file of readings ({error}).") from None
    if not table.num_rows:
        raise Unreadable("it is empty.")
    if not columns:
        raise Unreadable("no column holds numbers or text.")
    return Sheet(columns, np.arange(1, table.num_rows + 1), names)
