"""`htsr-npu backtest`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typing_extensions import Unpack

from htsr_npu._base.progress import report
from htsr_npu._base.wording import counted
from htsr_npu.analysis.keywords import BacktestKeywords
from htsr_npu.cli.analyze import Model
from htsr_npu.cli.flags import Json, with_flags
from htsr_npu.cli.tables import print_table

if TYPE_CHECKING:
    from htsr_npu.analysis.backtest.types import Backtest


@with_flags
def backtest(
    files: Annotated[list[Path], typer.Argument(help="Labelled exports, or folders of them.")],
    model: Model,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("backtest.html"),
    *,
    as_json: Json = False,
    **options: Unpack[BacktestKeywords],
) -> None:
    """Run a model over labelled recordings as `analyze` would, and count the faults found and the false alarms."""
    from htsr_npu.analysis.backtest import api
    from htsr_npu.analysis.types import IncompleteAnalysis

    try:
        result = api.backtest(files, model, out=out, progress=report, **options)
    except IncompleteAnalysis as incomplete:
        _print(incomplete.result, as_json)
        raise
    _print(result, as_json)


def _print(result: "Backtest", as_json: bool) -> None:
    from htsr_npu.analysis.alarms import AlarmRule
    from htsr_npu.analysis.backtest import wording

    if as_json:
        print(json.dumps(result.to_dict()), flush=True)
    else:
        print(
            f"{counted(result.recordings, 'recording')}: {result.detected} of {result.faults} faults found, and "
            f"{counted(result.false_alarms, 'false alarm')} in {result.normal_hours:.1f} normal hours"
            + (f". Another {result.unjudged_hours:.1f} were not judged" if result.unjudged_hours >= 0.05 else "")
        )
        promise = result.promised_false_alarms_per_day
        chosen = "" if promise is None else f", chosen to keep false alarms to {promise:g} a day"
        print(f"An alarm takes {AlarmRule(threshold=result.threshold, agreement=result.agreement)}{chosen}.")
        for sentence in wording.causes_and_calls(result):
            print(sentence)
        print_table(wording.HEADER, wording.rows_of(result.to_dict()))
        if wording.names_a_cause(result.confusion):
            claimed = sorted({name for row in result.confusion.values() for name in row})
            print()
            rows = ([true, *(row.get(name, "") for name in claimed)] for true, row in result.confusion.items())
            print_table(["true \\ claimed", *claimed], rows)
    typer.echo(f"Wrote {result.page}", err=True)
