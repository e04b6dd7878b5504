"""What a model's score stands beside: policies that never look, the commonest cause and a classical detector."""

from collections import defaultdict
from collections.abc import Sequence

from htsr_npu._base.question_kinds import LEVELS
from htsr_npu.data.audit.blind_policies import WHOLE_RANGE, Policy, fit_policies
from htsr_npu.data.audit.scores import folds
from htsr_npu.data.examples import Example
from htsr_npu.evaluation.exact import BLIND, Tally
from htsr_npu.evaluation.question_sets import Case
from htsr_npu.sensor.cases import example_of
from htsr_npu.sensor.metrics import tally
from htsr_npu.series.detector import detect
from htsr_npu.task.claim import format_claim

CLASSICAL, COMMONEST_CAUSE = "classical detector", "commonest cause"
FITTED_QUESTIONS = 5000


def baseline_tallies(cases: Sequence[Case], training: Sequence[Example]) -> dict[str, list[Tally]]:
    """Each baseline's tally for each case. The detector is among them if every series has its readings."""
    answers: dict[str, dict[int, str]] = defaultdict(dict)
    commonest: dict[int, Tally] = {}
    for level in LEVELS:
        asked = [example_of(case) for case in cases if example_of(case).truth.level == level]
        fitted = [each for each in training if each.truth.level == level][:FITTED_QUESTIONS]
        for seen, unseen in [(fitted, asked)] if fitted and asked else folds(asked):
            policies = fit_policies(seen)
            for name, policy in policies.items():
                answers[BLIND + name] |= {each.row: format_claim(policy(each)) for each in unseen}
            commonest |= {each.row: _commonest_cause(policies[WHOLE_RANGE], each) for each in unseen}
    if all(case.readings for case in cases):
        by_series = {case.row["id"]: case.readings for case in cases if case.readings}
        found = {
            name: [{"start": span.start, "end": span.end} for span in detect(read())]
            for name, read in by_series.items()
        }
        for case in cases:
            events = found[case.row["id"]]
            # It names no trend, cause or channel, and its urgency is the middle one.
            claim = {
                "verdict": "fault" if events else "normal",
                "events": events,
                "urgency": "schedule" if events else "none",
            }
            answers[CLASSICAL][case.example.row] = format_claim(claim)
    tallies = {
        name: [tally(given[case.example.row], example_of(case).truth) for case in cases]
        for name, given in answers.items()
    }
    if any("cause" in each for each in commonest.values()):
        tallies[COMMONEST_CAUSE] = [commonest[case.example.row] for case in cases]
    return tallies


def _commonest_cause(whole_range: Policy, asked: Example) -> Tally:
    """That policy's tally, but with every true event taken as found for `cause`, so that its times cost it nothing."""
    claim = whole_range(asked)
    parts = tally(format_claim(claim), asked.truth)
    if "cause" in parts:
        named = [event.cause for event in asked.truth.events or [] if event.cause is not None]
        parts["cause"] = (named.count(claim["events"][0]["cause"]), len(named))
    return parts
