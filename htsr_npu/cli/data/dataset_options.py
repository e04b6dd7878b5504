"""What `data simulate` and `data import` share."""

import json
import math
import os
import sys
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from htsr_npu._base.errors import UsageError
from htsr_npu.cli.reader_options import value_of

if TYPE_CHECKING:
    from htsr_npu.data.questions import QuestionOptions
    from htsr_npu.data.writer import WriteOptions

SMALLEST_PLOT, LARGEST_PLOT = 128, 4096


class Level(str, Enum):
    L1 = "L1"
    L2 = "L2"
    L3 = "L3"
    L4 = "L4"


class Language(str, Enum):
    en = "en"
    zh = "zh"


Out = Annotated[Path, typer.Option(help="The dataset folder to write.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same data.")]
Levels = Annotated[list[Level] | None, typer.Option(case_sensitive=False, help="Ask only this level. Repeatable.")]
Languages = Annotated[list[Language] | None, typer.Option(case_sensitive=False, help="By default, both.")]
Brief = Annotated[
    bool, typer.Option("--brief", help="Worked answers of one sentence and the claim, for a small model.")
]
Template = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A Jinja file in place of the default prompt.")
]
PlotSize = Annotated[
    int | None,
    typer.Option(
        min=SMALLEST_PLOT, max=LARGEST_PLOT, help="A plot's side in pixels. By default, what MAX_PIXELS holds."
    ),
]
PatchSize = Annotated[int, typer.Option(min=1, max=SMALLEST_PLOT, help="The side is a multiple of it. Qwen2.5-VL: 28.")]
Workers = Annotated[int, typer.Option(min=0, max=256, help="Processes that draw. 0 is as many as help.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def question_options(levels: list[Level] | None, languages: list[Language] | None, brief: bool) -> "QuestionOptions":
    from htsr_npu.data.questions import QuestionOptions

    return QuestionOptions(
        sorted(map(value_of, set(levels or Level))), sorted(map(value_of, set(languages or Language))), brief
    )


def output(
    template: Path | None, size: int | None, patch: int, workers: int, advance: Callable[[int], None]
) -> "WriteOptions":
    from htsr_npu.data.writer import WriteOptions
    from htsr_npu.task.card import PlotSettings
    from htsr_npu.task.prompt import Prompt

    if size is None:
        budget = os.environ.get("MAX_PIXELS") or str(PlotSettings().width ** 2)
        if not budget.isdecimal() or int(budget) < SMALLEST_PLOT**2:
            raise UsageError(f"MAX_PIXELS is {budget!r}. A plot needs {SMALLEST_PLOT**2} or more.")
        size = min(LARGEST_PLOT, math.isqrt(int(budget)))
    side = size // patch * patch
    return WriteOptions(Prompt.load(template), PlotSettings(width=side, height=side, patch=patch), workers, advance)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, ensure_ascii=sys.stdout.encoding.lower() != "utf-8"))


def shown(note: str) -> str:
    from htsr_npu.series.reader.options import WARNING

    return note if note.startswith(WARNING) else f"note: {note}"


def report(out: Path, manifest: dict[str, Any], as_json: bool) -> None:
    from htsr_npu.data.sources.accounts import summary

    for note in manifest["origin"].get("notes", []):
        typer.echo(shown(note), err=True)
    if as_json:
        print_json(manifest)
        return
    for account in manifest["origin"].get("logs", []):
        print(summary(account))
    for split, counts in manifest["splits"].items():
        series = f"{counts['series']} series, {counts['normal']} of them normal, " if "series" in counts else ""
        print(f"{split}: {series}{counts['questions']} questions")
    looks = "Look at it with `htsr-npu data preview`, and check it with `htsr-npu data audit`."
    print(f"Wrote {out}. {looks if series else 'Train on it with RECIPE=text.'}")
