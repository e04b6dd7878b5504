"""The options of the `data` commands."""

from typing import Annotated, TypedDict

from htsr_npu._base.keywords import PathLike, Repeatable, Texts
from htsr_npu._base.options import Option
from htsr_npu._base.question_kinds import Language, Level
from htsr_npu.labels.keywords import LabelKeywords
from htsr_npu.series.keywords import SHORTEST_WINDOW, PrepareKeywords, ReadKeywords
from htsr_npu.task.severity import Severity

SMALLEST_PLOT = 128
LARGEST_PLOT = 4096
MOST_WINDOWS = 100_000

Seed = Annotated[int, Option("The same seed gives the same data.", default=0, min=0)]


class InspectKeywords(ReadKeywords, LabelKeywords):
    """The options of `data inspect`."""


class DatasetKeywords(TypedDict, total=False):
    """Which questions a dataset asks, and how its plots are drawn."""

    seed: Seed
    level: Annotated[Repeatable[Level], Option("Ask only this level. Repeatable.")]
    language: Annotated[Repeatable[Language], Option("The language of the questions. By default, both.")]
    brief: Annotated[bool, Option("Worked answers of one sentence and the claim, for a small model.")]
    prompt_template: Annotated[PathLike | None, Option("A Jinja file in place of the default prompt.", exists="file")]
    plot_size: Annotated[
        int | None,
        Option("A plot's side in pixels. By default, what MAX_PIXELS holds.", min=SMALLEST_PLOT, max=LARGEST_PLOT),
    ]
    patch_size: Annotated[
        int, Option("The side is a multiple of it. Qwen2.5-VL: 28.", default=32, min=1, max=SMALLEST_PLOT)
    ]
    workers: Annotated[int, Option("Processes that draw. 0 is as many as help.", default=0, min=0, max=256)]


class ScenarioKeywords(TypedDict, total=False):
    """What simulated series are drawn from."""

    series: Annotated[int, Option("How many series. Each gets a question at each level.", default=300, min=0)]
    machine: Annotated[
        Repeatable[PathLike],
        Option("coal_mill, pump, transformer, wind_turbine, or your own YAML file.", flag_type=str),
    ]
    channel: Annotated[Texts, Option("Show only this channel.")]
    fault: Annotated[Texts, Option("Simulate only this fault.")]
    severity: Annotated[Repeatable[Severity], Option("Simulate only faults of this severity.")]
    length: Annotated[Repeatable[int], Option("Steps in a series. By default, 500 to 10,000.", min=200, max=100_000)]
    max_events: Annotated[int, Option("The most faults in a series.", default=3, min=1, max=3)]
    shutdowns: Annotated[float, Option("The share of series with a planned stop.", default=0.15, min=0, max=1)]
    load_changes: Annotated[float, Option("The share with a change of load.", default=0.3, min=0, max=1)]


class SimulateKeywords(ScenarioKeywords, DatasetKeywords):
    """The options of `data simulate`."""


class ImportKeywords(LabelKeywords, PrepareKeywords, DatasetKeywords, total=False):
    """The options of `data import`."""

    # Labels that are not exact.
    faulty: Annotated[Texts, Option("A pattern for files that hold a fault somewhere.")]
    rough: Annotated[Texts, Option("A pattern for logs or files whose fault times are rough, or '*'.")]
    # The windows.
    window: Annotated[
        Repeatable[int], Option("Steps in a window. Repeatable. By default, four faults' length.", min=SHORTEST_WINDOW)
    ]
    windows_per_fault: Annotated[
        int | None, Option("By default, 12. Normal windows come on top.", min=1, max=MOST_WINDOWS)
    ]
    windows_per_file: Annotated[
        int | None, Option("The same number from each file, whatever it holds.", min=1, max=MOST_WINDOWS)
    ]
    whole: Annotated[bool, Option("Take each file as one series, uncropped.")]
    inject: Annotated[bool | None, Option("Put made-up faults into normal windows. By default, only a preset does.")]
    injected: Annotated[
        int | None,
        Option("How many --inject makes for training. By default, the preset's, or 600.", min=10, max=MOST_WINDOWS),
    ]
    # The splits.
    group: Annotated[str | None, Option("Split by machine: `folder`, or a regular expression that finds it in a path.")]
    val: Annotated[Texts, Option("A pattern for the validation files. Repeatable.")]
    test: Annotated[Texts, Option("A pattern for the test files. Repeatable.")]
    # Files of questions.
    image_dir: Annotated[PathLike | None, Option("Where the questions' image paths start.")]
    reward: Annotated[
        str | None, Option("For free-text answers: gsm8k, math, exact_match... By default, what suits them.")
    ]


class PreviewKeywords(TypedDict, total=False):
    """The options of `data preview`."""

    out: Annotated[PathLike | None, Option("The page to write. By default, preview.html in the dataset.")]
    series: Annotated[int, Option("How many to show, drawn at random.", default=24, min=1, max=1000, alias="--count")]
    split: Annotated[str | None, Option("train, val or test. By default, all.")]
    seed: Seed
