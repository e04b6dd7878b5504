"""The cells of a CSV, Excel or parquet file, whatever they mean."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from charset_normalizer import from_path

from htsr_npu.series.reader.names import key
from htsr_npu.series.reader.options import Lines, Unreadable, some

MAX_BYTES = 2 << 30
MAX_CELLS = 300_000_000
MAX_COLUMNS = 5000
SEPARATORS = ("\t", ";", "|", ",", "，")
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
SAMPLE_ROWS = 200
BATCH_CELLS = 200_000
_ONE_VALUE = re.compile(r"[-+]?\d[^\t;|,，]*(,[\d.]+)*")

Row = tuple[int, list[str]]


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


def read_sheet(path: Path, sheet: str | None, notes: list[str]) -> Sheet:
    if not path.is_file():
        raise Unreadable("there is no such file.")
    _require_size(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".xls":
        raise Unreadable("this is Excel's old format. Save it as .xlsx or CSV.")
    if suffix == ".parquet":
        return _parquet(path, notes)
    return _gather(_excel_rows(path, sheet, notes) if suffix in (".xlsx", ".xlsm") else _text_rows(path))


def require_cells(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise Unreadable(
            f"it has over {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Export fewer tags, or a shorter time."
        )


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"it holds more than {MAX_BYTES >> 30} GiB. Export fewer tags, or a shorter time.")


def _text_rows(path: Path) -> Iterator[Row]:
    guess = from_path(path, cp_isolation=ENCODINGS).best()
    if guess is None:
        raise Unreadable("it is not a text file. Save it as CSV in UTF-8, as .xlsx or as .parquet.")
    encoding = "utf_8_sig" if guess.encoding == "utf_8" else guess.encoding
    del guess
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        sample = list(islice(filter(str.strip, file), SAMPLE_ROWS))
        file.seek(0)
        quote = "'" if sum(line.count("'") for line in sample) > max(len(sample), "".join(sample).count('"')) else '"'
        line = 1
        try:
            separator = max(SEPARATORS, key=lambda each: _merit(sample, each, quote))
            reader = csv.reader(file, delimiter=separator, quotechar=quote, skipinitialspace=True)
            for row in reader:
                if reader.line_num > line and any(
                    cell.count(separator) > len(row) > 0 < cell.count("\n") for cell in row
                ):
                    raise csv.Error("it swallows the rows below")
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise Unreadable(f"a quotation mark is not closed, or this is no table ({error}).", line) from None


def _merit(lines: Sequence[str], separator: str, quote: str) -> tuple[int, int]:
    """How many whole numbers and times this separator cuts out, and how many lines it cuts at all."""
    rows = (next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True)) for line in lines)
    cut = [row for row in rows if len(row) > 1]
    return sum(bool(_ONE_VALUE.fullmatch(cell.strip())) for row in cut for cell in row), len(cut)


def _excel_rows(path: Path, wanted: str | None, notes: list[str]) -> Iterator[Row]:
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


def _gather(rows: Iterable[Row]) -> Sheet:
    batches: list[list[pa.Array]] = []
    lines: list[Lines] = []
    rows, width, count = iter(rows), 0, 0
    while batch := list(islice(rows, BATCH_CELLS // width if width else 10)):
        numbers, cells = zip(*batch, strict=True)
        width, count = max(1, width, *map(len, cells)), count + len(batch)
        require_cells(count, width)
        padded = pa.array(
            [row if len(row) == width else row + [""] * (width - len(row)) for row in cells], pa.list_(pa.string())
        )
        flat = pc.utf8_trim(padded.flatten(), " \t\r\n\xa0\u3000\u200b\ufeff\x00\x1a")
        filled = np.flatnonzero(np.asarray(pc.binary_length(flat)).reshape(-1, width).any(axis=1))
        batches.append([flat.take(filled * width + column) for column in range(width)])
        lines.append(np.array(numbers)[filled])
    if not sum(map(len, lines)):
        raise Unreadable("it is empty.")
    columns = [
        pa.chunked_array([batch[column] if column < len(batch) else pa.repeat("", len(batch[0])) for batch in batches])
        for column in range(width)
    ]
    return Sheet(columns, np.concatenate(lines))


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
