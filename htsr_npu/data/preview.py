"""Write a page of a dataset's prompts, images and answers. The sensor task's plots get their labels marked."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.pages import for_page, write_page
from htsr_npu._base.pictures import plain_picture_file
from htsr_npu.data.examples import Example, read_examples, splits_in
from htsr_npu.datasets.card import Card
from htsr_npu.datasets.files import count_rows
from htsr_npu.datasets.verl_rows import data_sources, read_verl_rows, split_file
from htsr_npu.prompts.markup import has_measurements
from htsr_npu.series.plot import marks
from htsr_npu.series.store import series_path
from htsr_npu.task.claim import Truth
from htsr_npu.task.reward import DATA_SOURCE


@dataclass(frozen=True)
class _Entry:
    """One series on the page. `marks` are each fault's left edge and width, in percent of a plot."""

    name: str
    about: list[str]
    truth: Truth
    questions: list[Example]
    plots: list[bytes]
    marks: list[tuple[float, float]]

    @property
    def is_measured(self) -> bool:
        return has_measurements(self.questions[0].text)


def write_preview(folder: Path, out: Path, count: int, split: str | None = None, seed: int = 0) -> int:
    """Write a page of `count` rows, or of the sensor task's series, drawn at random. Returns how many it shows."""
    splits = [split] if split else splits_in(folder) or ["train"]
    files = [split_file(folder, name) for name in splits]
    if all(data_sources(file) == {DATA_SOURCE} for file in files):
        return _write_series(folder, splits, out, count, seed)
    every = [(file, row) for file in files for row in range(count_rows(file))]
    chosen = {every[index] for index in np.random.default_rng(seed).permutation(len(every))[:count]}
    entries = [
        (each, list(map(for_page, each.picture_files())))
        for file in files
        for each in read_verl_rows(file)
        if (file, each.row) in chosen
    ]
    write_page("questions", out, title=f"{folder.resolve().name}: {len(entries)} of {len(every)} rows", entries=entries)
    return len(entries)


def _write_series(folder: Path, splits: list[str], out: Path, count: int, seed: int) -> int:
    names = dict.fromkeys(
        (each.split, each.series_id) for name in splits for each in read_examples(folder, name, pictures=False)
    )
    every = list(names)
    chosen = {every[index] for index in np.random.default_rng(seed).permutation(len(every))[:count]}
    questions = defaultdict(list)
    for each in (each for name in splits for each in read_examples(folder, name)):
        if (each.split, each.series_id) in chosen:
            questions[each.split, each.series_id].append(each)
    plot = Card.read(folder).plot
    entries = [_entry(folder, asked, plot.width if plot else None) for asked in questions.values()]
    write_page("preview", out, title=f"{folder.resolve().name}: {len(entries)} of {len(every)} series", entries=entries)
    return len(entries)


def _entry(folder: Path, questions: list[Example], width: int | None) -> _Entry:
    fullest = max(questions, key=lambda each: each.truth.level)
    truth, faults = fullest.truth, []
    # Where the steps lie is known only in the plots that we drew.
    if width and series_path(folder, fullest.series_id).is_file():
        faults = marks([(event.start, event.end) for event in truth.events or []], truth.length, width)
    source = fullest.about.get("source")
    about = [
        fullest.split,
        f"{truth.length} steps",
        fullest.about.get("severity"),
        source != fullest.series_id and source,
    ]
    try:
        plots = list(map(plain_picture_file, fullest.pictures))
    except HtsrError as problem:
        raise HtsrError(f"{folder / fullest.split}.parquet, row {fullest.row}: {problem}.") from None
    return _Entry(fullest.series_id, [each for each in about if each], truth, questions, plots, faults)
