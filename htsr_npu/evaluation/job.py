"""The steps of an evaluation: check the inputs, get and score each model's answers, and compare the models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.keywords import listed, optional_path
from htsr_npu._base.progress import inform, warn
from htsr_npu._base.staging import PAGE, Output, typed_path
from htsr_npu.datasets.card import Card
from htsr_npu.datasets.splits import SPLITS
from htsr_npu.datasets.verl_rows import data_sources, split_file
from htsr_npu.evaluation import scoring
from htsr_npu.evaluation.answers import ModelAnswers, ask_model, detector_answers, stored_answers
from htsr_npu.evaluation.as_trained import TrainedWith, trained_with, within_budget
from htsr_npu.evaluation.controls import BLANK_ALL, BLANK_ONLY, CONTROLS
from htsr_npu.evaluation.generation import SamplingOptions
from htsr_npu.evaluation.held_out import TrainedOn, held_out
from htsr_npu.evaluation.hes import HesScorer
from htsr_npu.evaluation.keywords import EvaluateKeywords
from htsr_npu.evaluation.options import questions_file
from htsr_npu.evaluation.page import PAGE as PAGE_FILE
from htsr_npu.evaluation.page import PARTIAL_PAGE, write_evaluation_page
from htsr_npu.evaluation.predictions import ResultsFolder
from htsr_npu.evaluation.question_sets import QuestionSet, rewarded_questions
from htsr_npu.evaluation.rewarding import RewardChoice
from htsr_npu.evaluation.storage import DETAILS_FILE, PARTIAL, RESULTS_FILE, require_writable_results
from htsr_npu.evaluation.types import Evaluation, IncompleteEvaluation
from htsr_npu.inference.model import Model, card_of, find_model
from htsr_npu.inference.options import ModelOptions
from htsr_npu.inference.replies import printable
from htsr_npu.inference.weights import weights_under
from htsr_npu.rewards.task import installed_task

DATASET_TOKENS, DATASET_TEMPERATURE = 512, 0
BENCHMARK_TOKENS, BENCHMARK_TEMPERATURE = 2048, 0.3
FAILURES_SHOWN = 3
# LongTS-Industrial's evaluator writes files of these kinds too, and they count as ours.
_ANSWERS = Output("file of answers", rb'(\xef\xbb\xbf)?\s*\{[^\n]*"(id|prediction)"\s*:')
_RESULTS = Output("file of results", rb'(\xef\xbb\xbf)?\s*\{.*"(model|overall|total_samples)"\s*:')


@dataclass
class EvaluationJob:
    """One call of `evaluate`. It collects the `files` that it writes, and its `write_errors`.

    `max_pixels` is the budget that the user gave, if any.
    """

    folders: Mapping[str, ResultsFolder]
    results_dir: Path
    options: EvaluateKeywords = field(repr=False)
    reward: RewardChoice
    max_pixels: int | None
    model_options: ModelOptions
    scorer: HesScorer | None
    files: list[Path] = field(default_factory=list)
    write_errors: list[str] = field(default_factory=list)
    _trained_on: TrainedOn = field(init=False)

    def run(self, warnings: Sequence[str]) -> Evaluation:
        """Evaluate the models in turn. `warnings` is the list in which the call's warnings are being collected."""
        self._check_paths()
        # Every model is found before the first is asked, so that a mistyped name costs no time.
        names = [] if self.options["eval_only"] else list(self.folders)
        models = {name: find_model(name, self.model_options) for name in names}
        trained = trained_with(list(models.values()))
        # What one model was trained on is left out for all, or their scores would not compare.
        fetched = [each.location for each in models.values() if isinstance(each.location, Path)]
        self._trained_on = TrainedOn.of(
            [*self.folders, *fetched], self.model_options.card, Path(self.options["data_dir"])
        )
        # So are their questions, which one of them may not be able to take.
        questions = {name: self._load_questions(name, each.card) for name, each in models.items()}
        evaluated, results = [], {}
        try:
            for name in self.folders:
                if name in models:
                    answers = self._ask(models[name], trained[name], questions[name])
                    if weights := self._weights(name):
                        answers.rows = [row | {"weights": weights} for row in answers.rows]
                else:
                    answers = self._read_stored(name)
                evaluated.append(answers)
                result = scoring.results_of(answers, self.scorer)
                with self._writing():
                    self.files += scoring.write_results(answers, result)
                results[name] = replace(result, notes=tuple(answers.notes))
        except KeyboardInterrupt:
            inform(
                f"Stopped. The answers of weights that are known are kept in {self.results_dir}; run it again to go on."
            )
            raise
        differences = scoring.differences_of(evaluated)
        with self._writing():
            self.files += scoring.write_comparison(evaluated, differences, self.results_dir)
        for answers in evaluated:
            for text in answers.warnings:
                warn(printable(f"{answers.model}: {text}"))
        evaluation = Evaluation(results, tuple(differences), self.results_dir, (), (), tuple(warnings))
        with self._writing():
            self.files += write_evaluation_page(evaluation, evaluated)
        evaluation = replace(evaluation, files=tuple(self.files), write_errors=tuple(self.write_errors))
        if problems := [*self.write_errors, *_failure_lines(evaluated)]:
            raise IncompleteEvaluation("\n".join(problems), evaluation)
        return evaluation

    def _check_paths(self) -> None:
        file, eval_only = questions_file(self.options), self.options["eval_only"]
        data_dir, split = Path(self.options["data_dir"]), self.options["split"]
        names_no_benchmark = optional_path(self.options["benchmark_dir"]) is None
        if file.is_file():
            _has_own_metrics(file, self.reward)
        # Stored answers hold their references, so HES alone can do without the questions.
        elif not (eval_only and self.scorer and names_no_benchmark):
            if names_no_benchmark and any(data_dir.glob("*.parquet")):
                split_file(data_dir, split)
            raise HtsrError(f"{file} does not exist, nor {data_dir / split}.parquet. Check --data-dir and --split.")
        for folder in self.folders.values():
            if folder.predictions.is_file() or not eval_only:
                _refuse_foreign_files(folder)
                require_writable_results(folder)
        for page in (PAGE_FILE, PARTIAL_PAGE):
            PAGE.refuse_other_files(self.results_dir / page)

    def _weights(self, name: str) -> str | None:
        """What stored answers record of the weights, where that is known without opening the model."""
        # A run's checkpoints may have been removed since.
        with suppress(HtsrError):
            return weights_under(name, self.model_options.step) or self.model_options.weights
        return None

    def _load_questions(self, name: str, card: Card) -> QuestionSet:
        options, file = self.options, questions_file(self.options)
        if options["plain"] and file.suffix == ".parquet":
            raise UsageError("--plain is for a benchmark. A dataset's prompts are fixed when it is made.")
        if _has_own_metrics(file, self.reward):
            data_dir = Path(options["data_dir"])
            questions = installed_task().questions(file, data_dir, card.prompt_template, options["plain"])
        else:
            questions = rewarded_questions(file, self.reward)
        if levels := listed(options["level"]):
            questions = questions.at_levels(levels)
        # To name the training split is to ask for it.
        include_trained = options["include_trained"] or options["split"] == SPLITS[0]
        questions = held_out(questions, self._trained_on, include_trained).sample(options["limit"], options["seed"])
        is_detector = any((typed_path(name) / each).is_file() for each in installed_task().detector_files())
        return questions if options["plain"] or is_detector else installed_task().as_trained(questions, name, card)

    def _read_stored(self, name: str) -> ModelAnswers:
        card = card_of(name, self.model_options)
        question_set = self._load_questions(name, card) if questions_file(self.options).is_file() else None
        answers = stored_answers(
            name, question_set, self.folders[name], self.options["only_answered"], self._weights(name)
        )
        depth = self.model_options.chat.thinking_depth
        answers.thinking_depth = card.thinking_depth if depth is None else depth
        return answers

    def _ask(self, model: Model, trained: TrainedWith, question_set: QuestionSet) -> ModelAnswers:
        options = self.options
        if self.scorer and not question_set.reward and not all(case.row["answer_gt"] for case in question_set.cases):
            raise HtsrError(scoring.NO_REFERENCE)
        if model.detector:
            return detector_answers(model, question_set, self.folders[model.name])
        model = within_budget(model, trained, self.max_pixels)
        folder, sampling = self.folders[model.name], _sampling(model, trained, question_set, options)
        blank = not question_set.is_benchmark if options["blank"] is None else options["blank"]
        controls = [BLANK_ALL] if blank else []
        controls += [each for kind, each in BLANK_ONLY.items() if kind in listed(options["blank_only"])]
        with model.opened(folder.path / "server.log") as connect:
            return ask_model(model, connect, question_set, sampling, folder, controls)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The scores are kept even if they cannot be written."""
        try:
            yield
        except OSError as error:
            self.write_errors.append(f"The results could not all be written: {error}. Make room, and run it again.")


def _refuse_foreign_files(folder: ResultsFolder) -> None:
    """Refuse a folder in which the results would replace a file that no evaluation wrote."""
    partial = ResultsFolder(folder.path / PARTIAL)
    for path in (folder.path, partial.path):
        _RESULTS.refuse_other_files(path / RESULTS_FILE)
        _ANSWERS.refuse_other_files(path / DETAILS_FILE)
        for control in CONTROLS.values():
            _ANSWERS.refuse_other_files(path / control.file)
    # In the model's own folder, `write_predictions` sets another program's file aside.
    _ANSWERS.refuse_other_files(partial.predictions)


def _has_own_metrics(file: Path, reward: RewardChoice) -> bool:
    """Whether the installed task's own reward scores every question. Raises if some question has no reward."""
    task_rewards = installed_task().rewards
    if file.suffix == ".parquet":
        built_ins = reward.built_ins_for(data_sources(file), file)
        return bool(built_ins) and built_ins <= task_rewards.keys()
    if reward.function or (reward.built_in and reward.built_in not in task_rewards):
        raise UsageError("--reward is for a dataset. A benchmark has its own metrics.")
    return True


def _sampling(
    model: Model, trained: TrainedWith, question_set: QuestionSet, options: EvaluateKeywords
) -> SamplingOptions:
    temperature: float | None
    tokens, temperature = trained.max_tokens or DATASET_TOKENS, DATASET_TEMPERATURE
    if question_set.is_benchmark:
        # Thinking models refuse a temperature.
        tokens, temperature = BENCHMARK_TOKENS, None if "thinking" in model.name.lower() else BENCHMARK_TEMPERATURE
    return SamplingOptions(
        options["max_tokens"] or tokens,
        temperature if options["temperature"] is None else options["temperature"],
        model.chat_settings,
        ({"chat_template_kwargs": trained.chat_template} if trained.chat_template else {}) | model.options.extra_body,
        # A server that was started here hides no failure in an empty reply.
        options["allow_empty"] or isinstance(model.location, Path),
    )


def _failure_lines(evaluated: Sequence[ModelAnswers]) -> list[str]:
    failures = [
        f"  {answers.model}: {count} x {printable(why)}"
        for answers in evaluated
        for why, count in answers.failures.most_common(FAILURES_SHOWN)
    ]
    if not failures:
        return []
    lines = ["Some results are incomplete, and have no score:", *failures, "Run it again to go on."]
    if any(answers.had_empty_replies for answers in evaluated):
        lines.append("If the empty answers are the model's own, pass --allow-empty.")
    return lines
