"""`htsr-npu evaluate`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from typing_extensions import Unpack

from htsr_npu._base.progress import report
from htsr_npu.cli.flags import Json, with_flags
from htsr_npu.evaluation.keywords import EvaluateKeywords

if TYPE_CHECKING:
    from htsr_npu.evaluation.api import Evaluation


@with_flags
def evaluate(
    more_models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", help="As --models.")] = None,
    models: Annotated[
        list[str] | None, typer.Option(help="Folders, runs or hub names; or names at VLM_BASE_URL.")
    ] = None,
    *,
    as_json: Json = False,
    **options: Unpack[EvaluateKeywords],
) -> None:
    """Score models on any dataset, and compare them with each other and with a blank control."""
    from htsr_npu.evaluation import api

    try:
        evaluation = api.evaluate([*(models or []), *(more_models or [])], progress=report, **options)
    except api.IncompleteEvaluation as incomplete:
        _print(incomplete.result, as_json)
        raise
    _print(evaluation, as_json)


def _print(evaluation: "Evaluation", as_json: bool) -> None:
    from htsr_npu.cli.scoreboard import print_scoreboard

    if as_json:
        print(json.dumps(evaluation.to_dict()))
    else:
        print_scoreboard(evaluation)
    if not evaluation.write_errors:
        typer.echo(f"The results are in {evaluation.results_dir}", err=True)
