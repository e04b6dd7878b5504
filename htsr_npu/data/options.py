"""Gather the keywords of the functions in `api` into the options that the jobs take."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from htsr_npu._base.errors import UsageError
from htsr_npu._base.keywords import listed, optional_path, pairs_of, texts_of
from htsr_npu._base.question_kinds import LEVELS
from htsr_npu.config.defaults import MAX_PIXELS
from htsr_npu.data.cropping import USUAL_INJECTED, CropOptions
from htsr_npu.data.groups import SplitOptions
from htsr_npu.data.keywords import LARGEST_PLOT, SMALLEST_PLOT, DatasetKeywords, ImportKeywords, ScenarioKeywords
from htsr_npu.data.windows import WINDOWS_PER_FAULT
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.labels.keywords import LabelKeywords
from htsr_npu.labels.log_clock import parse_log_clock
from htsr_npu.labels.logs import LogOptions
from htsr_npu.labels.options import LabelOptions
from htsr_npu.labels.presets import Preset
from htsr_npu.labels.recordings import PrepareOptions
from htsr_npu.series.keywords import normal_period_of
from htsr_npu.series.reader.options import read_options, require_encoding
from htsr_npu.series.reader.source import NamedFrame, Source, as_source
from htsr_npu.series.resample import parse_step
from htsr_npu.series.scenario import ScenarioOptions
from htsr_npu.task.catalogue import SEVERITIES
from htsr_npu.task.entries import LANGUAGES

if TYPE_CHECKING:
    from htsr_npu.data.questions import QuestionOptions
    from htsr_npu.data.writer import WriteOptions


def sources_of(given: object) -> list[Source]:
    """What an import reads. Several DataFrames without names are called frame_1, frame_2 and so on, by position."""
    if isinstance(given, Mapping):
        sources = [as_source(each, str(name)) for name, each in given.items()]
        if not all(isinstance(each, NamedFrame) for each in sources):
            raise UsageError("A mapping of sources takes DataFrames. Give files in a list: they have names already.")
    else:
        sources = _tables(given, None, "frame")
    if not sources:
        raise UsageError("There is nothing to import. Give a file, a folder or a DataFrame.")
    return sources


def _tables(given: object, lone_name: str | None, prefix: str) -> list[Source]:
    tables = [given] if isinstance(given, pd.Series) else listed(given)
    return [as_source(each, f"{prefix}_{n}" if tables[1:] else lone_name) for n, each in enumerate(tables, start=1)]


def label_options(keywords: LabelKeywords) -> LabelOptions:
    """Where the labels are: in a column, in logs, or in the files' names."""
    causes = [entry.rpartition("=") for entry in pairs_of(keywords["cause"])]
    if not all(pattern and name for pattern, _, name in causes):
        raise UsageError("--cause takes PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")
    logs = _tables(keywords["labels"], "labels", "labels")
    log_options = _log_options(keywords)
    if not logs and any(value for name, value in keywords.items() if name.startswith("log_")):
        raise UsageError("The --log-... options are about a log. Name it with --labels.")
    labelling = LabelOptions(
        column=keywords["label_column"],
        causes={pattern: name for pattern, _, name in causes},
        normal=listed(keywords["normal"]),
        logs=logs,
        catalogue=optional_path(keywords["catalogue"]),
        log_options=log_options,
        log_overrides=keywords["log_overrides"],
    )
    return labelling.with_preset(keywords["preset"]) if keywords["preset"] else labelling


def _log_options(keywords: LabelKeywords) -> LogOptions:
    rules = pairs_of(keywords["log_machine"])
    if not all(rule.rpartition("=")[2] and (rule.rpartition("=")[0] or "{}" in rule) for rule in rules):
        raise UsageError("--log-machine takes NAME=PATTERN, or a pattern with {} for each name, such as '{}_*'.")
    columns = keywords["log_column"]
    if isinstance(columns, Mapping):
        # A start or an end may be two columns, a date and a time.
        columns = [f"{role}={title}" for role, titles in columns.items() for title in texts_of(titles) or [""]]
    require_encoding("--log-encoding", keywords["log_encoding"])
    clock = None if keywords["log_clock"] is None else parse_log_clock(str(keywords["log_clock"]))
    sheets = listed(keywords["log_sheet"])
    return LogOptions(listed(columns), sheets, keywords["log_date_order"], keywords["log_encoding"], rules, clock)


def prepare_options(keywords: ImportKeywords, preset: Preset) -> PrepareOptions:
    """How each recording is read, resampled and given its normal band."""
    reading = read_options(keywords)
    if preset.channels and not reading.channels:
        reading = replace(reading, channels=preset.channels)
    step = parse_step(keywords["resample"]) if keywords["resample"] else None
    return PrepareOptions(reading, step, normal_period_of(keywords))


def crop_options(keywords: ImportKeywords, preset: Preset) -> CropOptions:
    """How recordings are cut into windows."""
    lengths = listed(keywords["window"])
    per_file = keywords["windows_per_file"]
    per_fault = keywords["windows_per_fault"]
    injected = _injected(keywords, preset)
    if keywords["whole"] and (lengths or per_file or per_fault or injected):
        raise UsageError("--whole cuts no windows, so it takes no --window, --windows-per-... or --inject.")
    if per_file and per_fault:
        raise UsageError("Give --windows-per-file or --windows-per-fault, and not both.")
    sizes = sorted(set(lengths or preset.windows))
    return CropOptions(sizes, per_file, keywords["whole"], per_fault or WINDOWS_PER_FAULT, injected)


def _injected(keywords: ImportKeywords, preset: Preset) -> int:
    wanted, count = keywords["inject"], keywords["injected"]
    if wanted is None:
        return count or (0 if keywords["whole"] else preset.injected)
    if count and not wanted:
        raise UsageError("Give --injected or --no-inject, and not both.")
    return (count or preset.injected or USUAL_INJECTED) if wanted else 0


def split_options(keywords: ImportKeywords, preset: Preset) -> SplitOptions:
    """Which files stay together, and which are held out."""
    rule = preset.group if keywords["group"] is None else keywords["group"]
    try:
        re.compile(rule or "")
    except re.error as error:
        raise UsageError(f"--group takes `folder` or a regular expression, such as 'pump\\d+': {error}.") from None
    # Other groups may join files that the preset's splits part.
    usual = preset.splits if rule == preset.group else {}
    return SplitOptions(rule, {"val": listed(keywords["val"]), "test": listed(keywords["test"])}, usual)


def scenario_options(keywords: ScenarioKeywords) -> ScenarioOptions:
    """What simulated series are drawn from."""
    return ScenarioOptions(
        listed(keywords["length"]),
        listed(keywords["severity"] or SEVERITIES),
        keywords["max_events"],
        keywords["shutdowns"],
        keywords["load_changes"],
    )


def question_options(keywords: DatasetKeywords) -> "QuestionOptions":
    """Which questions are asked. No level or language means all."""
    from htsr_npu.data.questions import QuestionOptions

    levels = listed(keywords["level"] or LEVELS)
    languages = listed(keywords["language"] or LANGUAGES)
    return QuestionOptions(sorted(set(levels)), sorted(set(languages)), keywords["brief"])


def write_options(keywords: DatasetKeywords, advance: Callable[[int], None]) -> "WriteOptions":
    """How a dataset is drawn."""
    from htsr_npu.data.writer import WriteOptions
    from htsr_npu.task.prompt import Prompt

    patch = keywords["patch_size"]
    side = (keywords["plot_size"] or _largest_side()) // patch * patch
    prompt = Prompt.load(optional_path(keywords["prompt_template"]))
    return WriteOptions(prompt, PlotSettings(width=side, height=side, patch=patch), keywords["workers"], advance)


def _largest_side() -> int:
    """The side of the largest square plot within the pixel budget, MAX_PIXELS."""
    budget = os.environ.get("MAX_PIXELS") or str(MAX_PIXELS)
    if not budget.isdecimal() or int(budget) < SMALLEST_PLOT**2:
        raise UsageError(f"MAX_PIXELS is {budget!r}. A plot needs {SMALLEST_PLOT**2} or more.")
    return min(LARGEST_PLOT, math.isqrt(int(budget)))
