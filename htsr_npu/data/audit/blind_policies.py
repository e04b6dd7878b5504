"""Policies that see no plot and no measurements. Each is fitted on some questions, and then answers others."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from htsr_npu.data.examples import Example
from htsr_npu.task.claim import Event

Claim = dict[str, Any]
Policy = Callable[[Example], Claim]
NORMAL: Claim = {"verdict": "normal", "urgency": "none"}
WHOLE_RANGE = "whole range"
MANY_INTERVALS = 5
GRID = np.array(list(combinations(np.linspace(0, 1, 41), 2)))
FITTED_EVENTS = 2000


def fit_policies(seen: Sequence[Example]) -> dict[str, Policy]:
    """Fit each blind policy on `seen`, which are questions of one level, and return them by name."""
    faulty = [each for each in seen if each.truth.verdict == "fault"]
    usual, interval = _usual_diagnoses(faulty), best_interval(faulty)

    def claiming(intervals: Callable[[int], list[tuple[float, float]]]) -> Policy:
        return lambda asked: _claim(usual(asked), intervals(asked.truth.length))

    return {
        "always normal": lambda _: NORMAL,
        WHOLE_RANGE: claiming(lambda length: [(0, length)]),
        "best fixed guess": claiming(lambda length: [interval(length)]),
        "many intervals": claiming(lambda length: list(pairwise(np.linspace(0, length, MANY_INTERVALS + 1).tolist()))),
        "from the question": _from_the_text(seen, interval),
    }


def best_interval(faulty: Sequence[Example]) -> Callable[[int], tuple[float, float]]:
    """Find the fixed interval with the highest mean IoU, in steps or as shares of the length.

    The result gives that interval for a series of any length.
    """
    events = [
        (event.start, event.end, each.truth.length, 1 / len(each.truth.events or []))
        for each in faulty
        for event in each.truth.events or []
    ]
    if not events:
        return lambda length: (0, length)
    known = np.array(events[:: math.ceil(len(events) / FITTED_EVENTS)])
    steps, lengths, weights = known[:, :2], known[:, 2:3], known[:, 3]
    shares = steps / lengths

    def best(intervals: np.ndarray, true: np.ndarray) -> tuple[float, np.ndarray]:
        starts, ends = intervals[:, :1], intervals[:, 1:]
        overlap = np.maximum(0, np.minimum(ends, true[:, 1]) - np.maximum(starts, true[:, 0]))
        merits = overlap / (np.maximum(ends, true[:, 1]) - np.minimum(starts, true[:, 0])) @ weights
        return merits.max(), intervals[merits.argmax()]

    (by_share, share), (by_step, step) = best(np.vstack([GRID, shares[:200]]), shares), best(steps[:200], steps)
    return lambda length: tuple((share * length if by_share >= by_step else step).tolist())


def _claim(diagnosis: Claim, intervals: list[tuple[float, float]]) -> Claim:
    events = [
        {"start": start, "end": end, "cause": diagnosis["cause"], "channels": diagnosis["channels"]}
        for start, end in intervals
    ]
    return {"verdict": "fault", "trends": diagnosis["trends"], "events": events, "urgency": diagnosis["urgency"]}


def commonest(values: Sequence[Any]) -> Any:
    """The value that occurs most often, which may be a list. None if there is none."""
    counts = Counter(map(repr, values))
    return max(values, key=lambda value: counts[repr(value)], default=None)


def _diagnosis(faulty: Sequence[Example]) -> Claim:
    events: list[Event] = [event for each in faulty for event in each.truth.events or []]
    cause = commonest([event.cause for event in events])
    return {
        "cause": cause,
        "channels": commonest([event.channels for event in events if event.cause == cause]),
        "trends": commonest([each.truth.trends for each in faulty]),
        "urgency": commonest([each.truth.urgency for each in faulty]),
    }


def _grouped(examples: Sequence[Example], key: Callable[[Example], Hashable]) -> dict[Hashable, list[Example]]:
    groups = defaultdict(list)
    for each in examples:
        groups[key(each)].append(each)
    return groups


def _usual_diagnoses(faulty: Sequence[Example]) -> Policy:
    """A policy that gives the commonest diagnosis for each kind of machine, since the prompt tells which it is."""
    by_kind = {
        kind: _diagnosis(group) for kind, group in _grouped(faulty, lambda each: each.about.get("equipment")).items()
    }
    overall = _diagnosis(faulty)
    return lambda asked: by_kind.get(asked.about.get("equipment"), overall)


def _words(example: Example) -> set[str]:
    """The words of a prompt. Chinese has no spaces, so it counts in pairs of characters."""
    text = example.blind_text.casefold()
    return {*re.findall(r"[a-z_]+|\d+", text), *re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)}


def _from_the_text(seen: Sequence[Example], interval: Callable[[int], tuple[float, float]]) -> Policy:
    """A policy that goes by the prompt's most telling word, and takes any two rising numbers for the interval."""

    def outcome(example: Example) -> Hashable:
        return example.truth.verdict, next((event.cause for event in example.truth.events or []), None)

    groups = _grouped(seen, outcome)
    diagnoses = {key: _diagnosis(group) for key, group in groups.items() if group[0].truth.verdict == "fault"}
    counts: dict[str, Counter[Hashable]] = defaultdict(Counter)
    for each in seen:
        for word in _words(each):
            counts[word][outcome(each)] += 1
    # The lower end of a word's share, so that one seen twice is not trusted.
    clues = {
        word: (count / total - math.sqrt(1 / total), key)
        for word, outcomes in counts.items()
        for (key, count), total in [(outcomes.most_common(1)[0], outcomes.total())]
    }
    fallback = _diagnosis([each for each in seen if each.truth.verdict == "fault"])

    def answer(asked: Example) -> Claim:
        length = asked.truth.length
        _, key = max(
            (clues[word] for word in sorted(_words(asked)) if word in clues),
            key=lambda clue: clue[0],
            default=(0, None),
        )
        numbers = re.findall(
            r"(?<![\w.])\d{1,12}(?![\d.]\d|\d)",
            re.sub("[\u4e00-\u9fff]", " ", asked.about.get("question") or asked.blind_text),
        )
        stated = next(((start, end) for start, end in pairwise(map(int, numbers)) if start < end <= length), None)
        if stated is None and key not in diagnoses:
            return NORMAL
        return _claim(diagnoses.get(key, fallback), [stated or interval(length)])

    return answer
