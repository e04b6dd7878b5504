"""The cells of a CSV, Excel or parquet file, whatever they mean."""

import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from htsr_npu.series.reader.blocks import Block, block_of, require_cells
from htsr_npu.series.reader.delimited import text_blocks
from htsr_npu.series.reader.names import key
from htsr_npu.series.reader.options import Lines, ReadOptions, Unreadable, some

MAX_BYTES = 2 << 30
EXCEL = (".xlsx", ".xlsm")
EXCEL_BLOCK_ROWS = 2000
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
    return _gather(
        _excel_blocks(path, options.sheet, notes) if suffix in EXCEL else text_blocks(path, options.encoding, notes)
    )


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"it holds more than {MAX_BYTES >> 30} GiB. Export fewer tags, or a shorter time.")


def _excel_rows(path: Path, wanted: str | None, notes: list[str]) -> Iterator[tuple[int, list[str]]]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _require_size(sum(entry.file_size for entry in archive.infolist()))
        book = load_workbook(path, read_only=True, data_only=True)
        try:
            sheets = [each for each in book.worksheets if wanted is None or key(each.title) == key(wanted)]
            if not sheets and len(book.worksheets) != 1:
                raise Unreadable(f"there is no sheet {wanted!r}. It has {some(book.sheetnames, 20)}.")
            sheet = max(sheets or book.worksheets, key=lambda each: (each.max_row or 0) * (each.max_column or 0))
            if len(sheets) > 1:
                notes.append(f"read the largest sheet, {sheet.title!r}, of {some(book.sheetnames)}; --sheet chooses")
            # Some programs write a wrong size, and openpyxl would stop there.
            sheet.reset_dimensions()
            for line, row in enumerate(sheet.iter_rows(values_only=True), start=1):
                yield line, list(map(_excel_text, row))
        finally:
            book.close()
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError) as error:
        raise Unreadable(f"it is not a whole Excel workbook ({error}).") from None


def _excel_text(value: Any) -> str:
    """A number gets an exponent, so that 1.234 is never taken for thousands."""
    return (
        "" if value is None else f"{value}e0" if isinstance(value, float) and f"{value}"[-4:-3] == "." else str(value)
    )


def _excel_blocks(path: Path, wanted: str | None, notes: list[str]) -> Iterator[Block]:
    rows = _excel_rows(path, wanted, notes)
    while batch := list(islice(rows, EXCEL_BLOCK_ROWS)):
        yield block_of(batch)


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
            if pa.types.is_nested(column.type):
                notes.append(f"left out the column {name!r}, which holds lists or records")
                continue
            is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
            columns.append(column if is_number else pc.utf8_trim_whitespace(as_text(column)))
            names.append(name)
    except pa.ArrowException as error:
        raise Unreadable(f"it is not a whole parquet file of readings ({error}).") from None
    if not columns or not table.num_rows:
        raise Unreadable("it is empty.")
    return Sheet(columns, np.arange(1, table.num_rows + 1), names)
