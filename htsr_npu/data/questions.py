"""The questions that a labelled series can answer, each with its ground truth and a worked answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from htsr_npu.series.series import LabelledSeries, Span
from htsr_npu.task.claim import Level, Urgency, format_claim

# Normal and faulty series get the same wordings, so a question never gives its answer away.
WORDINGS: dict[Level, tuple[str, ...]] = {
    "L1": ("What do the channels show?", "Describe how the signals behave.", "Is the machine running normally?"),
    "L2": ("If there is a fault, when?", "Which steps, if any, are abnormal?", "Locate any fault in time."),
    "L3": ("If there is a fault, when and why?", "Diagnose any abnormal stretch.", "What went wrong, if anything?"),
    "L4": ("What should the operator do?", "Is any action needed, and how soon?", "Give maintenance advice."),
}
ADVICE: dict[Urgency, str] = {
    "none": "No action is needed",
    "monitor": "Keep watching, and if it grows",
    "schedule": "Schedule work to",
    "stop": "Stop the machine and",
}


@dataclass(frozen=True)
class Question:
    level: Level
    text: str
    truth: dict[str, Any]
    worked_answer: str


def ask(labelled: LabelledSeries, levels: tuple[Level, ...], rng: np.random.Generator) -> list[Question]:
    questions = []
    for level in levels:
        claim = _claim(labelled, level)
        truth = {"level": level, "length": len(labelled.series), **claim}
        answer = f"{_explanation(labelled, level)} {format_claim(claim)}"
        questions.append(Question(level, str(rng.choice(WORDINGS[level])), truth, answer))
    return questions


def _claim(labelled: LabelledSeries, level: Level) -> dict[str, Any]:
    """The fields that this level scores and the labels give."""
    return _known(
        verdict="fault" if labelled.spans else "normal",
        trends=labelled.trends if level == "L1" else None,
        events=None if level == "L1" else [_event(span, level) for span in labelled.spans],
        urgency=labelled.urgency if level == "L4" else None,
    )


def _event(span: Span, level: Level) -> dict[str, Any]:
    diagnosis = {} if level == "L2" else _known(cause=span.cause, channels=span.channels)
    return {"start": span.start, "end": span.end, **diagnosis}


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _explanation(labelled: LabelledSeries, level: Level) -> str:
    if not labelled.spans:
        sentences = ["The readings show normal running"]
    elif level == "L1":
        sentences = [_movements(labelled) or "Part of the series is abnormal"]
    else:
        stretches = " and ".join(f"{span.start} to {span.end}" for span in labelled.spans)
        sentences = [f"Steps {stretches} are abnormal"]
        causes = " and ".join(dict.fromkeys(span.cause.replace("_", " ") for span in labelled.spans if span.cause))
        if level != "L2" and causes:
            sentences.append(f"{_movements(labelled) or 'The readings change'}, which points to {causes}")
    if level == "L4" and labelled.urgency:
        sentences.append(f"{ADVICE[labelled.urgency]} {labelled.action or ''}".strip())
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def _movements(labelled: LabelledSeries) -> str:
    return ", ".join(f"{name.replace('_', ' ')} is {trend}" for name, trend in (labelled.trends or {}).items())
