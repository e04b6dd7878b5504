"""The questions that a labelled series can answer, each with its ground truth and a worked answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from htsr_npu._base.question_kinds import LEVELS, Level
from htsr_npu.data.explain import explain, wordings
from htsr_npu.prompts.markup import OPEN
from htsr_npu.series.measurements import Measurement, size_of, words_for
from htsr_npu.series.series import LabelledSeries, Span
from htsr_npu.task.claim import format_claim
from htsr_npu.task.entries import LANGUAGES, Language

# A measurement supports a fault if they share this much of their steps.
LEAST_SUPPORT = 0.3
MOST_CITED = 4


@dataclass(frozen=True)
class Question:
    """One question about a series, with its ground truth and a worked answer for SFT."""

    level: Level
    text: str
    truth: dict[str, Any]
    worked_answer: str
    language: Language = "en"


@dataclass(frozen=True)
class QuestionOptions:
    """Which questions are asked about each series, and how they are answered.

    Each question is in one of `languages`. `chinese` names channels and causes in the prose of a Chinese answer.
    """

    levels: Sequence[Level] = LEVELS
    languages: Sequence[Language] = LANGUAGES
    brief: bool = False
    chinese: Mapping[str, str] = field(default_factory=dict)


def make_questions(
    labelled: LabelledSeries, question_options: QuestionOptions, rng: np.random.Generator
) -> list[Question]:
    """Make one question at each of the chosen levels, in a wording and a language drawn at random."""
    questions = []
    for level in question_options.levels:
        language = question_options.languages[int(rng.integers(len(question_options.languages)))]
        text = str(rng.choice(wordings(language)["questions"][level]))
        claim = _claim(labelled, level)
        prose = explain(labelled, level, language, question_options.chinese, question_options.brief)
        answer = f"{prose} {format_claim(claim)}"
        questions.append(Question(level, text, truth_of(labelled, level), answer, language))
    return questions


def citing(question: Question, labelled: LabelledSeries, measurements: Sequence[Measurement]) -> Question:
    """The question with a worked answer that cites the measurement which each fault rests on, where there is one.

    The claim's events then follow the citations' order, so that a model need not sort them. The score ignores order.
    """
    supporting = {span.start: _support(span, measurements) for span in labelled.spans if not labelled.is_rough}
    cited = [each for each in measurements if each in supporting.values()]
    if not cited:
        return question
    ranks = {start: cited.index(each) if each else len(cited) for start, each in supporting.items()}
    claim = _claim(replace(labelled, spans=sorted(labelled.spans, key=lambda span: ranks[span.start])), question.level)
    citations = "; ".join(_citation(each, question.level) for each in cited)
    sentence = wordings(question.language)["measured"].format(citations=citations)
    prose = question.worked_answer.partition(OPEN)[0]
    return replace(question, worked_answer=f"{prose}{sentence} {format_claim(claim)}")


def _support(span: Span, measurements: Sequence[Measurement]) -> Measurement | None:
    nearest = max(measurements, key=lambda each: each.overlap(span.start, span.end), default=None)
    return nearest if nearest and nearest.overlap(span.start, span.end) >= LEAST_SUPPORT else None


def _citation(measurement: Measurement, level: Level) -> str:
    """The strongest change dates a fault. It takes them all to name its cause, and their sizes to say how urgent."""
    changes = measurement.changes[: 1 if level == "L2" else MOST_CITED]
    said = [f"{words_for(each)} {size_of(each)}" if level == "L4" else words_for(each) for each in changes]
    return f"{measurement.start}-{measurement.end} {', '.join(said)}"


def truth_of(labelled: LabelledSeries, level: Level) -> dict[str, Any]:
    """The ground truth that the reward scores an answer at this level against."""
    return {"level": level, "length": len(labelled.series), **_claim(labelled, level)}


def supports(labelled: LabelledSeries, level: Level) -> bool:
    """Whether the labels give what this level adds to those below it."""
    if labelled.is_rough:
        return level <= "L2"
    if level == "L3":
        return all(span.cause for span in labelled.spans)
    return level != "L4" or labelled.urgency is not None


def _claim(labelled: LabelledSeries, level: Level) -> dict[str, Any]:
    """The fields that this level scores and the labels give."""
    return _known(
        verdict="fault" if labelled.spans else "normal",
        trends=labelled.trends if level == "L1" else None,
        events=None if level == "L1" or labelled.is_rough else [_event(span, level) for span in labelled.spans],
        urgency=labelled.urgency if level == "L4" else None,
    )


def _event(span: Span, level: Level) -> dict[str, Any]:
    diagnosis = {} if level == "L2" else _known(cause=span.cause, channels=span.channels)
    return {"start": span.start, "end": span.end, **diagnosis}


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
