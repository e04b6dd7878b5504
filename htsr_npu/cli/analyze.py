"""`htsr-npu analyze`."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.cli import chat_options, endpoint_options, reader_options
from htsr_npu.cli import server_options as options
from htsr_npu.cli.data.dataset_options import Json, Language
from htsr_npu.cli.progress import progress
from htsr_npu.cli.tables import print_table

STRETCHES_PRINTED = 20
# Plots take time, and Ctrl-C must be quick.
PLOTTED_WHEN_STOPPED = 2


def analyze(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or parquet export.")],
    model: Annotated[str, typer.Option(help="A folder, run or hub name; or a name at VLM_BASE_URL.")],
    out: Annotated[Path | None, typer.Option(help="The page to write. By default, NAME.analysis.html here.")] = None,
    card: endpoint_options.CardFolder = None,
    machine: Annotated[str | None, typer.Option(help="By default, the one with the file's channels.")] = None,
    rename: Annotated[
        list[str] | None, typer.Option(help="COLUMN=CHANNEL, the model's name for it. Repeatable.")
    ] = None,
    channel: reader_options.Channels = None,
    resample: reader_options.Resample = None,
    normal_period: reader_options.NormalPeriod = None,
    window: Annotated[int | None, typer.Option(min=20, help="Steps. By default, the most that it trained on.")] = None,
    language: Annotated[Language | None, typer.Option(case_sensitive=False, help="Of the question.")] = None,
    date_order: reader_options.DateOrderOption = None,
    decimal: reader_options.DecimalOption = None,
    sheet: reader_options.Sheet = None,
    missing: reader_options.Missing = None,
    encoding: reader_options.Encoding = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 1024,
    rpm: options.Rpm = 300,
    workers: options.Workers = 20,
    step: options.Step = "last",
    server: options.Server = None,
    tensor_parallel: options.TensorParallel = None,
    max_length: options.MaxLength = None,
    max_pixels: options.MaxPixels = 512 * 512,
    as_json: Json = False,
    thinking_depth: chat_options.Depth = None,
    tool: chat_options.Tools = None,
    documents: chat_options.Documents = None,
    retrieval_url: chat_options.RetrievalUrl = None,
    turns: chat_options.Turns = None,
    extra_body: endpoint_options.ExtraBody = None,
    min_coverage: Annotated[
        float, typer.Option(min=0, max=1, help="The share of each channel that a window needs to count as normal.")
    ] = 0.9,
    without: Annotated[
        list[str] | None, typer.Option(help="A channel of the model's that the verdict need not cover. Repeatable.")
    ] = None,
    time_column: reader_options.TimeColumn = None,
    time_format: reader_options.TimeFormat = None,
    column: reader_options.Column = None,
    header_line: reader_options.HeaderLine = None,
) -> None:
    """Diagnose an export. Exits 0 for a fault as for normal running, and 1 for no verdict or an unusable answer."""
    from htsr_npu._base.staging import require_writable
    from htsr_npu.analysis.alignment import AlignOptions, fit
    from htsr_npu.analysis.coverage import Coverage
    from htsr_npu.analysis.diagnosis import PLOTTED_WINDOWS, diagnose, write_report
    from htsr_npu.analysis.windows import Window, plan_windows, query_windows
    from htsr_npu.data.sources.logs import read_normal_period
    from htsr_npu.inference.request_options import read_extra_body
    from htsr_npu.inference.serving import ServerOptions
    from htsr_npu.models.merge_run import weights_of
    from htsr_npu.series import reader
    from htsr_npu.series.resample import parse_step
    from htsr_npu.task.card import PlotSettings

    renames = {old: new for old, _, new in (entry.rpartition("=") for entry in rename or [])}
    if not all([*renames, *renames.values()]):
        raise UsageError("--rename takes COLUMN=CHANNEL, such as 'PT-101=pressure'.")
    if not min_coverage >= 0:
        raise UsageError("--min-coverage takes a share from 0 to 1.")
    extra = read_extra_body(extra_body, "--extra-body")
    page = out or Path(f"{file.stem}.analysis.html")
    if page.is_dir() or (page.exists() and file.exists() and page.samefile(file)):
        raise UsageError(f"--out is {page}. Name the page to write.")
    require_writable(page)
    read_options = reader_options.read_options(
        date_order, decimal, sheet, channel, missing, encoding, time_column, time_format, column, header_line
    )
    period = read_normal_period(normal_period, read_options)
    fitting = AlignOptions(machine, renames, parse_step(resample) if resample else None, period, without or ())
    export = reader.read_export(file, read_options)
    folder = None if options.is_remote() else weights_of(model, step)
    trained = endpoint_options.card_of(model, folder, card)
    chat_settings = chat_options.ChatOptions(thinking_depth, tool, documents, retrieval_url, turns).chat_settings(
        trained
    )
    with reader.reading(file):
        fitted = fit(export, trained, fitting)
    spans = plan_windows(fitted, window)
    coverage = Coverage.of(fitted, spans[0][1] - spans[0][0], min_coverage)

    def report(windows: list[Window], plotted: int) -> dict[str, Any]:
        """The verdict comes first, since the page takes time and may fail."""
        diagnosis = diagnose(file, model, export, fitted, windows, coverage)
        _print(diagnosis, as_json)
        try:
            write_report(page, diagnosis, export, fitted, windows, trained.plot or PlotSettings(), plotted)
        except OSError as error:
            raise HtsrError(f"{page} could not be written: {error.strerror}. The verdict above stands.") from None
        typer.echo(f"Wrote {page}", err=True)
        return diagnosis

    serving = ServerOptions(
        server=reader_options.value_of(server),
        tensor_parallel=tensor_parallel,
        max_length=max_length,
        max_pixels=max_pixels,
    )
    log = Path(tempfile.mkdtemp(prefix="htsr-log-"), "server.log")
    so_far: dict[tuple[int, int], Window] = {}
    try:
        with options.candidate_for(model, folder, serving, log, rpm, workers) as client:
            service = client.connect()
            with progress("Asking") as advance:
                windows = query_windows(
                    service,
                    fitted,
                    trained,
                    spans,
                    language=reader_options.value_of(language) or [*trained.languages, "en"][0],
                    max_tokens=max_tokens,
                    workers=client.workers,
                    advance=advance,
                    chat_settings=chat_settings,
                    extra_body=extra,
                    so_far=so_far,
                )
    except (KeyboardInterrupt, HtsrError):
        if any(each.answer for each in so_far.values()):
            report(list(so_far.values()), PLOTTED_WHEN_STOPPED)
        raise
    finally:
        # A server that did not start has named its log.
        if so_far or not log.exists():
            shutil.rmtree(log.parent, ignore_errors=True)
    fitted.warnings.extend(service.notices)
    diagnosis = report(windows, PLOTTED_WINDOWS)
    if problems := [endpoint_options.printable(each.problem) for each in windows if each.problem]:
        raise HtsrError(f"{len(problems)} of {len(windows)} windows are unusable, and may hide a fault: {problems[0]}.")
    if diagnosis["verdict"] == "incomplete":
        raise HtsrError(
            f"No fault was found, but {diagnosis['incomplete_windows']} of {len(windows)} windows may hide one: "
            f"{endpoint_options.printable(diagnosis['not_judged'][0]['reason'])}.\n"
            "To judge what there is, pass --without CHANNEL or a lower --min-coverage."
        )


def _print(diagnosis: dict[str, Any], as_json: bool) -> None:
    from htsr_npu.analysis.coverage import percent

    endpoint_options.tell("note", diagnosis["notes"])
    endpoint_options.tell("warning", diagnosis["warnings"])
    endpoint_options.tell(
        "coverage", [", ".join(f"{name} {percent(each['seen'])}" for name, each in diagnosis["coverage"].items())]
    )
    if as_json:
        print(json.dumps(diagnosis), flush=True)
        return
    print(
        f"Verdict: {diagnosis['verdict']}" + (f". Urgency: {diagnosis['urgency']}" if diagnosis["urgency"] else ""),
        flush=True,
    )
    rows = [
        [
            *_when(each),
            each["cause"] or "",
            ", ".join(each["channels"]),
            each["urgency"] or "",
            f"{each['claimed_by']} of {each['windows']}",
        ]
        for each in diagnosis["events"]
    ]
    if rows:
        print_table(["from", "to", "cause", "channels", "urgency", "windows"], rows)
    if unjudged := diagnosis["not_judged"]:
        print(
            "\nNot judged"
            + f" (the first {STRETCHES_PRINTED} of {len(unjudged)})" * (len(unjudged) > STRETCHES_PRINTED)
        )
        print_table(["from", "to", "why"], ([*_when(each), each["reason"]] for each in unjudged[:STRETCHES_PRINTED]))


def _when(place: dict[str, Any]) -> list[str]:
    return [place["start"] or f"row {place['rows'][0]}", place["end"] or f"row {place['rows'][1]}"]
