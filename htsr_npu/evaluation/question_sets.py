"""The questions of an evaluation, and how their answers are scored."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.datasets.card import Card, PlotSettings
from htsr_npu.datasets.verl_rows import VerlRow, read_verl_rows
from htsr_npu.evaluation.controls import Evidence, shown_in
from htsr_npu.evaluation.exact import Tally
from htsr_npu.evaluation.predictions import Row
from htsr_npu.evaluation.rewarding import RewardChoice
from htsr_npu.inference.cache import key_of
from htsr_npu.rewards.task import Readings, installed_task

# With fewer independent groups of questions, the intervals are rough.
FEW_GROUPS = 10


class Question(Protocol):
    """A prompt, with its `row` number in its file and its `extra_info`. A `VerlRow` is one."""

    @property
    def row(self) -> int: ...
    @property
    def messages(self) -> list[dict[str, Any]]: ...
    @property
    def about(self) -> dict[str, Any]: ...
    @property
    def pictures(self) -> list[Any]: ...


@dataclass(frozen=True)
class Case:
    """One question of an evaluation. `row` has the fields of `predictions.jsonl` that say what was asked.

    Only a task with its own metrics fills in the `group` of questions that are not independent of this one, the
    `steps` in its series, and its place in each of the `categories` by which the results are broken down. A model that
    was trained to see other things than the question shows has its `own_prompt`.
    """

    example: Question
    row: dict[str, str]
    readings: Readings | None
    group: str = ""
    steps: int | None = None
    categories: Mapping[str, str] = field(default_factory=dict)
    own_prompt: list[dict[str, Any]] | None = None

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The prompt that the model gets."""
        return self.own_prompt or self.example.messages

    @property
    def has_its_pictures(self) -> bool:
        return all(each.is_file() for each in self.example.pictures if isinstance(each, Path))


@dataclass(frozen=True)
class QuestionSet:
    """The questions that an evaluation asks, and the `reward` that scores their answers.

    `pictures` gives those of each case, in order. `trained_left_out` and `trained_included` count the questions that
    a model was trained on, and `notes` say what else bears on this model's score. A task with its own metrics and
    baselines has a subclass of this, with no `reward`.
    """

    cases: list[Case]
    pictures: Callable[[Sequence[Case]], Iterator[list[bytes]]]
    source: Path
    plot: PlotSettings | None = None
    reward: RewardChoice | None = None
    is_benchmark: bool = False
    trained_left_out: int = 0
    trained_included: int = 0
    notes: tuple[str, ...] = ()
    _digests: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def verl_rows(self) -> list[VerlRow]:
        """The questions that the `reward` scores."""
        return [case.example for case in self.cases if isinstance(case.example, VerlRow)]

    @cached_property
    def shown(self) -> set[Evidence]:
        """What the model is shown beside the questions."""
        return {kind for case in self.cases for kind in shown_in(case.messages)}

    @cached_property
    def groups(self) -> list[str]:
        """For each case, what it shares with the questions that are not independent of it."""
        return [
            f"group {group}" if (group := _group(row.about)) is not None else content.get("pictures", row.name)
            for row, content in zip(self.verl_rows, self.contents, strict=True)
        ]

    def readings_digest(self, case: Case) -> str | None:
        """A digest of the case's readings, or None if it has none."""
        name = case.row["id"]
        if case.readings and name not in self._digests:
            self._digests[name] = case.readings.digest()
        return self._digests.get(name)

    @cached_property
    def contents(self) -> list[dict[str, str]]:
        """For each case, digests of the images and readings that are there. A question's id may outlive them."""
        there = all(case.has_its_pictures for case in self.cases)
        shown = self.pictures(self.cases) if there else [[]] * len(self.cases)
        digests = [
            {"pictures": pictures and key_of([hashlib.sha256(each).hexdigest() for each in pictures])}
            | {"readings": self.readings_digest(case)}
            | {"prompt": self.reward and key_of(case.messages)}
            for case, pictures in zip(self.cases, shown, strict=True)
        ]
        return [{kind: digest for kind, digest in each.items() if isinstance(digest, str)} for each in digests]

    def at_levels(self, levels: Sequence[str]) -> "QuestionSet":
        """Only the questions at these levels."""
        raise UsageError("--level is only for the sensor task's own reward. Leave it out.")

    def sample(self, limit: int | None, seed: int) -> "QuestionSet":
        """At most `limit` of the questions. They are drawn at random, since a file's first rows may all be alike."""
        if not self.cases:
            raise HtsrError(f"{self.source} has no questions.")
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.cases))[:limit])
        return replace(self, cases=[self.cases[index] for index in chosen])

    def tallies(self, answers: Sequence[Row], thinking_depth: int | None) -> list[Tally]:
        """Score the answer to each case."""
        assert self.reward
        return self.reward.tallies(self.verl_rows, answers, thinking_depth)

    def baseline_tallies(self) -> dict[str, list[Tally]]:
        """Each baseline's score for each case."""
        return {}

    def detector_predictions(self, model: str, detector: Any, notes: list[str]) -> list[str]:
        """A detector's answer to each case. Whatever a reader must know about them is added to `notes`."""
        raise HtsrError(f"{model} is a detector, which only the sensor task's own reward scores.")

    def error_analysis(self, answers: Sequence[Row], tallies: Sequence[Tally]) -> dict[str, Any]:
        """What the page shows of a model's mistakes. If it is empty, the page lists the lowest rewards."""
        return {}

    def caveats(self) -> list[str]:
        """What a reader must know about these questions before believing a score on them."""
        return [*self._about_training(), *self._about_the_questions()]

    def _about_training(self) -> Iterator[str]:
        if count := self.trained_left_out:
            yield (
                f"{count} questions are left out for every model, since a model was trained on them or their readings."
            )
        if count := self.trained_included:
            yield (
                f"A model was trained on {count} of this split's questions or their readings, so the scores flatter it."
            )

    def _about_the_questions(self) -> Iterator[str]:
        count = len(set(self.groups))
        if count < FEW_GROUPS:
            alike = ", as those with the same images or extra_info.group count as one"
            reason = "" if count == len(self.cases) else alike
            effect = "there is no interval" if count == 1 else "even the intervals are rough"
            yield f"The number of independent questions is only {count}{reason}, so {effect}."


def _group(about: dict[str, Any]) -> object:
    """The group that a row's `extra_info` names. `source` counts only for a series, as elsewhere it is a whole file."""
    named = [about.get("group"), *([about.get("source"), about["series_id"]] if about.get("series_id") else [])]
    return next((each for each in named if each not in (None, "")), None)


def rewarded_questions(file: Path, reward: RewardChoice) -> QuestionSet:
    """The questions of any task's split, which `reward` scores."""

    def case(row: VerlRow) -> Case:
        asked = {"id": row.name, "level": "", "domain": row.data_source, "difficulty": "unknown"}
        readings = installed_task().readings(file.parent, row.about.get("series_id"))
        return Case(row, asked | {"question": row.text, "answer_gt": row.reference}, readings)

    def pictures(cases: Sequence[Case]) -> Iterator[list[bytes]]:
        wanted = {case.example.row for case in cases}
        return (each.picture_files() for each in read_verl_rows(file) if each.row in wanted)

    # The images are read again when they are needed, since all of them may not fit in memory.
    rows = [replace(each, pictures=[]) for each in read_verl_rows(file)]
    reward.check(rows)
    return QuestionSet(list(map(case, rows)), pictures, file, Card.read(file.parent).plot, reward)
