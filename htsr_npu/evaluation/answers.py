"""Get a model's answers to a question set: by asking it now, or from a file that is checked against the questions."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting
from htsr_npu.evaluation.controls import CONTROLS, Control, in_words, shown_in
from htsr_npu.evaluation.exact import Tally
from htsr_npu.evaluation.generation import SamplingOptions, ask_all
from htsr_npu.evaluation.predictions import ResultsFolder, Row, identity, read_answers
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.evaluation.storage import ANSWER_CACHE, LOG_FILE, StoredResults
from htsr_npu.inference.cache import Cache
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import CallFailed, EmptyReply, Reply
from htsr_npu.inference.service import Service

# The type of `counting`.
Counting = Callable[[str], AbstractContextManager[Callable[[int], None]]]


@dataclass
class ModelAnswers:
    """One model's answers, and what went wrong in getting them.

    `rows` follow the question set's cases, if there is one and nothing failed, and so do those of each of the
    `controls`. `failures` counts each message.

    They were `asked` now, or else read from the folder. Where that held a finished evaluation, their results may have
    been `set_aside` for it, or have `replaced` it with others.

    `tallies` are the scores of the `rows`, once they have been scored, and `thinking_depth` is what they were asked at.
    """

    model: str
    folder: ResultsFolder
    question_set: QuestionSet | None
    rows: list[Row] = field(default_factory=list)
    controls: dict[Control, list[Row]] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    asked: bool = False
    set_aside: bool = False
    replaced: bool = False
    had_empty_replies: bool = False
    tallies: list[Tally] = field(default_factory=list)
    thinking_depth: int | None = None

    def warn(self, *warnings: str | None) -> None:
        """Add the warnings that are new and not empty."""
        self.warnings[:] = filter(None, dict.fromkeys([*self.warnings, *warnings]))


def ask_model(
    asked: Model,
    connect: Callable[[], Service],
    question_set: QuestionSet,
    sampling: SamplingOptions,
    folder: ResultsFolder,
    controls: Sequence[Control],
) -> ModelAnswers:
    """Ask each question that the folder's cache has no answer to, and again for each control that blanks anything."""
    # A missing or damaged file is found before any server starts.
    question_set.pictures(question_set.cases)
    contents, model = question_set.contents, asked.name
    weights = asked.weights_key
    answers, cache = ModelAnswers(model, folder, question_set, asked=True), Cache(folder.path / ANSWER_CACHE)
    answers.thinking_depth = sampling.chat_settings.options.thinking_depth
    is_another = asked.is_known and bool(cache.entries) and weights not in cache.entries
    if asked.is_known:
        cache.put(weights, model)

    def rows_of(replies: Sequence[Reply | CallFailed]) -> list[Row]:
        answers.failures.update(f"model: {each}" for each in replies if isinstance(each, CallFailed))
        answers.had_empty_replies |= any(isinstance(each, EmptyReply) for each in replies)
        given = [each for each in replies if isinstance(each, Reply)]
        answers.warn(*(notice for each in given for notice in each.notices))
        return [
            case.row
            | {"prediction": reply.text, "model": model, "cut_off": reply.cut_off, "content": content}
            | {"max_tokens": sampling.max_tokens}
            | ({"shown": sorted(shown)} if (shown := shown_in(case.messages)) else {})
            | ({"thinking": reply.thinking} if reply.thinking else {})
            | ({"turns": reply.turns} if reply.turns else {})
            | ({"response": reply.whole, "tokens": reply.length} if question_set.reward else {})
            for case, content, reply in zip(question_set.cases, contents, replies, strict=True)
            if isinstance(reply, Reply)
        ]

    with counting("Asking") as advance:
        answers.rows = rows_of(ask_all(asked, connect, question_set, sampling, cache, advance))
    if is_another and answers.rows:
        answers.notes.append("These are not known to be the weights that answered before, so they are asked anew.")
    # They are written again with the results, and a failure is reported then.
    with suppress(OSError):
        if answers.rows and not StoredResults.finished_in(folder):
            folder.write_predictions(answers.rows)
    for control in controls:
        blanked = control.blanks & question_set.shown
        if blanked and not answers.failures:
            with counting(f"Asking with blank {in_words(blanked)}") as advance:
                replies = ask_all(asked, connect, question_set, sampling, cache, advance, control.blanks)
            answers.controls[control] = rows_of(replies)
        elif not blanked and question_set.shown:
            answers.notes.append(f"It is shown no {in_words(control.blanks)}, so that control is left out.")
    answers.warn(cache.unsaved)
    with suppress(OSError), (folder.path / LOG_FILE).open("a", encoding="utf-8", errors="replace") as log:
        print(
            f"{datetime.now():%F %T} {len(answers.rows)} of {len(question_set.cases)} questions of "
            f"{question_set.source} answered",
            file=log,
        )
        log.writelines(f"  {count} failed: {message}\n" for message, count in answers.failures.items())
    return answers


def detector_answers(model: Model, question_set: QuestionSet, folder: ResultsFolder) -> ModelAnswers:
    """A detector's answers, which take no time worth caching."""
    answers = ModelAnswers(model.name, folder, question_set, asked=True)
    predictions = question_set.detector_predictions(model.name, model.detector, answers.notes)
    folder.path.mkdir(parents=True, exist_ok=True)
    answers.rows = [
        {**case.row, "prediction": prediction, "model": model.name, "cut_off": False, "content": content}
        for case, prediction, content in zip(question_set.cases, predictions, question_set.contents, strict=True)
    ]
    return answers


def stored_answers(
    model: str, question_set: QuestionSet | None, folder: ResultsFolder, only_answered: bool, weights: str | None = None
) -> ModelAnswers:
    """Read the answers in `folder`, which must be those of the `weights` that the model has now, if that is known.

    Without a question set there is no ground truth, and so only HES can score them.
    """
    answers = ModelAnswers(model, folder, None, folder.read_predictions())
    if question_set is None:
        answers.notes.append("The questions were not found, so missing answers go unseen.")
    else:
        _match_to(question_set, answers, only_answered)
    _check_model(answers)
    if weights and any(row.get("weights", weights) != weights for row in answers.rows):
        raise HtsrError(
            f"The answers in {folder.predictions} are of other weights than {model} has now. "
            "Pass the --step or --weights that gave them, or leave out --eval-only to ask anew."
        )
    if empty := sum(not (row["prediction"] or row.get("thinking") or row.get("cut_off")) for row in answers.rows):
        answers.warn(f"{empty} stored answers are empty, and count as wrong. They may be a server's failures.")
    return answers


def _match_to(question_set: QuestionSet, answers: ModelAnswers, only_answered: bool) -> None:
    """Keep the stored answers that are to these very questions, and account for the others."""
    path, given = answers.folder.predictions, {identity(row): row for row in answers.rows}
    found = [
        (case, content, given[identity(case.row)])
        for case, content in zip(question_set.cases, question_set.contents, strict=True)
        if identity(case.row) in given
    ]
    if not found:
        raise HtsrError(f"{path} answers no question of {question_set.source}.")
    fitting = [(case, content, row) for case, content, row in found if False not in _agreement(content, row)]
    subject = "images or prompts" if question_set.reward else "series"
    if not fitting:
        raise HtsrError(
            f"The answers in {path} are about other {subject} than those of {question_set.source}, "
            "though the ids are the same. "
            "Pass the --data-dir that they were asked with, or leave out --eval-only to ask anew."
        )
    answers.question_set, answers.rows = (
        replace(question_set, cases=[each[0] for each in fitting]),
        [each[2] for each in fitting],
    )
    lacking = {
        "no stored answer": len(question_set.cases) - len(found),
        f"an answer about {f'other {subject}' if question_set.reward else 'another series'}": len(found) - len(fitting),
    }
    for reason, count in lacking.items():
        if count and only_answered:
            answers.notes.append(f"{count} of {len(question_set.cases)} questions have {reason}, and are left out.")
        elif count:
            answers.failures[f"{reason}; --only-answered scores the rest"] = count
    if (extra := len(given) - len({identity(case.row) for case, _, _ in found})) > 0:
        answers.notes.append(f"{extra} stored answers are to other questions, and are left out.")
    if unchecked := [(case, row) for case, content, row in fitting if not _agreement(content, row)]:
        answers.warn(
            f"{len(unchecked)} stored answers cannot be checked against the content of their {subject}. "
            "If the data was made again since they were given, their scores mean nothing."
        )
    if differing := sum(row["answer_gt"] != case.row["answer_gt"].strip() for case, row in unchecked):
        answers.warn(
            f"{differing} of them have another reference answer than {question_set.source}, so it probably was."
        )
    answers.controls = _stored_controls(answers)


def _agreement(content: dict[str, str], row: Row) -> set[bool]:
    """Whether each digest that both have is the same."""
    return {content[kind] == digest for kind, digest in row.get("content", {}).items() if kind in content}


def _stored_controls(answers: ModelAnswers) -> dict[Control, list[Row]]:
    """The answers of each control, if they are known to have been given with these answers."""
    finished, found = StoredResults.finished_in(answers.folder), {}
    if finished and finished.includes(StoredResults.of({}, answers.rows)):
        for control in (each for name, each in CONTROLS.items() if name in finished.kinds):
            with suppress(HtsrError, OSError, KeyError):
                given = {identity(row): row for row in read_answers(answers.folder.path / control.file)}
                found[control] = [given[identity(row)] for row in answers.rows]
    return found


def _check_model(answers: ModelAnswers) -> None:
    """Refuse or warn of answers that another model gave. A folder may have any name, and so proves nothing."""
    results, path = answers.folder.path.parent, answers.folder.predictions
    authors = sorted({str(row["model"]) for row in answers.rows if row.get("model")})
    named = ResultsFolder.of(results, answers.model)
    if not (others := [name for name in authors if ResultsFolder.of(results, name) != named]):
        return
    problem = f"{path} holds answers of {', '.join(others[:5])}"
    if (named != answers.folder or len(authors) > 1) and all("content" in row for row in answers.rows):
        raise HtsrError(f"{problem}, and not only of {answers.model}. Leave out --eval-only to ask it.")
    answers.warn(f"{problem}. They are scored under the name {answers.model}.")
