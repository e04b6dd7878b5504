"""The options of `evaluate`."""

from pathlib import Path
from typing import Annotated, Literal, TypedDict

from htsr_npu._base.keywords import PathLike, Repeatable
from htsr_npu._base.options import Option
from htsr_npu._base.question_kinds import Level
from htsr_npu.config.defaults import MAX_TURNS
from htsr_npu.inference.keywords import IncludeTrained, JsonObject, ModelKeywords


class ScoringKeywords(TypedDict, total=False):
    """Which questions are asked, how the answers are got and scored, and where the results go."""

    # The questions.
    data_dir: Annotated[
        PathLike, Option("A dataset in verl's columns, or a benchmark's folder.", default=Path("Data/benchmark_tb"))
    ]
    benchmark_dir: Annotated[PathLike | None, Option("Holds SPLIT.jsonl. By default, DATA_DIR/LongTS_Industrial.")]
    split: Annotated[str, Option("The split whose questions are asked.", default="test")]
    level: Annotated[Repeatable[Level], Option("For the built-in task: ask only these questions. Repeatable.")]
    limit: Annotated[int | None, Option("Ask a random sample of this many questions.", min=1)]
    seed: Annotated[int, Option("The seed of that sample.", default=0, min=0)]
    plain: Annotated[bool, Option("Ask a benchmark's questions without our prompt.")]
    include_trained: IncludeTrained
    # The results.
    results_dir: Annotated[PathLike, Option("Gets each model's folder.", default=Path("results/benchmark_eval_v2"))]
    output_name: Annotated[str | None, Option("For one model: the name of its results' folder.")]
    # The reward.
    reward: Annotated[
        PathLike | None,
        Option("FILE.py[:NAME], or a built-in reward. By default, the one that data_source names.", flag_type=str),
    ]
    reward_kwargs: Annotated[JsonObject, Option("A JSON object of keyword arguments for that file's function.")]
    # The answers.
    eval_only: Annotated[bool, Option("Score the stored predictions.jsonl.")]
    only_answered: Annotated[bool, Option("With --eval-only: allow missing answers.")]
    blank: Annotated[bool | None, Option("Also ask with blank images and measurements. By default, for a dataset.")]
    blank_only: Annotated[
        Repeatable[Literal["plot", "measurements"]], Option("Also ask with only this blank. Repeatable.")
    ]
    temperature: Annotated[float | None, Option("By default, 0; for a benchmark, 0.3.", min=0)]
    max_tokens: Annotated[int | None, Option("By default, as a run was trained, or 512; for a benchmark, 2048.", min=1)]
    allow_empty: Annotated[bool, Option("Score an endpoint's empty replies as the model's own.")]
    max_tool_iters: Annotated[int | None, Option("The same as --turns, less one.", min=0, max=MAX_TURNS - 1)]
    sequential: Annotated[bool, Option("Changes nothing: models are always taken in turn.")]
    judge_extra_body: Annotated[
        JsonObject, Option("A JSON object to add to each request to the judge.", envvar="JUDGE_EXTRA_BODY")
    ]


class JudgeKeywords(TypedDict, total=False):
    """The services of HES. Each stands in place of the variable of its name, which is how a command gives it."""

    judge_base_url: str | None
    judge_api_key: str | None
    judge_model: str | None
    embedding_base_url: str | None
    embedding_api_key: str | None
    embedding_model: str | None


class EvaluateKeywords(ScoringKeywords, ModelKeywords, JudgeKeywords):
    """The options of `evaluate`."""
