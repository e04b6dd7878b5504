"""`htsr-npu evaluate`."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.cli import chat_options, endpoint_options
from htsr_npu.cli import server_options as options
from htsr_npu.cli.data.dataset_options import Json, Levels
from htsr_npu.cli.progress import progress
from htsr_npu.cli.reader_options import value_of

if TYPE_CHECKING:
    from htsr_npu.evaluation.question_sets import QuestionSet
    from htsr_npu.task.card import Card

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
    thinking_depth: chat_options.Depth = None,
    tool: chat_options.Tools = None,
    documents: chat_options.Documents = None,
    retrieval_url: chat_options.RetrievalUrl = None,
    turns: chat_options.Turns = None,
    max_tool_iters: Annotated[int | None, typer.Option(min=0, max=19, help="As --turns, less the last.")] = None,
    output_name: Annotated[str | None, typer.Option(help="For one model: the name of its results' folder.")] = None,
    card: endpoint_options.CardFolder = None,
    extra_body: endpoint_options.ExtraBody = None,
    judge_extra_body: Annotated[
        str | None, typer.Option(envvar="JUDGE_EXTRA_BODY", help="A JSON object to add to each request to the judge.")
    ] = None,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Score an endpoint's empty replies as the model's own.")
    ] = False,
) -> None:
    """Score models beside blind policies and a detector. JUDGE_BASE_URL or JUDGE_API_KEY adds HES."""
    from htsr_npu.cli.scoreboard import print_scoreboard
    from htsr_npu.evaluation import scoring
    from htsr_npu.evaluation.cache import key_of
    from htsr_npu.evaluation.generation import SamplingOptions
    from htsr_npu.evaluation.hes import HesScorer
    from htsr_npu.evaluation.predictions import ResultsFolder
    from htsr_npu.evaluation.storage import require_writable_results
    from htsr_npu.inference.endpoints import judge_endpoints
    from htsr_npu.inference.request_options import read_extra_body
    from htsr_npu.inference.serving import ServerOptions
    from htsr_npu.models.merge_run import weights_of

    names = list(dict.fromkeys([*(models or []), *(more_models or [])]))
    if eval_only and not names:
        names = sorted(path.parent.name for path in results_dir.glob("*/predictions.jsonl"))
    if not names:
        raise UsageError("Name a model with --models: a folder, a run, or a name at VLM_BASE_URL.")
    if output_name and len(names) > 1:
        raise UsageError("--output-name is for one model.")
    if not math.isfinite(temperature or 0):
        raise UsageError("--temperature takes a number, such as 0.3.")
    places = {name: ResultsFolder.of(results_dir, output_name or name) for name in names}
    if len(set(places.values())) < len(places):
        raise UsageError("Two of the models would share a folder of results. Evaluate each with its own --output-name.")
    extra, for_the_judge = (
        read_extra_body(extra_body, "--extra-body"),
        read_extra_body(judge_extra_body, "--judge-extra-body"),
    )
    if max_tool_iters is not None:
        tool, turns = tool or ["analyze_interval"], max_tool_iters + 1
    asked = chat_options.ChatOptions(thinking_depth, tool, documents, retrieval_url, turns)
    judging = judge_endpoints(rpm, os.environ)
    grader = replace(HesScorer.connect(*judging, workers), extra_body=for_the_judge) if judging else None
    serving = ServerOptions(
        server=value_of(server), tensor_parallel=tensor_parallel, max_length=max_length, max_pixels=max_pixels
    )
    questions = _questions(data_dir, benchmark_dir, split)
    if not questions.is_file() and not (eval_only and grader and benchmark_dir is None):
        raise HtsrError(f"{questions} does not exist, nor {data_dir / split}.parquet. Check --data-dir and --split.")
    for place in places.values():
        if place.predictions.is_file() or not eval_only:
            require_writable_results(place)
    folders = {name: None if eval_only or options.is_remote() else weights_of(name, step) for name in names}
    cards = {name: endpoint_options.card_of(name, model, card) for name, model in folders.items()}
    manners_of = {name: asked.chat_settings(each) for name, each in cards.items() if not eval_only}

    def answers_of(name: str) -> scoring.ModelAnswers:
        question_set = _exam(questions, data_dir, cards[name], plain) if questions.is_file() else None
        question_set = question_set and question_set.narrowed([each.value for each in level or []], limit, seed)
        model, place = folders[name], places[name]
        if eval_only or question_set is None:
            return scoring.stored_answers(name, question_set, place, only_answered)
        if grader and not all(case.row["answer_gt"] for case in question_set.cases):
            raise HtsrError(scoring.NO_REFERENCE)
        # Thinking models refuse a temperature.
        usual = (2048, None if "thinking" in name.lower() else 0.3) if question_set.is_benchmark else (512, 0)
        heat = usual[1] if temperature is None else temperature
        # A server that was started here hides no failure in an empty reply.
        sampling = SamplingOptions(
            max_tokens or usual[0], heat, manners_of[name], extra, allow_empty or model is not None
        )
        with options.candidate_for(name, model, serving, place.path / "server.log", rpm, workers) as client:
            if weights and not client.weights:
                client = replace(client, weights=key_of(client.connect().endpoint.url, name, weights))
            with_blank = not question_set.is_benchmark if blank is None else blank
            return scoring.ask_model(name, client, question_set, sampling, place, with_blank, progress)

    evaluated, results, problems = [], {}, list[str]()
    try:
        for name in names:
            evaluated.append(answers := answers_of(name))
            results[name] = scoring.results_of(answers, grader, progress)
            with _noting_in(problems):
                scoring.write_results(answers, results[name])
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The answers so far are kept in {results_dir}; run it again to go on.", err=True)
        raise
    differences = scoring.differences_of(evaluated)
    with _noting_in(problems):
        scoring.write_comparison(evaluated, differences, results_dir)
    endpoint_options.tell("warning", (f"{each.model}: {text}" for each in evaluated for text in each.warnings))
    if as_json:
        print(json.dumps({"models": results, "differences": differences}))
    else:
        print_scoreboard(results, differences)
    if not problems:
        typer.echo(f"The results are in {results_dir}", err=True)
    if failed := [
        f"  {each.model}: {count} x {endpoint_options.printable(why)}"
        for each in evaluated
        for why, count in each.failures.most_common(3)
    ]:
        problems += ["Some results are incomplete, and have no score:", *failed, "Run it again to go on."]
        problems += ["If the empty answers are the model's own, pass --allow-empty."] * ("is empty" in "".join(failed))
    if problems:
        raise HtsrError("\n".join(problems))


@contextmanager
def _noting_in(problems: list[str]) -> Iterator[None]:
    """The scores are shown even if they cannot be written."""
    try:
        yield
    except OSError as error:
        problems.append(f"The results could not all be written: {error}. Make room, and run it again.")


def _questions(data: Path, benchmark: Path | None, split: str) -> Path:
    dataset = data / f"{split}.parquet"
    return dataset if benchmark is None and dataset.is_file() else (benchmark or data / BENCHMARK) / f"{split}.jsonl"


def _exam(questions: Path, data: Path, card: "Card", plain: bool) -> "QuestionSet":
    from htsr_npu.evaluation.question_sets import benchmark_questions, dataset_questions
    from htsr_npu.task.prompt import Prompt

    if questions.suffix == ".parquet":
        if plain:
            raise UsageError("--plain is for a benchmark. A dataset's prompts are fixed when it is made.")
        return dataset_questions(data, questions.stem)
    template = card.prompt_template
    return benchmark_questions(questions, data, None if plain else Prompt(template) if template else Prompt.load())
