"""`htsr-npu evaluate`."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu.cli import manner as manners
from htsr_npu.cli import serving as options
from htsr_npu.cli.data.making import Json, Levels
from htsr_npu.cli.progress import progress
from htsr_npu.cli.reading import value_of
from htsr_npu.errors import HtsrError, UsageError

if TYPE_CHECKING:
    from htsr_npu.evaluation.cases import Exam

BENCHMARK = "LongTS_Industrial"


def evaluate(
    more_models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", help="As --models.")] = None,
    models: Annotated[
        list[str] | None, typer.Option(help="Folders, runs or hub names; or names at VLM_BASE_URL.")
    ] = None,
    data_dir: Annotated[Path, typer.Option(help="A dataset, or the folder of a benchmark's pictures.")] = Path(
        "Data/benchmark_tb"
    ),
    benchmark_dir: Annotated[
        Path | None, typer.Option(help=f"Holds SPLIT.jsonl. By default, DATA_DIR/{BENCHMARK}.")
    ] = None,
    results_dir: Annotated[Path, typer.Option()] = Path("results/benchmark_eval_v2"),
    split: Annotated[str, typer.Option()] = "test",
    level: Levels = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Ask a random sample of this many questions.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the sample.")] = 0,
    eval_only: Annotated[bool, typer.Option("--eval-only", help="Score the stored predictions.jsonl.")] = False,
    only_answered: Annotated[
        bool, typer.Option("--only-answered", help="With --eval-only: allow missing answers.")
    ] = False,
    blank: Annotated[bool | None, typer.Option(help="Also ask with blank images. By default, for a dataset.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Ask a benchmark's bare questions, with no claim.")] = False,
    temperature: Annotated[float | None, typer.Option(min=0, help="By default, 0; for a benchmark, 0.3.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="By default, 512; for a benchmark, 2048.")] = None,
    weights: Annotated[str | None, typer.Option(help="Your name for an endpoint's weights, for the cache.")] = None,
    rpm: options.Rpm = 300,
    workers: options.Workers = 20,
    sequential: Annotated[bool, typer.Option("--sequential", help="Models are always taken in turn.")] = False,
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
    max_tool_iters: Annotated[int | None, typer.Option(min=0, max=19, help="As --turns, less the last.")] = None,
    output_name: Annotated[str | None, typer.Option(help="For one model: the name of its results' folder.")] = None,
) -> None:
    """Score models beside blind policies and a detector. JUDGE_BASE_URL or JUDGE_API_KEY adds HES."""
    from htsr_npu.cli.scoreboard import print_scoreboard
    from htsr_npu.evaluation.asking import Sampling
    from htsr_npu.evaluation.endpoints import judge_endpoints
    from htsr_npu.evaluation.hes import Grader
    from htsr_npu.evaluation.predictions import ResultsFolder
    from htsr_npu.evaluation.results import ask_model, compare, conclude, stored_answers
    from htsr_npu.launcher.merging import weights_of
    from htsr_npu.launcher.serving import Serving
    from htsr_npu.task.card import Card

    names = list(dict.fromkeys([*(models or []), *(more_models or [])]))
    if eval_only and not names:
        names = sorted(path.parent.name for path in results_dir.glob("*/predictions.jsonl"))
    if not names:
        raise UsageError("Name a model with --models: a folder, a run, or a name at VLM_BASE_URL.")
    if output_name and len(names) > 1:
        raise UsageError("--output-name is for one model.")
    if max_tool_iters is not None:
        tool, turns = tool or ["analyze_interval"], max_tool_iters + 1
    asked = manners.Asked(thinking_depth, tool, documents, retrieval_url, turns)
    judging = judge_endpoints(rpm, os.environ)
    grader = Grader.connect(*judging, workers) if judging else None
    serving = Serving(
        server=value_of(server), tensor_parallel=tensor_parallel, max_length=max_length, max_pixels=max_pixels
    )
    questions = _questions(data_dir, benchmark_dir, split)
    if not questions.is_file() and not (eval_only and grader and benchmark_dir is None):
        raise HtsrError(f"{questions} does not exist, nor {data_dir / split}.parquet. Check --data-dir and --split.")
    folders = {name: None if eval_only or options.is_remote() else weights_of(name, step) for name in names}

    evaluated, results = [], {}
    for name, model in folders.items():
        exam = _exam(questions, data_dir, model, plain) if questions.is_file() else None
        exam = exam and exam.narrowed([each.value for each in level or []], limit, seed)
        folder = ResultsFolder.of(results_dir, output_name or name)
        if eval_only or exam is None:
            answers = stored_answers(name, exam, folder, only_answered)
        else:
            # Thinking models refuse a temperature.
            usual = (2048, None if "thinking" in name.lower() else 0.3) if exam.is_benchmark else (512, 0)
            manner = asked.manner(Card.read(model) if model else Card())
            sampling = Sampling(max_tokens or usual[0], usual[1] if temperature is None else temperature, manner)
            with options.candidate_for(name, model, serving, folder.path / "server.log", rpm, workers) as candidate:
                candidate = replace(candidate, weights=candidate.weights or weights)
                with_blank = not exam.is_benchmark if blank is None else blank
                answers = ask_model(name, candidate, exam, sampling, folder, with_blank, progress)
        results[name] = conclude(answers, grader, progress)
        evaluated.append(answers)
    differences = compare(evaluated, results_dir)
    if as_json:
        print(json.dumps({"models": results, "differences": differences}))
    else:
        print_scoreboard(results, differences)
    typer.echo(f"The results are in {results_dir}", err=True)
    if incomplete := [each for each in evaluated if each.failures]:
        lines = [
            f"  {each.model}: {count} x {why}" for each in incomplete for why, count in each.failures.most_common(3)
        ]
        raise HtsrError(
            "\n".join(["Some results are incomplete, and have no score:", *lines, "Run it again to go on."])
        )


def _questions(data: Path, benchmark: Path | None, split: str) -> Path:
    dataset = data / f"{split}.parquet"
    return dataset if benchmark is None and dataset.is_file() else (benchmark or data / BENCHMARK) / f"{split}.jsonl"


def _exam(questions: Path, data: Path, model: Path | None, plain: bool) -> "Exam":
    from htsr_npu.evaluation.cases import benchmark_exam, dataset_exam
    from htsr_npu.task.card import Card
    from htsr_npu.task.prompt import Prompt

    if questions.suffix == ".parquet":
        if plain:
            raise UsageError("--plain is for a benchmark. A dataset's prompts are fixed when it is made.")
        return dataset_exam(data, questions.stem)
    template = Card.read(model).prompt_template if model else None
    return benchmark_exam(questions, data, None if plain else Prompt(template) if template else Prompt.load())
