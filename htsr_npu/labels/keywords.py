"""The options that say where the labels are, which `data import`, `data inspect` and `backtest` share."""

from typing import Annotated, TypedDict

from htsr_npu._base.keywords import Pairs, PathLike, Repeatable, Table, Texts
from htsr_npu._base.options import Option
from htsr_npu.series.keywords import DateOrder

PresetName = Annotated[str | None, Option("The options that suit a public dataset: skab or 3w.")]


class LabelKeywords(TypedDict, total=False):
    """Where the labels are: in a column, in logs, or in the files' names."""

    label_column: Annotated[str | None, Option("A column of 0 and 1, or of faults' names. Usual names are found.")]
    labels: Annotated[Repeatable[PathLike | Table], Option("A log of time ranges, or NAB's JSON.", exists="file")]
    catalogue: Annotated[PathLike | None, Option("An earlier import's catalogue.yaml, edited.", exists="file")]
    cause: Annotated[Pairs, Option("PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")]
    normal: Annotated[Texts, Option("A pattern for unlabelled files of normal running.")]
    preset: PresetName
    log_column: Annotated[
        Pairs,
        Option(
            "Such as 'start=Fault start', or 'status=' for none. Roles: start, end, date, duration, cause, status, "
            "urgency, action, channels, file. Repeatable.",
            metavar="ROLE=COLUMN",
        ),
    ]
    log_sheet: Annotated[Texts, Option("A sheet of the log's workbook. Repeatable.")]
    log_date_order: Annotated[DateOrder | None, Option("The log's order of dates, if it is not the export's.")]
    log_encoding: Annotated[str | None, Option("The log's encoding, if it is not the export's.")]
    log_overrides: Annotated[bool, Option("Ignore the label column of a file that a log speaks of.")]
    log_machine: Annotated[
        Pairs,
        Option(
            "Which files are a machine's: 'P-101=north*', or '{}_*' with {} for each name in the log. Repeatable.",
            metavar="RULE",
        ),
    ]
    log_clock: Annotated[
        str | float | None,
        Option(
            "The hours by which the log is ahead of the readings, such as +8 or 0, or a zone such as Europe/Berlin.",
            metavar="HOURS|ZONE",
        ),
    ]
