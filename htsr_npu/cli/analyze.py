"""`htsr-npu analyze`."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from htsr_npu.cli import manner as manners
from htsr_npu.cli import reading
from htsr_npu.cli import serving as options
from htsr_npu.cli.data.making import Json, Language
from htsr_npu.cli.progress import progress
from htsr_npu.cli.tables import print_table
from htsr_npu.errors import HtsrError, UsageError


def analyze(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or parquet export.")],
    model: Annotated[str, typer.Option(help="A folder, run or hub name; or a name at VLM_BASE_URL.")],
    out: Annotated[Path | None, typer.Option(help="The page to write. By default, NAME.analysis.html here.")] = None,
    card: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="For an endpoint: the model's or dataset's folder."),
    ] = None,
    machine: Annotated[str | None, typer.Option(help="By default, the one with the file's channels.")] = None,
    rename: Annotated[
        list[str] | None, typer.Option(help="COLUMN=CHANNEL, the model's name for it. Repeatable.")
    ] = None,
    channel: reading.Channels = None,
    resample: reading.Resample = None,
    normal_period: reading.NormalPeriod = None,
    window: Annotated[int | None, typer.Option(min=20, help="Steps. By default, the most that it trained on.")] = None,
    language: Annotated[Language | None, typer.Option(case_sensitive=False, help="Of the question.")] = None,
    date_order: reading.DateOrderOption = None,
    decimal: reading.DecimalOption = None,
    sheet: reading.Sheet = None,
    missing: reading.Missing = None,
    encoding: reading.Encoding = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 1024,
    rpm: options.Rpm = 300,
    workers: options.Workers = 20,
    step: options.Step = "last",
    server: options.Server = None,
    tensor_parallel: options.TensorParallel = None,
    max_length: options.MaxLength = None,
    max_pixels: options.MaxPixels = 512 * 512,
    as_json: Json = False,
    thinking_depth: manners.Depth = None,
    tool: manners.Tools = None,
    documents: manners.Documents = None,
    retrieval_url: manners.RetrievalUrl = None,
    turns: manners.Turns = None,
) -> None:
    """Diagnose an export. Exits 1 if any window's answer is unusable, and 0 for a fault as for normal running."""
    from htsr_npu.analysis.fitting import Fitting, fit
    from htsr_npu.analysis.report import diagnose, write_report
    from htsr_npu.analysis.windows import ask_windows, plan_windows
    from htsr_npu.data.sources.logs import read_normal_period
    from htsr_npu.launcher.merging import weights_of
    from htsr_npu.launcher.serving import Serving
    from htsr_npu.series import reader
    from htsr_npu.series.resample import parse_step
    from htsr_npu.task.card import CARD_FILE, Card, PlotSettings

    renames = {old: new for old, _, new in (entry.rpartition("=") for entry in rename or [])}
    if not all([*renames, *renames.values()]):
        raise UsageError("--rename takes COLUMN=CHANNEL, such as 'PT-101=pressure'.")
    if card and not (card / CARD_FILE).is_file():
        raise UsageError(f"--card: {card} has no {CARD_FILE}.")
    out = out or Path(f"{file.stem}.analysis.html")
    if out.is_dir() or out.resolve() == file.resolve():
        raise UsageError(f"--out is {out}. Name the page to write.")
    read_options = reading.read_options(date_order, decimal, sheet, channel, missing, encoding)
    fitting = Fitting(
        machine, renames, parse_step(resample) if resample else None, read_normal_period(normal_period, read_options)
    )
    export = reader.read_export(file, read_options)
    folder = None if options.is_remote() else weights_of(model, step)
    trained = Card.read(card or folder or Path(model))
    manner = manners.Asked(thinking_depth, tool, documents, retrieval_url, turns).manner(trained)
    with reader.reading(file):
        fitted = fit(export, trained, fitting)
    spans = plan_windows(fitted, window)

    serving = Serving(
        server=reading.value_of(server), tensor_parallel=tensor_parallel, max_length=max_length, max_pixels=max_pixels
    )
    log = Path(tempfile.mkdtemp(prefix="htsr-log-"), "server.log")
    with options.candidate_for(model, folder, serving, log, rpm, workers) as candidate:
        service = candidate.connect()
        with progress("Asking") as advance:
            windows = ask_windows(
                service,
                fitted,
                trained,
                spans,
                language=reading.value_of(language) or [*trained.languages, "en"][0],
                max_tokens=max_tokens,
                workers=candidate.workers,
                advance=advance,
                manner=manner,
            )
    shutil.rmtree(log.parent)
    diagnosis = diagnose(file, model, export, fitted, windows)
    write_report(out, diagnosis, export, fitted, windows, trained.plot or PlotSettings())
    for kind in ("note", "warning"):
        for text in diagnosis[f"{kind}s"]:
            typer.echo(f"{kind}: {text}", err=True)
    if as_json:
        print(json.dumps(diagnosis))
    else:
        _print(diagnosis)
    typer.echo(f"Wrote {out}", err=True)
    if problems := [each.problem for each in windows if each.problem]:
        raise HtsrError(f"{len(problems)} of {len(windows)} windows are unusable, and may hide a fault: {problems[0]}.")


def _print(diagnosis: dict[str, Any]) -> None:
    print(f"Verdict: {diagnosis['verdict']}" + (f". Urgency: {diagnosis['urgency']}" if diagnosis["urgency"] else ""))
    rows = [
        [
            each["start"] or f"row {each['rows'][0]}",
            each["end"] or f"row {each['rows'][1]}",
            each["cause"] or "",
            ", ".join(each["channels"]),
            each["urgency"] or "",
            f"{each['claimed_by']} of {each['windows']}",
        ]
        for each in diagnosis["events"]
    ]
    if rows:
        print_table(["from", "to", "cause", "channels", "urgency", "windows"], rows)
