"""The options that say where the labels are, which `data import` and `data inspect` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.errors import UsageError
from htsr_npu.cli import reader_options

if TYPE_CHECKING:
    from htsr_npu.data.sources.labels import LabelOptions

LabelColumn = Annotated[str | None, typer.Option(help="0 and 1, or faults' names. Usual names are found.")]
Labels = Annotated[
    list[Path] | None, typer.Option(exists=True, dir_okay=False, help="A log of time ranges, or NAB's JSON.")
]
Catalogue = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="An earlier import's catalogue.yaml, edited.")
]
Causes = Annotated[list[str] | None, typer.Option(help="PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")]
Normal = Annotated[list[str] | None, typer.Option(help="A pattern for unlabelled files of normal running.")]
Preset = Annotated[str | None, typer.Option(help="--cause and --normal for a public dataset: skab.")]
LogColumns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=COLUMN",
        help="Such as 'start=Fault start', or 'status=' for none. Roles: start, end, date, duration, cause, status, "
        "urgency, action, channels, file. Repeatable.",
    ),
]
LogSheets = Annotated[list[str] | None, typer.Option(help="A sheet of the log's workbook. Repeatable.")]
LogDateOrder = Annotated[
    reader_options.DateOrder | None, typer.Option(case_sensitive=False, help="The log's, if it is not the export's.")
]
LogEncoding = Annotated[str | None, typer.Option(help="The log's, if it is not the export's.")]
LogOverrides = Annotated[
    bool, typer.Option("--log-overrides", help="Ignore the label column of a file that a log speaks of.")
]


def chosen(
    label_column: str | None,
    labels: list[Path] | None,
    catalogue: Path | None,
    cause: list[str] | None,
    normal: list[str] | None,
    preset: str | None,
    log_column: list[str] | None,
    log_sheet: list[str] | None,
    log_date_order: reader_options.DateOrder | None,
    log_encoding: str | None,
    log_overrides: bool,
) -> "LabelOptions":
    from htsr_npu.data.sources.labels import LabelOptions
    from htsr_npu.data.sources.logs import LogOptions

    pairs = [entry.rpartition("=") for entry in cause or []]
    if not all(pattern and name for pattern, _, name in pairs):
        raise UsageError("--cause takes PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")
    if not labels and (log_column or log_sheet or log_date_order or log_encoding or log_overrides):
        raise UsageError("The --log-... options are about a log. Name it with --labels.")
    read = reader_options.read_options(log_date_order, None, None, None, None, log_encoding)
    log_options = LogOptions(log_column or (), log_sheet or (), read.date_order, read.encoding)
    causes = {pattern: name for pattern, _, name in pairs}
    labelling = LabelOptions(label_column, causes, normal or [], labels or [], catalogue, log_options, log_overrides)
    return labelling.with_preset(preset) if preset else labelling
