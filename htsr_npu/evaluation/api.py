"""The public function that scores models on a dataset or a benchmark."""

import math
from pathlib import Path

from typing_extensions import Unpack

from htsr_npu._base.errors import UsageError
from htsr_npu._base.keywords import PathLike, Repeatable
from htsr_npu._base.options import checks_keywords
from htsr_npu._base.progress import ProgressCallback, api_call
from htsr_npu.evaluation.hes import hes_scorer
from htsr_npu.evaluation.job import EvaluationJob
from htsr_npu.evaluation.keywords import EvaluateKeywords, JudgeKeywords
from htsr_npu.evaluation.options import results_folders
from htsr_npu.evaluation.rewarding import reward_choice
from htsr_npu.evaluation.types import Evaluation, IncompleteEvaluation
from htsr_npu.inference.options import chosen_pixel_budget, model_options

__all__ = ["Evaluation", "IncompleteEvaluation", "evaluate"]


@checks_keywords
def evaluate(
    models: Repeatable[PathLike] = None,
    *,
    progress: ProgressCallback | None = None,
    **options: Unpack[EvaluateKeywords],
) -> Evaluation:
    """Score models on any dataset, each beside a blank control, and write the results to `results_dir`.

    Answers are cached there, so a second call asks only what is missing. The keywords are the flags of
    `htsr-npu evaluate`, whose `--help` describes each.

    Args:
        models: One or several folders, runs or hub names, each of which is served for the call's duration. With an
            endpoint, they are names at that endpoint.
        data_dir: A dataset in verl's columns, such as `simulate` returns, or the folder of a benchmark's images.
        include_trained: Also score the questions that a model was trained on, as `split="train"` does.
        blank_only: `"plot"`, `"measurements"` or both. Each adds a control in which only that is blank.
        reward: `FILE.py[:NAME]`, or a built-in reward's name. By default, the one that each row's `data_source` names.
        reward_kwargs: Further keyword arguments for the function in that file.
        base_url: The models' endpoint, in place of VLM_BASE_URL. An empty string serves them here regardless.
        api_key: In place of VLM_API_KEY, and like it means DashScope if there is no address. A key from the
            environment is not sent to another address than its own.
        judge_base_url: Turns HES on, and an empty string turns it off. This and the other `judge_` and `embedding_`
            keywords stand in place of the variables of their names.
        progress: Called with each `Progress` report.

    Raises:
        IncompleteEvaluation: Some calls failed, or files could not be written. Its `result` has the rest.
        HtsrError: The data or a model cannot be used. A wrong keyword raises its subclass `UsageError`.
    """
    with api_call(progress) as warnings, reward_choice(options["reward"], options["reward_kwargs"]) as reward:
        if options["max_tool_iters"] is not None:
            options["turns"] = options["max_tool_iters"] + 1
            options["tool"] = options["tool"] or "analyze_interval"
        access = model_options(options, **{name: options.get(name) for name in JudgeKeywords.__annotations__})
        results = Path(options["results_dir"])
        folders = results_folders(models, results, options["output_name"], options["eval_only"])
        if options["temperature"] == math.inf:
            raise UsageError("--temperature takes a number, such as 0.3.")
        max_pixels = chosen_pixel_budget(options)
        with hes_scorer(access, options["judge_extra_body"]) as scorer:
            return EvaluationJob(folders, results, options, reward, max_pixels, access, scorer).run(warnings)
