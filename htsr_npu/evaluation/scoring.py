"""Score a model's answers, write its results, and compare it with other models."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting
from htsr_npu.datasets.files import fingerprint
from htsr_npu.evaluation import storage
from htsr_npu.evaluation.answers import ModelAnswers
from htsr_npu.evaluation.bootstrap import PART, estimate
from htsr_npu.evaluation.controls import CONTROLS, in_words, shown_in
from htsr_npu.evaluation.exact import BLIND, METRICS, Tally
from htsr_npu.evaluation.hes import HesScorer
from htsr_npu.evaluation.predictions import Row, identity, write_json
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.evaluation.storage import StoredResults
from htsr_npu.evaluation.summary import exact_summary, hes_summary, hes_tallies, unjudged_hes
from htsr_npu.evaluation.types import FORMAT_VERSION, Difference, Judge, ModelResult
from htsr_npu.inference.cache import Cache
from htsr_npu.inference.replies import CallFailed

NO_REFERENCE = "HES needs a reference answer for each question, in extra_info.answer. Or unset JUDGE_*."
NO_HES: dict[str, Any] = {"overall": None, "by_level": {}, "by_domain": {}, "by_difficulty": {}, "direction_dist": {}}


def results_of(answers: ModelAnswers, scorer: HesScorer | None) -> ModelResult:
    """Score a model's answers. If any call failed, the result holds no figure."""
    rows, question_set = answers.rows, answers.question_set
    if question_set and not answers.failures:
        answers.notes += [*_about_other_prompts(question_set, rows), *question_set.notes]
    stored_only: dict[str, Any] = {"data": None, "reward": None}
    if question_set and question_set.reward:
        stored_only["data"] = fingerprint(question_set.source)
        stored_only["reward"] = question_set.reward.label(question_set.verl_rows)
        if scorer:
            scorer = None
            answers.notes.append("HES is left out: its judge does not know this task.")
    stored_only["judge"] = scorer.label if scorer else None
    if scorer and not answers.failures:
        _grade(answers, scorer)
    hes = None
    if scorer and not answers.failures:
        hes = hes_summary(rows, Judge(**scorer.label), _groups(answers, [row["id"] for row in rows]))
    elif not stored_only["reward"]:
        stored_only |= NO_HES if answers.failures else unjudged_hes(rows)
    result = ModelResult(
        model=answers.model,
        questions=question_set.source if question_set else None,
        answered=len(rows),
        cut_off=sum(bool(row.get("cut_off")) for row in rows),
        failures=dict(answers.failures),
        exact=None,
        hes=hes,
        baselines={},
        lead={},
        notes=tuple(answers.notes),
        warnings=tuple(answers.warnings),
        reward=stored_only["reward"] and stored_only["reward"]["name"],
        max_tokens=rows[0].get("max_tokens") if rows else None,
        shown=tuple(sorted({kind for row in rows for kind in row.get("shown", [])})),
        _stored_only=stored_only,
    )
    return _with_exact_scores(result, answers, question_set) if question_set and not answers.failures else result


def _about_other_prompts(question_set: QuestionSet, rows: Sequence[Row]) -> Iterator[str]:
    """Say where the answers were given to other things than the questions show."""
    counts = Counter(
        (in_words(row["shown"]), in_words(shown_in(case.example.messages)))
        for case, row in zip(question_set.cases, rows, strict=True)
        if row.get("shown")
    )
    for (seen, given), count in counts.items():
        if seen != given:
            yield f"It was asked as it was trained, with the {seen}, where {count} questions show the {given}."


def write_results(answers: ModelAnswers, result: ModelResult) -> list[Path]:
    """Write a model's results, and return the files.

    They go beside a finished evaluation that is worth more. Any other that they replace is kept as a copy. Either
    adds to the notes of `answers`.
    """
    folder, rows = answers.folder, answers.rows
    document = result.to_dict()
    new = StoredResults.of(document, rows)
    finished = StoredResults.finished_in(folder)
    if finished and storage.is_lesser(new, finished, answers.asked):
        folder = storage.emptied_partial(folder)
        answers.set_aside = True
        answers.notes.append(
            f"{answers.folder.path} keeps its finished evaluation of {finished.size} questions. "
            f"This {'smaller' if result.complete else 'failed'} one is in {folder.path}."
        )
    elif finished and not storage.supersedes(new, finished):
        answers.replaced = True
        answers.notes.append(f"The evaluation that this one replaces is kept in {storage.keep_a_copy(folder)}.")
    written = []
    if answers.asked and rows:
        written.append(folder.predictions)
        folder.write_predictions({key: value for key, value in row.items() if key != "eval"} for row in rows)
        for control in CONTROLS.values():
            if given := answers.controls.get(control):
                folder.write_lines(control.file, given)
                written.append(folder.path / control.file)
            else:
                (folder.path / control.file).unlink(missing_ok=True)
    if answers.question_set and not answers.failures:
        rows = [row | {"exact": _ratios(each)} for row, each in zip(rows, answers.tallies, strict=True)]
    folder.write_lines(storage.DETAILS_FILE, rows)
    write_json(folder.path / storage.RESULTS_FILE, document | {"notes": answers.notes})
    return [*written, folder.path / storage.DETAILS_FILE, folder.path / storage.RESULTS_FILE]


def _grade(answers: ModelAnswers, scorer: HesScorer) -> None:
    if not all(row["answer_gt"] for row in answers.rows):
        raise HtsrError(NO_REFERENCE)
    lengths = (
        [case.steps for case in answers.question_set.cases] if answers.question_set else [None] * len(answers.rows)
    )
    cache = Cache(answers.folder.path / storage.JUDGE_CACHE)
    with counting("Judging") as advance:
        grades = scorer.grade(answers.rows, lengths, cache, advance)
    answers.warn(cache.unsaved, *(f"The judge: {notice}" for notice in scorer.judge.notices))
    for row, grade in zip(answers.rows, grades, strict=True):
        if isinstance(grade, CallFailed):
            answers.failures[f"judge or embeddings: {grade}"] += 1
        else:
            row["eval"] = grade


def _ratios(parts: Tally) -> dict[str, float]:
    return {
        name: earned / count
        for name, (earned, count) in parts.items()
        if count and (name in METRICS or name.startswith(PART))
    }


def _groups(answers: ModelAnswers, ids: Sequence[str]) -> list[str]:
    """The group of each id, such as a series' recording or machine, where the questions say."""
    questions = answers.question_set
    pairs = zip(questions.cases, questions.groups, strict=True) if questions else ()
    known = {case.row["id"].strip(): group for case, group in pairs}
    return [known.get(name.strip(), name) for name in ids]


def _with_exact_scores(result: ModelResult, answers: ModelAnswers, question_set: QuestionSet) -> ModelResult:
    """Add the metrics that need no judge, those of the baselines, and the model's lead over those that matter."""
    own = answers.tallies = question_set.tallies(answers.rows, answers.thinking_depth)
    if not question_set.reward and not any(each["valid"][0] for each in own):
        answers.notes.append("No answer holds a valid claim, so the exact metrics say nothing about its prose.")
    others = question_set.baseline_tallies()
    for control, given in answers.controls.items():
        others[control.name] = question_set.tallies(given, answers.thinking_depth)
    blind = {name: np.mean([each["reward"][0] for each in others[name]]) for name in others if name.startswith(BLIND)}
    rivals = [name for name in others if name not in blind or name == max(blind, key=blind.__getitem__)]
    return replace(
        result,
        exact=exact_summary(question_set, own, in_full=True),
        baselines={name: exact_summary(question_set, each) for name, each in others.items()},
        lead={name: exact_summary(question_set, own, others[name]) for name in rivals},
        notes=tuple(answers.notes),
        caveats=tuple(question_set.caveats()),
    )


def differences_of(evaluated: Sequence[ModelAnswers]) -> list[Difference]:
    """Each later model minus each earlier one, on the questions that both answered."""
    comparisons = []
    for first, second in combinations([each for each in evaluated if not each.failures], 2):
        before, after = (_by_question(each) for each in (first, second))
        if shared := [key for key in after if key in before]:
            ids = [key[0] for key in shared]
            series = [] if second.question_set and second.question_set.reward else ids
            difference = estimate(
                [after[key] for key in shared], series, [before[key] for key in shared], _groups(second, ids)
            )
            comparisons.append(Difference(second.model, first.model, difference))
    return comparisons


def write_comparison(evaluated: Sequence[ModelAnswers], differences: Sequence[Difference], results: Path) -> list[Path]:
    """Write the report of all models in `results` and the paired differences, and return the files."""
    report = {}
    for path in sorted(results.glob(f"*/{storage.RESULTS_FILE}")):
        with suppress(ValueError, OSError, RecursionError):
            report[path.parent.name] = json.loads(path.read_bytes())
    write_json(results / storage.COMPARISON_FILE, report)
    paired = results / storage.DIFFERENCES_FILE
    # The earlier differences stand while the results that they were computed from do.
    compared = _models_in(paired)
    outdated = any(each.model in compared and each.replaced for each in evaluated)
    if compared and not outdated and (not differences or any(each.set_aside or each.failures for each in evaluated)):
        paired = paired.with_suffix(f".{storage.PARTIAL}.json")
        if not differences:
            return [results / storage.COMPARISON_FILE]
    write_json(paired, {"format_version": FORMAT_VERSION, "differences": [each.to_dict() for each in differences]})
    return [results / storage.COMPARISON_FILE, paired]


def _models_in(paired: Path) -> set[str]:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return {each[side] for each in json.loads(paired.read_bytes())["differences"] for side in ("model", "minus")}
    return set()


def _by_question(answers: ModelAnswers) -> dict[tuple[str, str, str], Tally]:
    exact = answers.tallies or [{}] * len(answers.rows)
    return {
        identity(row): parts | hes
        for row, parts, hes in zip(answers.rows, exact, hes_tallies(answers.rows), strict=True)
    }
