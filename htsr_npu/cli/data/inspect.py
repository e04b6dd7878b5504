"""`htsr-npu data inspect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import reading
from htsr_npu.cli.data.making import Json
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
    as_json: Json = False,
) -> None:
    """Show how an export is read: its rows, times and channels, and what was dropped or assumed."""
    from htsr_npu.series.reader import read_export

    with progress("Reading"):
        summary = read_export(
            file, reading.read_options(date_order, decimal, sheet, channel, missing, encoding)
        ).summary()
    if as_json:
        print(json.dumps(summary, ensure_ascii=False))
        return
    print(f"{summary['rows']} rows" + (f", from {summary['start']} to {summary['end']}" if summary["start"] else ""))
    rows = ([each["name"], each["unit"] or "", each["count"], f"{each['mean']:.6g}"] for each in summary["channels"])
    print_table(["channel", "unit", "readings", "mean"], rows)
    for note in summary["notes"]:
        print(f"note: {note}")
