"""The controls of an evaluation: a model is asked again without what it is shown of each question."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER, has_measurements

Evidence = Literal["image", "measurements"]


@dataclass(frozen=True)
class Control:
    """What a control `blanks`, its `name` among the stored baselines, and the `file` of its answers."""

    name: str
    file: str
    blanks: frozenset[Evidence]

    def title(self, shown: Collection[Evidence]) -> str:
        """Its name in a table, for a model that is `shown` this."""
        return f"blank {in_words(shown)}" if self == BLANK_ALL and shown else self.name


# Stored results have this name for it, whatever it blanked.
BLANK_ALL = Control("blank image", "predictions_blank.jsonl", frozenset({"image", "measurements"}))
# By the value of --blank-only.
BLANK_ONLY = {
    "plot": Control("blank plot only", "predictions_blank_plot.jsonl", frozenset({"image"})),
    "measurements": Control(
        "blank measurements only", "predictions_blank_measurements.jsonl", frozenset({"measurements"})
    ),
}
CONTROLS = {each.name: each for each in (BLANK_ALL, *BLANK_ONLY.values())}


def shown_in(messages: Sequence[Mapping[str, Any]]) -> set[Evidence]:
    """What a prompt shows beside its question."""
    text = "\n".join(str(message.get("content", "")) for message in messages)
    present: dict[Evidence, bool] = {"image": IMAGE_PLACEHOLDER in text, "measurements": has_measurements(text)}
    return {kind for kind, is_there in present.items() if is_there}


def in_words(shown: Collection[Evidence]) -> str:
    return " and ".join(sorted(shown)) or "nothing"
