"""The options of every command that reads an export."""

from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from htsr_npu._base.errors import UsageError

if TYPE_CHECKING:
    from htsr_npu.series.reader import ReadOptions
    from htsr_npu.series.reader.options import Role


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
TimeColumn = Annotated[
    list[str] | None,
    typer.Option(help="The export's column of times, by name or position; twice for a date and a time; or 'none'."),
]
TimeFormat = Annotated[
    str | None, typer.Option(help="How the export writes times: a pattern such as '%d%m%Y%H%M', or unix or excel.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=ROLE",
        help="What a column of the export is: channel, tag, value, unit, quality or ignore. Repeatable.",
    ),
]
HeaderLine = Annotated[int | None, typer.Option(min=1, help="The line of the export that names its columns.")]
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
    time_column: list[str] | None = None,
    time_format: str | None = None,
    column: list[str] | None = None,
    header_line: int | None = None,
) -> "ReadOptions":
    from htsr_npu.series.reader import ReadOptions

    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"There is no --encoding {encoding!r}. Try gbk, big5, cp949 or cp1252.") from None
    return ReadOptions(
        value_of(date_order),
        value_of(decimal),
        sheet,
        channels or (),
        missing or (),
        encoding,
        time_column or (),
        time_format,
        dict(map(_name_and_role, column or ())),
        header_line,
    )


def _name_and_role(text: str) -> tuple[str, "Role"]:
    from htsr_npu.series.reader.options import ROLES

    name, _, wanted = text.rpartition("=")
    if not name or not (found := [role for role in ROLES if role == wanted.strip().lower()]):
        raise UsageError(
            f"--column is {text!r}. Write NAME=ROLE, with one of {', '.join(ROLES)}. --time-column names the time."
        )
    return name.strip(), found[0]
