"""`htsr-npu data import`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli import reading
from htsr_npu.cli.data import labelling, making
from htsr_npu.cli.progress import progress
from htsr_npu.errors import UsageError


class Reward(str, Enum):
    gsm8k = "gsm8k"
    length = "length"
    combined = "combined"
    exact_match = "exact_match"


def import_series(
    paths: Annotated[
        list[Path], typer.Argument(help="Exports, LongTS-Industrial, EasyR1 or text JSONL files, or their folders.")
    ],
    out: making.Out,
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
    channel: reading.Channels = None,
    resample: reading.Resample = None,
    normal_period: reading.NormalPeriod = None,
    window: Annotated[
        int | None, typer.Option(min=20, help="Steps in a window. By default, four faults' length.")
    ] = None,
    windows_per_file: Annotated[int | None, typer.Option(min=1, max=100_000, help="By default, 12 a fault.")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="Take each file as one series, uncropped.")] = False,
    date_order: reading.DateOrderOption = None,
    decimal: reading.DecimalOption = None,
    sheet: reading.Sheet = None,
    missing: reading.Missing = None,
    encoding: reading.Encoding = None,
    time_column: reading.TimeColumn = None,
    time_format: reading.TimeFormat = None,
    column: reading.Column = None,
    header_line: reading.HeaderLine = None,
    image_dir: Annotated[Path | None, typer.Option(help="Where EasyR1's image paths start.")] = None,
    seed: making.Seed = 0,
    level: making.Levels = None,
    language: making.Languages = None,
    brief: making.Brief = False,
    prompt_template: making.Template = None,
    plot_size: making.PlotSize = None,
    patch_size: making.PatchSize = 32,
    workers: making.Workers = 0,
    as_json: making.Json = False,
    reward: Annotated[
        Reward | None,
        typer.Option(case_sensitive=False, help="For text. By default, gsm8k; for a list of answers, exact_match."),
    ] = None,
) -> None:
    """Make a dataset from labelled files. --labels, --cause and --normal may be repeated."""
    from htsr_npu.data.cropping import Cropping
    from htsr_npu.data.importer import import_dataset
    from htsr_npu.data.sources.recordings import Preparing
    from htsr_npu.data.sources.text import text_files
    from htsr_npu.data.text_dataset import import_text
    from htsr_npu.rewards import check_ground_truth
    from htsr_npu.series.resample import parse_step

    if texts := text_files(paths):
        making.report(out, import_text(texts, out, reading.value_of(reward), seed, check_ground_truth), as_json)
        return
    if reward:
        raise UsageError("--reward is for questions in text, from JSONL.")

    if whole and (window or windows_per_file):
        raise UsageError("--whole cuts no windows, so it takes no --window or --windows-per-file.")
    where = (label_column, labels, catalogue, cause, normal, preset)
    chosen = labelling.chosen(*where, log_column, log_sheet, log_date_order, log_encoding, log_overrides)
    options = reading.read_options(
        date_order, decimal, sheet, channel, missing, encoding, time_column, time_format, column, header_line
    )
    with progress("Importing series") as advance:
        manifest = import_dataset(
            paths,
            out,
            chosen,
            preparing=Preparing(options, parse_step(resample) if resample else None, normal_period),
            cropping=Cropping(window, windows_per_file, whole),
            image_folder=image_dir,
            seed=seed,
            asking=making.asking(level, language, brief),
            output=making.output(prompt_template, plot_size, patch_size, workers, advance),
        )
    making.report(out, manifest, as_json)
