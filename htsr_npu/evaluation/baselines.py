"""What a model's score stands beside: policies that never look, and a classical detector."""

from collections import defaultdict

from htsr_npu.data.audit.blind_policies import fit_policies
from htsr_npu.data.audit.scores import folds
from htsr_npu.evaluation.exact import Tally, tally
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.series.detector import detect
from htsr_npu.task.claim import LEVELS, format_claim

CLASSICAL = "classical detector"
BLIND = "blind: "
FITTED_QUESTIONS = 5000


def baseline_tallies(question_set: QuestionSet) -> dict[str, list[Tally]]:
    """Each baseline's tally for each case. The detector is among them if every series has its readings."""
    answers: dict[str, dict[int, str]] = defaultdict(dict)
    for level in LEVELS:
        asked = [case.labelled for case in question_set.cases if case.labelled.truth.level == level]
        training = [each for each in question_set.training if each.truth.level == level][:FITTED_QUESTIONS]
        for seen, unseen in [(training, asked)] if training and asked else folds(asked):
            for name, policy in fit_policies(seen).items():
                answers[BLIND + name] |= {each.row: format_claim(policy(each)) for each in unseen}
    if all(case.readings for case in question_set.cases):
        by_series = {case.labelled.series_id: case.readings for case in question_set.cases if case.readings}
        found = {
            name: [{"start": span.start, "end": span.end} for span in detect(read())]
            for name, read in by_series.items()
        }
        for case in question_set.cases:
            events = found[case.labelled.series_id]
            # It names no trend, cause or channel, and its urgency is the middle one.
            claim = {
                "verdict": "fault" if events else "normal",
                "events": events,
                "urgency": "schedule" if events else "none",
            }
            answers[CLASSICAL][case.labelled.row] = format_claim(claim)
    return {
        name: [tally(given[case.labelled.row], case.labelled.truth) for case in question_set.cases]
        for name, given in answers.items()
    }
