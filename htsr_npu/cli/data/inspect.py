"""`htsr-npu data inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import reader_options
from htsr_npu.cli.data import label_options
from htsr_npu.cli.data.dataset_options import Json, print_json, shown
from htsr_npu.cli.progress import progress
from htsr_npu.cli.tables import print_table


def inspect(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or parquet export.")],
    channel: reader_options.Channels = None,
    date_order: reader_options.DateOrderOption = None,
    decimal: reader_options.DecimalOption = None,
    sheet: reader_options.Sheet = None,
    missing: reader_options.Missing = None,
    encoding: reader_options.Encoding = None,
    time_column: reader_options.TimeColumn = None,
    time_format: reader_options.TimeFormat = None,
    column: reader_options.Column = None,
    header_line: reader_options.HeaderLine = None,
    label_column: label_options.LabelColumn = None,
    labels: label_options.Labels = None,
    catalogue: label_options.Catalogue = None,
    cause: label_options.Causes = None,
    normal: label_options.Normal = None,
    preset: label_options.Preset = None,
    log_column: label_options.LogColumns = None,
    log_sheet: label_options.LogSheets = None,
    log_date_order: label_options.LogDateOrder = None,
    log_encoding: label_options.LogEncoding = None,
    log_overrides: label_options.LogOverrides = False,
    as_json: Json = False,
) -> None:
    """Show how an export is read: its rows, times and channels, its faults, and what was dropped or assumed."""
    from htsr_npu.data.inspection import inspect_export
    from htsr_npu.data.sources import accounts
    from htsr_npu.series.reader.options import WARNING

    where = (label_column, labels, catalogue, cause, normal, preset)
    chosen = label_options.chosen(*where, log_column, log_sheet, log_date_order, log_encoding, log_overrides)
    options = reader_options.read_options(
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
