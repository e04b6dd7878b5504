"""Turn the reading options of a command or of a Python call into checked `ReadOptions`."""

from collections.abc import Sequence
from typing import get_args

from htsr_npu._base.errors import UsageError
from htsr_npu._base.keywords import Pairs, Texts, listed, one_of, pairs_of, texts_of, whole_number
from htsr_npu.series.reader.options import ROLES, DateOrder, Decimal, ReadOptions, Role

Numbers = float | Sequence[float] | None


def read_options(
    *,
    channel: Texts = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    missing: Numbers = None,
    encoding: str | None = None,
    time_column: Texts = None,
    time_format: str | None = None,
    column: Pairs = None,
    header_line: int | None = None,
) -> ReadOptions:
    """Check the reading options, which are named as the flags of `data inspect` are. Raises `UsageError`."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise UsageError(f"There is no --encoding {encoding!r}. Try gbk, big5, cp949 or cp1252.") from None
    try:
        codes = list(map(float, listed(missing)))
    except (TypeError, ValueError):
        raise UsageError(f"--missing is {missing!r}. Give the numbers that stand for no reading.") from None
    return ReadOptions(
        date_order=None if date_order is None else one_of("--date-order", date_order, get_args(DateOrder)),
        decimal=None if decimal is None else one_of("--decimal", decimal, get_args(Decimal)),
        sheet=None if sheet is None else str(sheet),
        channels=texts_of(channel) or (),
        missing=codes or (),
        encoding=encoding,
        time_columns=texts_of(time_column) or (),
        time_format=None if time_format is None else str(time_format),
        columns=dict(map(_name_and_role, pairs_of(column))),
        header_line=None if header_line is None else whole_number("--header-line", header_line, 1),
    )


def _name_and_role(text: str) -> tuple[str, Role]:
    name, _, wanted = text.rpartition("=")
    if not name or not (found := [role for role in ROLES if role == wanted.strip().lower()]):
        raise UsageError(
            f"--column is {text!r}. Write NAME=ROLE, with one of {', '.join(ROLES)}. --time-column names the time."
        )
    return name.strip(), found[0]
