"""Read a delimited text file of readings: one row a step, one column a channel."""

import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from htsr_npu.errors import HtsrError
from htsr_npu.task.claim import canonical

MAX_BYTES = 512 << 20
SEPARATORS = ("\t", ";", "|", ",")
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
SAMPLE_LINES = 200
_TIME_NAME = re.compile(r"(date)?_?(time)?_?(stamp)?|ts|measured_on|时间|日期")
_COUNTER_NAME = re.compile(r"|#|index|step|row|record|id|no\.?|序号|unnamed:_\d+")


@dataclass(frozen=True)
class Table:
    """The columns other than time, as text, oldest row first. `notes` says what was assumed."""

    cells: pd.DataFrame
    notes: list[str]


def read_table(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise HtsrError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it into several files.")
    decoded = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    if decoded is None:
        raise HtsrError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    try:
        cells = _cells(str(decoded))
    except (csv.Error, ValueError) as error:
        raise HtsrError(f"{path} cannot be read as a table: {error}") from None
    clocks = [name for name in cells.columns if name and _TIME_NAME.fullmatch(canonical(name))]
    counters = [name for name in cells.columns if _COUNTER_NAME.fullmatch(canonical(name))]
    notes = []
    if clocks and _runs_backwards(cells[clocks]):
        cells = cells.iloc[::-1]
        notes.append("the newest row came first, so the rows were reversed")
    return Table(cells.drop(columns=clocks + counters).reset_index(drop=True), notes)


def as_numbers(column: "pd.Series[str]") -> "pd.Series[float]":
    """NaN for a cell that is no finite number. A comma is a decimal mark unless the column also has points."""
    text = column.str.normalize("NFKC").str.replace("\u2212", "-").str.replace(r"\s", "", regex=True)
    # Spreadsheets and ERP exports write a negative as (0.6) or 0.6-.
    text = text.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    if text.str.contains(",", regex=False).any():
        if text.str.contains(r"\.\d*,").any():
            text = text.str.replace(".", "", regex=False).str.replace(",", ".")
        elif text.str.contains(".", regex=False).any():
            text = text.str.replace(",", "")
        elif text[text.str.contains(",")].str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all():
            example = text[text.str.contains(",")].iloc[0]
            raise HtsrError(f"the comma in {example} ({column.name}) may mark decimals or thousands; save with points")
        else:
            text = text.str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)


def _cells(text: str) -> pd.DataFrame:
    sample = text.splitlines()[:SAMPLE_LINES]
    separator = max(SEPARATORS, key=lambda candidate: _regular_rows(sample, candidate))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = [row for row in ([cell.strip() for cell in row] for row in reader) if any(row)]
    # A title or comment above the header fills fewer cells than the rows of data do.
    filled = [sum(map(bool, row)) for row in rows[:SAMPLE_LINES]]
    if len(filled) < 2:
        raise ValueError("it needs a header and rows of readings")
    usual = max(2, Counter(filled).most_common(1)[0][0] - 1)
    first = next((index for index, count in enumerate(filled) if count >= usual), None)
    if first is None:
        raise ValueError("it needs two or more columns, separated by commas, semicolons, tabs or bars")
    header = rows[first]
    if repeated := [name for name, count in Counter(map(canonical, header)).items() if name and count > 1]:
        raise ValueError(f"the header has {repeated[0]!r} twice; the first full row must name the columns")
    body = [row for row in rows[first + 1 :] if row != header and not row[0].startswith("#")]
    if any(any(row[len(header) :]) for row in body):
        raise ValueError("a row has more cells than the header")
    cells = pd.DataFrame([(row + [""] * len(header))[: len(header)] for row in body], columns=header, dtype=str)
    return cells.loc[:, cells.columns != ""]


def _regular_rows(lines: list[str], separator: str) -> int:
    """How many lines this separator cuts into the same number of cells."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(widths.values(), default=0)


def _runs_backwards(clocks: pd.DataFrame) -> bool:
    """By majority of neighbouring rows, which holds whether the day or the month comes first."""
    stamps = clocks.head(SAMPLE_LINES).agg(" ".join, axis=1) if len(clocks) else pd.Series([], dtype=str)
    times = pd.to_numeric(stamps, errors="coerce")
    if times.isna().all():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            times = pd.to_datetime(stamps, errors="coerce", format="mixed", utc=True)
    return bool((times < times.shift()).sum() > (times > times.shift()).sum())
