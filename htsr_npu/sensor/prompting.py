"""Show a model what it was trained with, the plot, the measurements or both, whatever a dataset's rows show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.examples import Example
from htsr_npu.datasets.card import Card, PlotSettings
from htsr_npu.datasets.verl_rows import VerlRow
from htsr_npu.evaluation.controls import Evidence, in_words, shown_in
from htsr_npu.evaluation.question_sets import Case, QuestionSet
from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER
from htsr_npu.series.measurements import measurements_of
from htsr_npu.series.plot import draw_all
from htsr_npu.task.claim import Truth, parse_truth
from htsr_npu.task.prompt import Prompt

# An evaluation goes through its images several times. The plots of this many series are drawn only once.
KEPT_PLOTS = 2000


def as_trained(questions: QuestionSet, model: str, card: Card) -> QuestionSet:
    """The questions with the model's own prompt wherever theirs shows other things than its card says."""
    if not card.prompt_template:
        return questions
    prompt, dataset = Prompt(card.prompt_template), Card.read(questions.source.parent)
    plot = card.plot or PlotSettings()
    readings = {each.example.about.get("series_id"): each.readings for each in questions.cases if each.readings}
    draw = lru_cache(KEPT_PLOTS)(lambda series_id: draw_all(readings[series_id](), plot))
    # For each row whose own images are not shown, what gives those that are.
    other_pictures: dict[int, Callable[[], list[bytes]]] = {}
    cases, unmeasured, is_drawn = [], 0, False
    for case in questions.cases:
        example, truth = case.example, _truth_of(case)
        wanted, given = _trained_with(prompt, card, example.about.get("equipment")), shown_in(example.messages)
        # A benchmark may be published as images alone, and every model takes it so.
        if questions.is_benchmark and not case.readings and wanted > given:
            wanted, unmeasured = given, unmeasured + 1
        if truth is None or wanted == given:
            cases.append(case)
            continue
        _require_a_way(case, wanted, given, f"{model} was trained with the {in_words(wanted)}", questions)
        if "image" not in wanted:
            other_pictures[example.row], plots = list, 0
        elif "image" in given:
            plots = sum(str(each["content"]).count(IMAGE_PLACEHOLDER) for each in example.messages)
        else:
            other_pictures[example.row], is_drawn = partial(draw, example.about["series_id"]), True
            plots = len(other_pictures[example.row]())
        own = _messages(prompt, case, truth, _causes(example.about, dataset, card), plots, "measurements" in wanted)
        cases.append(replace(case, own_prompt=own))

    def pictures(chosen: Sequence[Case]) -> Iterator[list[bytes]]:
        stored = questions.pictures([case for case in chosen if case.example.row not in other_pictures])
        return (other_pictures.get(case.example.row, stored.__next__)() for case in chosen)

    lacking = f"It was trained with measurements, and gets none for the {unmeasured} questions that have no readings."
    notes = (lacking,) if unmeasured else ()
    return replace(questions, cases=cases, pictures=pictures, plot=plot if is_drawn else questions.plot, notes=notes)


def _trained_with(prompt: Prompt, card: Card, machine: object) -> set[Evidence]:
    """What the model was shown of this kind of machine or, if that is new to it, of any."""
    kinds = [card.equipment[str(machine)]] if machine in card.equipment else card.equipment.values()
    is_measured = prompt.shows_measurements and (not prompt.shows_plot or any(each.is_measured for each in kinds))
    shown: dict[Evidence, bool] = {"image": prompt.shows_plot, "measurements": is_measured}
    return {kind for kind, is_shown in shown.items() if is_shown}


def _truth_of(case: Case) -> Truth | None:
    """None for a question of another task. Under a user's own reward, the rows may be of any."""
    if isinstance(case.example, Example):
        return case.example.truth
    assert isinstance(case.example, VerlRow)
    try:
        return parse_truth(case.example.reference)
    except HtsrError:
        return None


def _require_a_way(
    case: Case, wanted: set[Evidence], given: set[Evidence], trained: str, questions: QuestionSet
) -> None:
    if wanted - given and not case.readings:
        lack = f"no {in_words(wanted - given)}, and no readings"
    elif not case.example.about.get("question"):
        lack = "another prompt, and no extra_info.question to put into the model's own"
    else:
        return
    raise HtsrError(
        f"{trained}, but {case.row['id']} of {questions.source} has {lack}. "
        "Make the dataset from the readings with `data import`, or use a model that was trained on such questions."
    )


def _causes(about: dict[str, Any], *cards: Card) -> list[str]:
    """The causes that the question offers: a benchmark's own, or else those of the first card with its machine."""
    known = (card.equipment[about["equipment"]].causes for card in cards if about.get("equipment") in card.equipment)
    return list(about["causes"]) if "causes" in about else next(known, cards[-1].causes)


def _messages(
    prompt: Prompt, case: Case, truth: Truth, causes: Sequence[str], plots: int, is_measured: bool
) -> list[dict[str, str]]:
    about, series = case.example.about, case.readings() if case.readings else None
    return prompt.messages(
        question=about["question"],
        level=truth.level,
        length=truth.length,
        channels=series.channels if series is not None else [],
        causes=causes,
        language=about.get("language") or "en",
        plots=plots,
        measurements=measurements_of(series) if is_measured and series is not None else None,
    )
