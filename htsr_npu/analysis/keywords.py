"""The options of `analyze` and `backtest`."""

from typing import Annotated, Literal, TypedDict

from htsr_npu._base.keywords import Pairs, PathLike, Texts
from htsr_npu._base.options import Option
from htsr_npu._base.question_kinds import Language
from htsr_npu.inference.keywords import IncludeTrained, ModelKeywords
from htsr_npu.labels.keywords import LabelKeywords, PresetName
from htsr_npu.series.keywords import SHORTEST_WINDOW, PrepareKeywords

MIN_COVERAGE = 0.9


class WindowKeywords(PrepareKeywords, total=False):
    """How an export is mapped onto the model's channels, cut into windows and asked about."""

    screen: Annotated[
        PathLike | None,
        Option("A detector's folder. It finds the events, and the model is asked once about each.", exists="folder"),
    ]
    machine: Annotated[str | None, Option("Which of the model's machines. By default, the one with these channels.")]
    rename: Annotated[Pairs, Option("COLUMN=CHANNEL, the model's name for it. Repeatable.")]
    without: Annotated[Texts, Option("A channel of the model's that the verdict need not cover. Repeatable.")]
    window: Annotated[
        int | None, Option("Steps in a window. By default, the most that the model trained on.", min=SHORTEST_WINDOW)
    ]
    language: Annotated[Language | None, Option("The language of the question.")]
    max_tokens: Annotated[int, Option("The most tokens in an answer.", default=1024, min=1)]
    samples: Annotated[
        int | None,
        Option("Answers to sample for a probability, if the endpoint has no log-probabilities.", min=2, max=100),
    ]


class AnalyzeKeywords(WindowKeywords, ModelKeywords, total=False):
    """The options of `analyze`."""

    preset: PresetName
    min_coverage: Annotated[
        float,
        Option("The share of each channel that a window needs to count as normal.", default=MIN_COVERAGE, min=0, max=1),
    ]


class CountingKeywords(TypedDict, total=False):
    """What a backtest counts, and what it keeps."""

    data_dir: Annotated[
        PathLike | None, Option("A dataset made from these recordings. Only its --split is taken.", exists="folder")
    ]
    split: Annotated[Literal["train", "val", "test"] | None, Option("The split of --data-dir. By default, test.")]
    false_alarms_per_day: Annotated[
        float | None, Option("Choose the threshold and agreement that keep to this rate.", min=0)
    ]
    save: Annotated[bool, Option("Keep that rule with the model, for `analyze`.")]
    cache: Annotated[PathLike | None, Option("A file that keeps the answers, for a second run.")]
    include_trained: IncludeTrained


class BacktestKeywords(CountingKeywords, LabelKeywords, WindowKeywords, ModelKeywords):
    """The options of `backtest`."""
