"""An evaluation as a page: the tables and each model's worst answers, and the sensor task's chart and causes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from htsr_npu._base.pages import for_page, write_page
from htsr_npu._base.pages.scatter import scatter
from htsr_npu.evaluation.answers import ModelAnswers
from htsr_npu.evaluation.bootstrap import PART
from htsr_npu.evaluation.question_sets import Case, QuestionSet
from htsr_npu.evaluation.tables import exact_rows, limits_of, tables_of
from htsr_npu.evaluation.types import Evaluation
from htsr_npu.rewards.events import match_events
from htsr_npu.series.plot import marks
from htsr_npu.task.claim import Claim, claim_problem, parse_claim

PAGE, PARTIAL_PAGE = "report.html", "report.partial.html"
MISTAKES = 6
# An answer with a higher reward is no mistake worth a picture.
POOR_REWARD = 0.7


def write_evaluation_page(evaluation: Evaluation, evaluated: Sequence[ModelAnswers]) -> list[Path]:
    """Write the page if any model has scores, and return it. A smaller or failed evaluation gets one of its own."""
    if not (tables := list(tables_of(evaluation))):
        return []
    is_partial = any(each.set_aside or each.failures for each in evaluated)
    scored = [(each, each.question_set) for each in evaluated if each.question_set and not each.failures]
    points = {
        name: (each.overall.false_alarms.value, each.overall.faults_found.value)
        for name, each in exact_rows(evaluation).items()
        if each.overall.false_alarms and each.overall.faults_found
    }
    write_page(
        "evaluation",
        out := evaluation.results_dir / (PARTIAL_PAGE if is_partial else PAGE),
        title="Evaluation",
        about=f"The questions of {scored[0][1].source}" if scored else "Stored answers",
        caveats=list(dict.fromkeys(caveat for each in evaluation.models.values() for caveat in each.caveats)),
        tables=tables,
        notes=list(limits_of(evaluation)),
        chart=scatter(points, "false alarms, of the normal series", in_percent=True) if points else None,
        models=[_about(answers, questions) for answers, questions in scored if not questions.reward],
        worst={answers.model: _worst(answers, questions) for answers, questions in scored if questions.reward},
    )
    return [out]


def _worst(answers: ModelAnswers, question_set: QuestionSet) -> list[dict[str, Any]]:
    """Any task's answers with the lowest rewards. A reward has no set top, so only the model's best are left out."""
    rewards = [each["reward"][0] for each in answers.tallies]
    best = max(rewards)
    poor = [index for index, reward in enumerate(rewards) if reward < best] or range(len(rewards))
    chosen = sorted(sorted(poor, key=rewards.__getitem__)[:MISTAKES])
    rows, pictures = question_set.verl_rows, question_set.pictures([question_set.cases[index] for index in chosen])
    shown = [
        {
            "row": rows[index],
            "pictures": list(map(for_page, files)),
            "answer": answers.rows[index]["response"],
            "reward": rewards[index],
            "parts": {
                name.removeprefix(PART): value
                for name, (value, _) in answers.tallies[index].items()
                if name != "reward"
            },
        }
        for index, files in zip(chosen, pictures, strict=False)
    ]
    return sorted(shown, key=lambda each: each["reward"])


def _about(answers: ModelAnswers, question_set: QuestionSet) -> dict[str, Any]:
    pairs = [(case, row["prediction"]) for case, row in zip(question_set.cases, answers.rows, strict=True)]
    rewards = [each["reward"][0] for each in answers.tallies]
    # One for each recording first, since its windows are much alike.
    seen, ranks = Counter[str](), {}
    for index in sorted(
        (index for index, reward in enumerate(rewards) if reward < POOR_REWARD), key=rewards.__getitem__
    ):
        seen[group := pairs[index][0].labelled.group] += 1
        ranks[index] = (seen[group], rewards[index])
    worst = sorted(
        index for index in sorted(ranks, key=ranks.__getitem__)[:MISTAKES] if pairs[index][0].has_its_pictures
    )
    pictures = question_set.pictures([pairs[index][0] for index in worst])
    mistakes = [
        _mistake(*pairs[index], question_set) | {"plots": shown, "reward": rewards[index]}
        for index, shown in zip(worst, pictures, strict=False)
    ]
    return {
        "name": answers.model,
        "confusion": _confusion(pairs),
        "mistakes": sorted(mistakes, key=lambda each: each["reward"]),
    }


def _confusion(pairs: Sequence[tuple[Case, str]]) -> dict[str, Counter[str]]:
    """Over the questions that ask for a cause."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case, answer in pairs:
        truth, claim = case.labelled.truth, parse_claim(answer)
        if truth.level < "L3" or truth.events is None:
            continue
        claimed = (claim.events if claim else None) or []
        matched = {
            id(each.true): each.claimed for each in match_events(claimed, truth.events, truth.length) if each.iou
        }
        for event in truth.events:
            found = matched.get(id(event))
            counts[event.cause or "not named"][(found.cause or "not named") if found else "missed"] += 1
        for event in claimed if not truth.events else []:
            counts["normal"][event.cause or "not named"] += 1
    return dict(sorted(counts.items()))


def _mistake(case: Case, answer: str, question_set: QuestionSet) -> dict[str, Any]:
    truth, claim = case.labelled.truth, parse_claim(answer)

    def spans(side: Claim | None) -> list[tuple[float, float]]:
        # Where the steps lie is known only in the plots that we drew.
        if side is None or not (question_set.plot and case.readings):
            return []
        return marks([(each.start, each.end) for each in side.events or []], truth.length, question_set.plot.width)

    if claim is None:
        title = f"No valid claim: {claim_problem(answer)}"
    elif claim.verdict != truth.verdict:
        title = "A missed fault" if truth.verdict == "fault" else "A false alarm"
    else:
        title = "The right verdict, and little else"
    times = ", ".join(
        f"steps {each.start:.0f} to {each.end:.0f} {each.cause or ''}".strip() for each in truth.events or []
    )
    return {
        "title": title,
        "name": case.labelled.about.get("source") or case.labelled.series_id,
        "level": truth.level,
        "true": times or truth.verdict,
        "answer": answer,
        "marks": spans(claim),
        "truth": spans(truth),
    }
