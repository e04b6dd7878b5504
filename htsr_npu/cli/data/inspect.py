"""`htsr-npu data inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import reading
from htsr_npu.cli.data import labelling
from htsr_npu.cli.data.making import Json, print_json, shown
from htsr_npu.cli.progress import progress
from htsr_npu.cli.tables import print_table


def inspect(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or parquet export.")],
    channel: reading.Channels = None,
    date_order: reading.DateOrderOption = None,
    decimal: reading.DecimalOption = None,
    sheet: reading.Sheet = None,
    missing: reading.Missing = None,
    encoding: reading.Encoding = None,
    time_column: reading.TimeColumn = None,
    time_format: reading.TimeFormat = None,
    column: reading.Column = None,
    header_line: reading.HeaderLine = None,
    label_column: labelling.LabelColumn = None,
    labels: labelling.Labels = None,
    catalogue: labelling.Catalogue = None,
    cause: labelling.Causes = None,
    normal: labelling.Normal = None,
    preset: labelling.Preset = None,
    log_column: labelling.LogColumns = None,
    log_sheet: labelling.LogSheets = None,
    log_date_order: labelling.LogDateOrder = None,
    log_encoding: labelling.LogEncoding = None,
    log_overrides: labelling.LogOverrides = False,
    as_json: Json = False,
) -> None:
    """Show how an export is read: its rows, times and channels, its faults, and what was dropped or assumed."""
    from htsr_npu.data.inspection import inspect_export
    from htsr_npu.data.sources import accounts
    from htsr_npu.series.reader.options import WARNING

    where = (label_column, labels, catalogue, cause, normal, preset)
    chosen = labelling.chosen(*where, log_column, log_sheet, log_date_order, log_encoding, log_overrides)
    options = reading.read_options(
        date_order, decimal, sheet, channel, missing, encoding, time_column, time_format, column, header_line
    )
    with progress("Reading"):
        summary = inspect_export(file, options, chosen if any(where) else None)
    if as_json:
        for note in (note for note in summary["notes"] if note.startswith(WARNING)):
            typer.echo(shown(note), err=True)
        print_json(summary)
        return
    print(f"{summary['rows']} rows" + (f", from {summary['start']} to {summary['end']}" if summary["start"] else ""))
    rows = ([each["name"], each["unit"] or "", each["count"], f"{each['mean']:.6g}"] for each in summary["channels"])
    print_table(["channel", "unit", "readings", "mean"], rows)
    if "faults" in summary:
        print(f"{len(summary['faults'])} faults")
        rows = (["fault", each["start"], each["end"], each["cause"] or ""] for each in summary["faults"])
        unknown = [["unknown", each["start"], each["end"], ""] for each in summary["unknown"]]
        if listed := [*rows, *unknown]:
            print_table(["label", "first row", "last row", "cause"], listed)
        for account in summary["logs"]:
            print(accounts.summary(account))
    for note in summary["notes"]:
        print(shown(note))
