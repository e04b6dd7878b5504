"""`htsr-npu analyze`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.progress import report
from htsr_npu.cli import model_options, reader_options
from htsr_npu.cli.data.dataset_options import Json, Language
from htsr_npu.cli.tables import print_table

if TYPE_CHECKING:
    from htsr_npu.analysis.types import Analysis, Span

STRETCHES_PRINTED = 20


def analyze(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or parquet export.")],
    model: Annotated[str, typer.Option(help="A folder, run or hub name; or a name at VLM_BASE_URL.")],
    out: Annotated[Path | None, typer.Option(help="The page to write. By default, NAME.analysis.html here.")] = None,
    card: model_options.CardFolder = None,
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
    max_tokens: Annotated[int, typer.Option(min=1, help="The most tokens in an answer.")] = 1024,
    rpm: model_options.Rpm = 300,
    workers: model_options.Workers = 20,
    step: model_options.Step = "last",
    server: model_options.Server = None,
    tensor_parallel: model_options.TensorParallel = None,
    max_length: model_options.MaxLength = None,
    max_pixels: model_options.MaxPixels = None,
    as_json: Json = False,
    thinking_depth: model_options.Depth = None,
    tool: model_options.Tools = None,
    documents: model_options.Documents = None,
    retrieval_url: model_options.RetrievalUrl = None,
    turns: model_options.Turns = None,
    extra_body: model_options.ExtraBody = None,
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
    from htsr_npu.analysis import api

    try:
        analysis = api.analyze(
            file,
            model,
            out=out or Path(f"{file.stem}.analysis.html"),
            card=card,
            machine=machine,
            rename=rename,
            channel=channel,
            resample=resample,
            normal_period=normal_period,
            window=window,
            language=language,
            date_order=date_order,
            decimal=decimal,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            max_tokens=max_tokens,
            rpm=rpm,
            workers=workers,
            step=step,
            server=server,
            tensor_parallel=tensor_parallel,
            max_length=max_length,
            max_pixels=max_pixels,
            thinking_depth=thinking_depth,
            tool=tool,
            documents=documents,
            retrieval_url=retrieval_url,
            turns=turns,
            extra_body=extra_body,
            min_coverage=min_coverage,
            without=without,
            time_column=time_column,
            time_format=time_format,
            column=column,
            header_line=header_line,
            progress=report,
        )
    except (api.IncompleteAnalysis, api.AnalysisInterrupted) as incomplete:
        _print(incomplete.result, as_json)
        raise
    _print(analysis, as_json)


def _print(analysis: "Analysis", as_json: bool) -> None:
    from htsr_npu.analysis.coverage import percent
    from htsr_npu.inference.replies import printable

    shares = ", ".join(f"{name} {percent(each.seen)}" for name, each in analysis.coverage.items())
    typer.echo(f"coverage: {printable(shares)}", err=True)
    if as_json:
        print(json.dumps(analysis.to_dict()), flush=True)
    else:
        _print_verdict(analysis)
    if analysis.page:
        typer.echo(f"Wrote {analysis.page}", err=True)


def _print_verdict(analysis: "Analysis") -> None:
    print(f"Verdict: {analysis.verdict}" + (f". Urgency: {analysis.urgency}" if analysis.urgency else ""), flush=True)
    rows = [
        [
            *_when(each),
            each.cause or "",
            ", ".join(each.channels),
            each.urgency or "",
            f"{each.claimed_by} of {each.windows}",
        ]
        for each in analysis.events
    ]
    if rows:
        print_table(["from", "to", "cause", "channels", "urgency", "windows"], rows)
    if unjudged := analysis.not_judged:
        shown = unjudged[:STRETCHES_PRINTED]
        print("\nNot judged" + (f" (the first {len(shown)} of {len(unjudged)})" if shown != unjudged else ""))
        print_table(["from", "to", "why"], ([*_when(each), each.reason] for each in shown))


def _when(span: "Span") -> list[str]:
    ends = zip((span.start, span.end), span.rows, strict=True)
    return [time.isoformat() if time else f"row {row}" for time, row in ends]
