"""Write a dataset folder: three parquet files in verl's columns, the series, a manifest and the card."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from htsr_npu._base.progress import warn
from htsr_npu._base.staging import staged_folder
from htsr_npu.data.parallel import in_order, workers_for
from htsr_npu.data.subject import SCHEMA, Job, Rendered, SeriesWithQuestions, render
from htsr_npu.datasets.card import Card, Equipment, PlotSettings
from htsr_npu.datasets.question_rows import FORMAT_VERSION, PICTURE_BYTES_PER_ROW_GROUP
from htsr_npu.datasets.splits import SPLITS
from htsr_npu.series.marks import MARK, packed
from htsr_npu.series.plot import missing_letters_warning
from htsr_npu.task.entries import Language
from htsr_npu.task.prompt import Prompt

PREVIEWS_PER_SPLIT = 2


@dataclass(frozen=True)
class WriteOptions:
    """How a dataset is drawn and written. `workers` of 0 means as many as help. `on_series` gets the total."""

    prompt: Prompt = field(default_factory=Prompt.load)
    plot: PlotSettings = field(default_factory=PlotSettings)
    workers: int = 1
    on_series: Callable[[int], None] = lambda total: None


@dataclass(frozen=True)
class DatasetContents:
    """What goes into a dataset.

    `jobs` makes the subjects of a split, `sizes` counts them, and `extras` are text files to put beside them.
    `marks` are those of the training recordings of a kind of machine. Any other kind is marked series by series.
    """

    jobs: Mapping[str, Iterable[Job]]
    sizes: Mapping[str, int]
    equipment: Mapping[str, Equipment]
    origin: dict[str, Any]
    extras: Mapping[str, str] = field(default_factory=dict)
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)


def write_dataset(out: Path, contents: DatasetContents, seed: int, output: WriteOptions) -> dict[str, Any]:
    """Write `out` and return its manifest. Memory does not grow with the number of series."""
    total = sum(contents.sizes.values())
    equipment: dict[str, Equipment] = {}
    languages: set[Language] = set()
    font_warning, marks = None, list(contents.marks.values())
    with staged_folder(out) as folder:
        (folder / "series").mkdir()
        (folder / "previews").mkdir()
        work = partial(render, folder=folder, prompt=output.prompt, plot=output.plot)
        jobs = chain.from_iterable(contents.jobs[split] for split in SPLITS)

        def watched(split: str, results: Iterable[Rendered]) -> Iterator[Rendered]:
            nonlocal font_warning
            for result in results:
                subject = result.subject
                kind = equipment.setdefault(subject.equipment, contents.equipment[subject.equipment].model_copy())
                _add_to_card(kind, subject)
                kind.is_measured |= result.is_measured
                languages.update(question.language for question in subject.questions)
                if split == SPLITS[0] and subject.equipment not in contents.marks:
                    marks.append(result.marks)
                if not font_warning and (font_warning := missing_letters_warning(subject.labelled.series)):
                    warn(font_warning)
                output.on_series(total)
                yield result

        with closing(in_order(work, jobs, output.workers or workers_for(total))) as results:
            counts = {
                name: _write_split(folder, name, watched(name, islice(results, contents.sizes[name])))
                for name in SPLITS
            }
        manifest = {"format_version": FORMAT_VERSION, "seed": seed, "origin": contents.origin, "splits": counts}
        for name, text in {
            "manifest.json": json.dumps(manifest, indent=2, ensure_ascii=False),
            **contents.extras,
        }.items():
            (folder / name).write_text(text, encoding="utf-8")
        card = Card(
            prompt_template=output.prompt.source,
            causes=list(dict.fromkeys(cause for each in equipment.values() for cause in each.causes)),
            channels=list(dict.fromkeys(channel for each in equipment.values() for channel in each.channels)),
            equipment=equipment,
            languages=sorted(languages),
            plot=output.plot,
            trained_readings=[packed(np.concatenate([np.empty(0, MARK), *marks]))],
        )
        card.write(folder)
    return manifest


def _add_to_card(kind: Equipment, subject: SeriesWithQuestions) -> None:
    """Record the lengths and levels that a kind of machine turns out to have."""
    lengths = [*(kind.lengths or ()), len(subject.labelled.series)]
    kind.lengths = (min(lengths), max(lengths))
    kind.levels = sorted({*kind.levels, *(question.level for question in subject.questions)})


def _write_split(folder: Path, split: str, results: Iterable[Rendered]) -> dict[str, int]:
    counts = Counter(series=0, normal=0, questions=0)
    rows: list[dict[str, Any]] = []
    held_bytes = 0
    # Dictionary encoding stores a plot once for all its questions, provided that the page holds it.
    settings = {"dictionary_pagesize_limit": 1 << 30, "write_statistics": False}
    with pq.ParquetWriter(folder / f"{split}.parquet", SCHEMA, **settings) as parquet:
        for result in results:
            for number, png in enumerate(result.plots if counts["series"] < PREVIEWS_PER_SPLIT else []):
                suffix = f"-{number + 1}" if number else ""
                (folder / "previews" / f"{result.subject.labelled.id}{suffix}.png").write_bytes(png)
            for index, row in enumerate(result.rows, start=counts["questions"]):
                row["extra_info"] |= {"index": index, "split": split}
            is_normal = all(question.truth["verdict"] == "normal" for question in result.subject.questions)
            counts.update(series=1, normal=int(is_normal), questions=len(result.rows))
            rows += result.rows
            held_bytes += sum(map(len, result.plots))
            if held_bytes > PICTURE_BYTES_PER_ROW_GROUP:
                parquet.write_table(pa.Table.from_pylist(rows, SCHEMA))
                rows, held_bytes = [], 0
        if rows:
            parquet.write_table(pa.Table.from_pylist(rows, SCHEMA))
    return dict(counts)
