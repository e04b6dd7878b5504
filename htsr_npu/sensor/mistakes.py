"""A model's mistakes on the sensor task, for an evaluation's page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from htsr_npu.evaluation.controls import shown_in
from htsr_npu.evaluation.exact import Tally
from htsr_npu.evaluation.page import MISTAKES
from htsr_npu.evaluation.predictions import Row
from htsr_npu.evaluation.question_sets import Case, QuestionSet
from htsr_npu.sensor.cases import example_of
from htsr_npu.series.plot import marks
from htsr_npu.task.claim import Claim, claim_problem, parse_claim
from htsr_npu.task.matching import match_events

# An answer with a higher reward is no mistake worth an image.
POOR_REWARD = 0.7


def error_analysis(question_set: QuestionSet, answers: Sequence[Row], tallies: Sequence[Tally]) -> dict[str, Any]:
    """The causes that a model confuses, and its worst mistakes with their plots."""
    pairs = [(case, row["prediction"]) for case, row in zip(question_set.cases, answers, strict=True)]
    rewards = [each["reward"][0] for each in tallies]
    # One for each recording first, since its windows are much alike.
    seen, ranks = Counter[str](), {}
    for index in sorted(
        (index for index, reward in enumerate(rewards) if reward < POOR_REWARD), key=rewards.__getitem__
    ):
        group = pairs[index][0].group
        seen[group] += 1
        ranks[index] = (seen[group], rewards[index])
    worst = sorted(
        index for index in sorted(ranks, key=ranks.__getitem__)[:MISTAKES] if pairs[index][0].has_its_pictures
    )
    pictures = question_set.pictures([pairs[index][0] for index in worst])
    mistakes = [
        _mistake(*pairs[index], question_set) | {"plots": shown, "reward": rewards[index]}
        for index, shown in zip(worst, pictures, strict=False)
    ]
    return {"confusion": _confusion(pairs), "mistakes": sorted(mistakes, key=lambda each: each["reward"])}


def _confusion(pairs: Sequence[tuple[Case, str]]) -> dict[str, Counter[str]]:
    """For each true cause, how often each cause was claimed, over the questions that ask for one."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case, answer in pairs:
        truth, claim = example_of(case).truth, parse_claim(answer)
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
    truth, claim = example_of(case).truth, parse_claim(answer)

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
        "name": example_of(case).about.get("source") or example_of(case).series_id,
        "level": truth.level,
        "true": times or truth.verdict,
        "measured_prompt": case.messages[-1]["content"] if "measurements" in shown_in(case.messages) else None,
        "answer": answer,
        "marks": spans(claim),
        "truth": spans(truth),
    }
