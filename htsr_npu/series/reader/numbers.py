"""Readings from cells, however their numbers are spelled."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from htsr_npu.series.reader.names import is_unit
from htsr_npu.series.reader.options import Decimal, Lines, Unreadable
from htsr_npu.series.reader.sheets import as_text, distinct, matching
from htsr_npu.series.series import Readings

SAMPLE = 500
SWITCHES = dict.fromkeys(("true", "on", "yes", "run", "running", "open", "开", "运行", "是"), 1.0) | dict.fromkeys(
    ("false", "off", "no", "stop", "stopped", "closed", "关", "停止", "否"), 0.0
)
_PLAIN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$"
_EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{2,3})*%s\d{3}(%s\d*)?"
_GROUPED_BY = {",": re.compile(_GROUPED % (",", ",", r"\.")), ".": re.compile(_GROUPED % (r"\.", r"\.", ","))}
_DRESSED = re.compile(r"([-+(]?) ?[$€£¥]?(-?) ?([\d.,][\d.,' ]*(?:[eE][-+]?\d+)?)([-)]?) ?(.*)")


def undress(cell: str) -> tuple[str, str | None] | None:
    """A number's sign, digits and marks, and any unit after them. None if the cell is no number."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")
    match = _DRESSED.fullmatch(text.strip("=\"' "))
    if not match or (match[5] and not is_unit(match[5]) and match[5] not in ("€", "$")):
        return None
    # Spreadsheets and ERP exports write a negative as (0.6) or 0.6-.
    negative = "-" in (match[1], match[2], match[4]) or (match[1], match[4]) == ("(", ")")
    digits = "-" * negative + re.sub(r"[' ](?=\d{3})", "", match[3]).strip()
    known = re.match(_PLAIN, digits, re.IGNORECASE) or any(each.fullmatch(digits) for each in _GROUPED_BY.values())
    return (digits, match[5] or None) if known else None


def decimal_mark(columns: Iterable[pa.ChunkedArray]) -> Decimal | None:
    """What the cells that can be read in only one way say."""
    votes: dict[Decimal, int] = {"point": 0, "comma": 0}
    for column in columns:
        if pa.types.is_string(column.type):
            for cell in _sample(column):
                if (number := undress(cell)) and (mark := _mark_of(number[0])):
                    votes[mark] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def read_numbers(column: pa.ChunkedArray, lines: Lines, mark: Decimal | None) -> Readings:
    """NaN for a cell that is no finite number. A column of ON and OFF gives 1 and 0."""
    values = _numbers(column, lines, mark)
    values[np.isinf(values)] = np.nan
    if np.isnan(values).all():
        texts, which = distinct(column)
        switches = np.array([SWITCHES.get(text.casefold(), np.nan) for text in texts])[which]
        return switches if np.mean(np.isnan(switches) & matching(column, ".")) < 0.5 else values
    return values


def unit_in_cells(column: pa.ChunkedArray) -> str | None:
    """`2.4 bar` in every cell gives the unit. Two different ones cannot go into one channel."""
    cells = _sample(column) if pa.types.is_string(column.type) else []
    units = sorted({number[1] for cell in cells if (number := undress(cell)) and number[1]})
    if len({unit.casefold() for unit in units}) > 1:
        raise Unreadable(f"one column has readings in both {units[0]} and {units[1]}. Convert them to one unit.")
    return units[0] if units else None


def _sample(column: pa.ChunkedArray) -> list[str]:
    return as_text(column.take(np.arange(0, len(column), max(1, len(column) // SAMPLE)))).to_pylist()


def _mark_of(digits: str) -> Decimal | None:
    if re.fullmatch(_EITHER_WAY, digits) or not (marks := re.findall("[.,]", digits)):
        return None
    last_is_decimal = marks.count(marks[-1]) == 1
    return "point" if (marks[-1] == ".") == last_is_decimal else "comma"


def _numbers(column: pa.ChunkedArray, lines: Lines, mark: Decimal | None) -> Readings:
    if not pa.types.is_string(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy().copy()
    if mark != "comma":
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64()).to_numpy().copy()
    plain = matching(column, _PLAIN)
    # 1,480 is plain only where commas mark decimals, and 1.480 only where they do not.
    other_mark = np.asarray(pc.match_substring(column, "." if mark == "comma" else ","))
    values = np.full(len(column), np.nan)
    plain = plain & ~other_mark
    values[plain] = np.asarray(pc.replace_substring(column.filter(plain), ",", ".").cast(pa.float64()))
    texts, which = distinct(column.filter(~plain))
    rest = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        if number := undress(text):
            digits, its_mark = number[0], _mark_of(number[0]) or mark
            if its_mark is None and "," in digits:
                problem = (
                    f"the comma in {text} may mark decimals or thousands. Pass --decimal comma or --decimal point."
                )
                raise Unreadable(problem, lines[~plain][np.argmax(which == index)])
            rest[index] = float(
                digits.replace(".", "").replace(",", ".") if its_mark == "comma" else digits.replace(",", "")
            )
    values[~plain] = rest[which]
    return values
