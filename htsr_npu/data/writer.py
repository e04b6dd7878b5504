"""Write a dataset folder: three parquet files in verl's columns, the series, a manifest and the card."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from htsr_npu.data.questions import ask
from htsr_npu.series.plot import draw
from htsr_npu.series.series import LabelledSeries
from htsr_npu.staging import staged_folder
from htsr_npu.task.card import Card, PlotSettings
from htsr_npu.task.claim import Level
from htsr_npu.task.prompt import Prompt

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.1
SERIES_PER_ROW_GROUP = 64
PREVIEWS_PER_SPLIT = 2
SCHEMA = pa.schema(
    {
        "data_source": pa.string(),
        "prompt": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "images": pa.list_(pa.struct({"bytes": pa.binary()})),
        "reward_model": pa.struct({"style": pa.string(), "ground_truth": pa.string()}),
        "extra_info": pa.struct(
            {"index": pa.int64()}
            | dict.fromkeys(("split", "series_id", "source", "level", "question", "answer"), pa.string())
        ),
    }
)


@dataclass(frozen=True)
class Asking:
    """How every series of a dataset is drawn and asked about."""

    prompt: Prompt
    plot: PlotSettings
    levels: tuple[Level, ...]
    causes: list[str]


def write_dataset(
    out: Path, splits: Mapping[str, Iterable[LabelledSeries]], asking: Asking, seed: int, origin: dict[str, Any]
) -> dict[str, Any]:
    """Write `out` and return its manifest. Memory does not grow with the number of series."""
    with staged_folder(out) as folder:
        writer = _Writer(folder, asking, seed)
        counts = {split: writer.write_split(split, iter(splits[split])) for split in SPLITS}
        manifest = {"format_version": FORMAT_VERSION, "seed": seed, "origin": origin, "splits": counts}
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
        channels = list(writer.channels)
        Card(prompt_template=asking.prompt.source, causes=asking.causes, channels=channels, plot=asking.plot).write(
            folder
        )
    return manifest


class _Writer:
    def __init__(self, folder: Path, asking: Asking, seed: int) -> None:
        self.folder, self.asking = folder, asking
        self.rng = np.random.default_rng(seed)
        self.channels: dict[str, None] = {}
        (folder / "series").mkdir()
        (folder / "previews").mkdir()

    def write_split(self, split: str, members: Iterator[LabelledSeries]) -> dict[str, int]:
        counts = Counter(series=0, normal=0, questions=0)
        # Dictionary encoding stores a plot once for all its questions, provided that the page holds it.
        with pq.ParquetWriter(self.folder / f"{split}.parquet", SCHEMA, dictionary_pagesize_limit=1 << 30) as parquet:
            while batch := list(islice(members, SERIES_PER_ROW_GROUP)):
                rows = [row for labelled in batch for row in self._rows(split, labelled, counts)]
                parquet.write_table(pa.Table.from_pylist(rows, SCHEMA))
        return dict(counts)

    def _rows(self, split: str, labelled: LabelledSeries, counts: Counter[str]) -> Iterator[dict[str, Any]]:
        series, png = labelled.series, draw(labelled.series, self.asking.plot)
        self.channels.update(dict.fromkeys(series.channels))
        readings = pa.table(dict(zip(series.channels, series.values.T, strict=True)))
        pq.write_table(readings, self.folder / "series" / f"{labelled.id}.parquet", use_dictionary=False)
        if counts["series"] < PREVIEWS_PER_SPLIT:
            (self.folder / "previews" / f"{labelled.id}.png").write_bytes(png)
        counts.update(series=1, normal=int(not labelled.spans))
        for question in ask(labelled, self.asking.levels, self.rng):
            yield {
                "data_source": "htsr",
                "prompt": self.asking.prompt.messages(
                    question=question.text,
                    level=question.level,
                    length=len(series),
                    channels=series.channels,
                    causes=self.asking.causes,
                ),
                "images": [{"bytes": png}],
                "reward_model": {"style": "rule", "ground_truth": json.dumps(question.truth, ensure_ascii=False)},
                "extra_info": {
                    "index": counts["questions"],
                    "split": split,
                    "series_id": labelled.id,
                    "source": labelled.source,
                    "level": question.level,
                    "question": question.text,
                    "answer": question.worked_answer,
                },
            }
            counts["questions"] += 1
