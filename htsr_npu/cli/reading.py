"""The options of every command that reads an export."""

from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from htsr_npu.errors import UsageError

if TYPE_CHECKING:
    from htsr_npu.series.reader import ReadOptions


class DateOrder(str, Enum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


class Decimal(str, Enum):
    point = "point"
    comma = "comma"


DateOrderOption = Annotated[DateOrder | None, typer.Option(case_sensitive=False, help="For dates such as 04/03/2026.")]
DecimalOption = Annotated[Decimal | None, typer.Option(case_sensitive=False, help="For numbers such as 1,480.")]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet. By default, the largest.")]
Encoding = Annotated[str | None, typer.Option(help="A text file's, such as gbk, big5 or cp949, if it is misread.")]
Channels = Annotated[list[str] | None, typer.Option(help="A channel's name, or a pattern such as 'P1_*'. Repeatable.")]
Missing = Annotated[list[float] | None, typer.Option(help="A number that stands for no reading. Repeatable.")]
NormalPeriod = Annotated[
    tuple[str, str] | None, typer.Option(metavar="START END", help="A known-good time, for the normal band.")
]
Resample = Annotated[str | None, typer.Option(help="Average onto an even grid, such as 10min.")]


def value_of(choice: Enum | None) -> Any:
    return choice.value if choice else None


def read_options(
    date_order: DateOrder | None,
    decimal: Decimal | None,
    sheet: str | None,
    channels: list[str] | None,
    missing: list[float] | None,
    encoding: str | None,
) -> "ReadOptions":
    from htsr_npu.series.reader import ReadOptions

    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"There is no --encoding {encoding!r}. Try gbk, big5, cp949 or cp1252.") from None
    return ReadOptions(value_of(date_order), value_of(decimal), sheet, channels or (), missing or (), encoding)
