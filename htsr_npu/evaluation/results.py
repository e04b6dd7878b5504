"""Evaluate one model, write its results, and compare it with others."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu.errors import HtsrError
from htsr_npu.evaluation.asking import Candidate, Sampling, ask_all, identify
from htsr_npu.evaluation.bootstrap import estimate
from htsr_npu.evaluation.cache import Cache
from htsr_npu.evaluation.cases import Exam
from htsr_npu.evaluation.exact import Tally, tally
from htsr_npu.evaluation.hes import Grader
from htsr_npu.evaluation.predictions import ResultsFolder, Row, identity, write_json
from htsr_npu.evaluation.service import CallFailed, Reply
from htsr_npu.evaluation.summary import exact_summary, hes_summary, hes_tallies
from htsr_npu.evaluation.yardsticks import BLIND, yardsticks

FORMAT_VERSION = 1
BLANK = "blank image"
BLANK_FILE = "predictions_blank.jsonl"

Progress = Callable[[str], AbstractContextManager[Callable[[int], None]]]


@dataclass
class Answers:
    """`rows` follow the exam's cases, if there is one and nothing failed. `failures` counts each message."""

    model: str
    folder: ResultsFolder
    exam: Exam | None
    rows: list[Row] = field(default_factory=list)
    blank: list[Row] | None = None
    failures: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def ask_model(
    model: str,
    candidate: Candidate,
    exam: Exam,
    sampling: Sampling,
    folder: ResultsFolder,
    blank: bool,
    progress: Progress,
) -> Answers:
    # A missing picture is found before any server starts.
    exam.pictures(exam.cases)
    answers, cache = Answers(model, folder, exam), Cache(folder.path / "answer_cache.jsonl")
    had_answers, weights = bool(cache.entries), identify(candidate, exam, sampling, cache)
    if had_answers and weights not in cache.entries:
        remedy = "" if candidate.weights else " If its weights are the same, name them with --weights."
        answers.notes.append(f"This is not the model that answered before, so it is asked anew.{remedy}")
    cache.put(weights, model)

    def rows_of(replies: Sequence[Reply | CallFailed]) -> list[Row]:
        answers.failures.update(f"model: {each}" for each in replies if isinstance(each, CallFailed))
        return [
            case.row
            | {"prediction": reply.text, "model": model, "cut_off": reply.cut_off}
            | ({"thinking": reply.thinking} if reply.thinking else {})
            | ({"turns": reply.turns} if reply.turns else {})
            for case, reply in zip(exam.cases, replies, strict=True)
            if isinstance(reply, Reply)
        ]

    with progress("Asking") as advance:
        answers.rows = rows_of(ask_all(candidate, weights, exam, sampling, cache, advance))
    if answers.rows:
        folder.write_predictions(answers.rows)
    if blank and not answers.failures:
        with progress("Asking with blank images") as advance:
            answers.blank = rows_of(ask_all(candidate, weights, exam, sampling, cache, advance, blank=True))
        folder.write_lines(BLANK_FILE, answers.blank)
    with (folder.path / "inference_log.txt").open("a", encoding="utf-8", errors="replace") as log:
        print(
            f"{datetime.now():%F %T} {len(answers.rows)} of {len(exam.cases)} questions of {exam.source} answered",
            file=log,
        )
        log.writelines(f"  {count} failed: {message}\n" for message, count in answers.failures.items())
    return answers


def stored_answers(model: str, exam: Exam | None, folder: ResultsFolder, only_answered: bool) -> Answers:
    """Without an exam there is no ground truth, and so only HES."""
    rows = folder.read_predictions()
    if exam is None:
        return Answers(model, folder, None, rows, notes=["The questions were not found, so missing answers go unseen."])
    given = {identity(row): row for row in rows}
    answered = [case for case in exam.cases if identity(case.row) in given]
    if not answered:
        raise HtsrError(f"{folder.predictions} answers no question of {exam.source}.")
    answers = Answers(model, folder, replace(exam, cases=answered), [given[identity(case.row)] for case in answered])
    if (missing := len(exam.cases) - len(answered)) and only_answered:
        answers.notes.append(f"{missing} of {len(exam.cases)} questions have no answer, and are left out.")
    elif missing:
        answers.failures["no stored answer; --only-answered scores the rest"] = missing
    if (extra := len(given) - len({identity(case.row) for case in answered})) > 0:
        answers.notes.append(f"{extra} stored answers are to other questions, and are left out.")
    return answers


def conclude(answers: Answers, grader: Grader | None, progress: Progress) -> dict[str, Any]:
    """Write and return the results. If any call failed, they hold the failures and no figure."""
    if grader and not answers.failures:
        _grade(answers, grader, progress)
    rows, exam = answers.rows, answers.exam
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": answers.model,
        "questions": str(exam.source) if exam else None,
        "total_samples": len(rows),
        "complete": not answers.failures,
        "failed": answers.failures.total(),
        "failures": dict(answers.failures),
        "cut_off": sum(bool(row.get("cut_off")) for row in rows),
        "judge": grader.label if grader else None,
        "notes": answers.notes,
    }
    if answers.failures:
        results |= {"overall": None, "by_level": {}, "by_domain": {}, "by_difficulty": {}, "direction_dist": {}}
    else:
        results |= hes_summary(rows)
        if grader:
            results["hes_interval"] = estimate(hes_tallies(rows), [row["id"] for row in rows])["hes"]
        if exam:
            results |= _exact(answers, exam)
    detailed = (
        [row | {"exact": _ratios(each)} for row, each in zip(rows, _tallies(answers, rows), strict=True)]
        if exam and not answers.failures
        else rows
    )
    answers.folder.write_lines("eval_detailed.jsonl", detailed)
    write_json(answers.folder.path / "eval_results.json", results)
    return results


def _grade(answers: Answers, grader: Grader, progress: Progress) -> None:
    if not all(row["answer_gt"] for row in answers.rows):
        raise HtsrError("HES needs a reference answer for each question, in extra_info.answer. Or unset JUDGE_*.")
    lengths = [case.example.truth.length for case in answers.exam.cases] if answers.exam else [None] * len(answers.rows)
    with progress("Judging") as advance:
        grades = grader.grade(answers.rows, lengths, Cache(answers.folder.path / "judge_cache.jsonl"), advance)
    for row, grade in zip(answers.rows, grades, strict=True):
        if isinstance(grade, CallFailed):
            answers.failures[f"judge or embeddings: {grade}"] += 1
        else:
            row["eval"] = grade


def _tallies(answers: Answers, rows: Sequence[Row]) -> list[Tally]:
    cases = answers.exam.cases if answers.exam else []
    return [tally(row["prediction"], case.example.truth) for row, case in zip(rows, cases, strict=True)]


def _ratios(parts: Tally) -> dict[str, float]:
    return {name: earned / count for name, (earned, count) in parts.items() if count}


def _exact(answers: Answers, exam: Exam) -> dict[str, Any]:
    own, others = _tallies(answers, answers.rows), yardsticks(exam)
    if not any(each["valid"][0] for each in own):
        answers.notes.append("No answer holds a valid claim, so the exact metrics say nothing about its prose.")
    if answers.blank:
        others[BLANK] = _tallies(answers, answers.blank)
    best = max(
        (name for name in others if name.startswith(BLIND)),
        key=lambda name: np.mean([each["reward"][0] for each in others[name]]),
    )
    return {
        "exact": exact_summary(exam.cases, own),
        "yardsticks": {name: exact_summary(exam.cases, each, groupings=["by_level"]) for name, each in others.items()},
        "lead": {
            name: exact_summary(exam.cases, own, others[name], ["by_level"])
            for name in others
            if name == best or not name.startswith(BLIND)
        },
    }


def compare(evaluated: Sequence[Answers], results: Path) -> list[dict[str, Any]]:
    """Each later model minus each earlier one, on the questions that both answered."""
    comparisons = []
    for first, second in combinations([each for each in evaluated if not each.failures], 2):
        before, after = (_by_question(each) for each in (first, second))
        if shared := [key for key in after if key in before]:
            difference = estimate(
                [after[key] for key in shared], [key[0] for key in shared], [before[key] for key in shared]
            )
            comparisons.append({"model": second.model, "minus": first.model, **difference})
    report = {}
    for path in sorted(results.glob("*/eval_results.json")):
        with suppress(ValueError):
            report[path.parent.name] = json.loads(path.read_bytes())
    write_json(results / "comparison_report.json", report)
    write_json(results / "paired_differences.json", {"format_version": FORMAT_VERSION, "differences": comparisons})
    return comparisons


def _by_question(answers: Answers) -> dict[tuple[str, str, str], Tally]:
    exact = _tallies(answers, answers.rows) if answers.exam else [{}] * len(answers.rows)
    return {
        identity(row): parts | hes
        for row, parts, hes in zip(answers.rows, exact, hes_tallies(answers.rows), strict=True)
    }
