"""`htsr-npu analyze`."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typing_extensions import Unpack

from htsr_npu._base.progress import report
from htsr_npu._base.wording import counted
from htsr_npu.analysis.keywords import AnalyzeKeywords
from htsr_npu.cli.flags import Json, with_flags
from htsr_npu.cli.tables import print_table

if TYPE_CHECKING:
    from htsr_npu.analysis.fleet.types import Fleet
    from htsr_npu.analysis.types import Analysis, Span

STRETCHES_PRINTED = FILES_PRINTED = 20
FAULT_EXIT_CODE = 3

Model = Annotated[
    str, typer.Option(help="A model's or detector's folder, a run or a hub name; or a name at VLM_BASE_URL.")
]


@with_flags
def analyze(
    files: Annotated[list[Path], typer.Argument(help="CSV, TSV, Excel or parquet exports, or folders of them.")],
    model: Model,
    out: Annotated[
        Path | None,
        typer.Option(help="The page, by default NAME.analysis.html; or a fleet's folder, by default analysis."),
    ] = None,
    fleet: Annotated[bool, typer.Option("--fleet", help="Write a fleet's folder even for one file.")] = False,
    fail_on_fault: Annotated[bool, typer.Option("--fail-on-fault", help="Exit 3 if there is a fault.")] = False,
    *,
    as_json: Json = False,
    **options: Unpack[AnalyzeKeywords],
) -> None:
    """Diagnose exports. Exits 0 for a fault as for normal running, and 1 if a fault may be hidden."""
    from htsr_npu.analysis import api

    source: Any = files
    if len(files) == 1 and not fleet and not files[0].is_dir():
        source = files[0]
        out = out or Path(f"{source.stem}.analysis.html")
    try:
        analysis = api.analyze(source, model, out=out, progress=report, **options)
    except (api.IncompleteAnalysis, api.AnalysisInterrupted) as incomplete:
        # A scheduler has to hear of a fault, whatever else went wrong.
        if _print(incomplete.result, as_json) and fail_on_fault and isinstance(incomplete, api.IncompleteAnalysis):
            incomplete.exit_code = FAULT_EXIT_CODE
        raise
    if _print(analysis, as_json) and fail_on_fault:
        raise typer.Exit(FAULT_EXIT_CODE)


def _print(result: "Analysis | Fleet", as_json: bool) -> bool:
    """Print a result, and say whether it has a fault."""
    from htsr_npu.analysis.fleet.types import Fleet

    if isinstance(result, Fleet):
        _print_fleet(result, as_json)
        return result.has_fault
    _print_analysis(result, as_json)
    return bool(result.events)


def _print_fleet(fleet: "Fleet", as_json: bool) -> None:
    if as_json:
        print(json.dumps(fleet.to_dict()), flush=True)
    else:
        counts = Counter(each.verdict for each in fleet.files)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        print(f"{counted(len(fleet.files), 'export')}: {verdicts}")
        if worst := [each for each in fleet.files if each.verdict != "normal"][:FILES_PRINTED]:
            rows = ([each.name, each.verdict, len(each.events) or "", each.urgency or ""] for each in worst)
            print_table(["export", "verdict", "events", "urgency"], rows)
    _print_calls(fleet.model_calls, fleet.screen)
    if warned := sum(bool(each.warnings) for each in fleet.files):
        typer.echo(f"warning: the index shows warnings about {counted(warned, 'export')}.", err=True)
    if written := [str(each) for each in (fleet.index, fleet.table) if each not in fleet.unwritten]:
        typer.echo(f"Wrote {' and '.join(written)}", err=True)


def _print_analysis(analysis: "Analysis", as_json: bool) -> None:
    from htsr_npu.analysis.coverage import percent
    from htsr_npu.inference.replies import printable

    shares = ", ".join(f"{name} {percent(each.seen)}" for name, each in analysis.coverage.items())
    typer.echo(f"coverage: {printable(shares)}", err=True)
    if as_json:
        print(json.dumps(analysis.to_dict()), flush=True)
    else:
        _print_verdict(analysis)
    _print_calls(analysis.model_calls, analysis.screen)
    if analysis.page:
        typer.echo(f"Wrote {analysis.page}", err=True)


def _print_calls(calls: int, screen: str | None) -> None:
    if calls or screen:
        typer.echo(f"model calls: {calls}", err=True)


def _print_verdict(analysis: "Analysis") -> None:
    from htsr_npu.inference.replies import printable

    print(f"Verdict: {analysis.verdict}" + (f". Urgency: {analysis.urgency}" if analysis.urgency else ""), flush=True)
    rows = [
        [
            *_when(each),
            "" if each.probability is None else f"{each.probability:.3f}",
            f"{each.claimed_by} of {each.windows}",
            each.cause or ("unknown" if each.unexplained else ""),
            ", ".join(each.channels),
            each.urgency or "",
        ]
        for each in analysis.events
    ]
    if rows:
        print_table(["from", "to", "fault probability", "windows", "cause", "channels", "urgency"], rows)
    for event in analysis.events:
        said = f"The cause is unknown: {event.unexplained}." if event.unexplained else event.explanation
        if said:
            about = f" (the model was asked about {' to '.join(_when(event.asked_about))})" if event.asked_about else ""
            print(f"\n{_when(event)[0]}{about}\n  {printable(' '.join(said.split()))}")
    if unjudged := analysis.not_judged:
        shown = unjudged[:STRETCHES_PRINTED]
        print("\nNot judged" + (f" (the first {len(shown)} of {len(unjudged)})" if shown != unjudged else ""))
        print_table(["from", "to", "why"], ([*_when(each), each.reason] for each in shown))


def _when(span: "Span") -> list[str]:
    ends = zip((span.start, span.end), span.rows, strict=True)
    return [time.isoformat() if time else f"row {row}" for time, row in ends]
