"""Turn a series and its questions into plots and into rows of a dataset."""

import io
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.questions import Question
from htsr_npu.series.plot import draw_all
from htsr_npu.series.series import LabelledSeries
from htsr_npu.series.store import series_path, write_series
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.prompt import Prompt

_ABOUT = ("split", "series_id", "source", "group", "equipment", "severity", "level", "language", "question", "answer")
SCHEMA = pa.schema(
    {
        "data_source": pa.string(),
        "prompt": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "images": pa.list_(pa.struct({"bytes": pa.binary()})),
        "reward_model": pa.struct({"style": pa.string(), "ground_truth": pa.string()}),
        "extra_info": pa.struct({"index": pa.int64(), "injected": pa.bool_()} | dict.fromkeys(_ABOUT, pa.string())),
    }
)


@dataclass(frozen=True)
class SeriesWithQuestions:
    """A series with the questions about it, ready to be drawn.

    `pictures` were drawn elsewhere, and stand in for the readings. `causes` are those that the prompt offers.
    `group` is the machine or recording that the series is not independent of.
    """

    labelled: LabelledSeries
    equipment: str
    causes: Sequence[str]
    questions: Sequence[Question]
    pictures: Sequence[bytes | Path] = field(default=())
    group: str | None = None
    injected: bool = False


# Called in a worker, so that readings and pictures are made or loaded only when their turn comes.
Job = Callable[[], SeriesWithQuestions]


@dataclass(frozen=True)
class Rendered:
    """A series' plots as PNGs, and a dataset row for each of its questions."""

    subject: SeriesWithQuestions
    plots: list[bytes]
    rows: list[dict[str, Any]]


def render(job: Job, folder: Path, prompt: Prompt, plot: PlotSettings) -> Rendered:
    """Do a worker's part for one series: make or load it, draw it, store its readings and build its rows."""
    subject = job()
    labelled, series = subject.labelled, subject.labelled.series
    if subject.pictures:
        plots = [_fitted(picture, labelled.source, plot) for picture in subject.pictures]
    else:
        plots = draw_all(series, plot, quiet=True)
        write_series(series, series_path(folder, labelled.id))
    rows = [
        {
            "data_source": "htsr",
            "prompt": prompt.messages(
                question=question.text,
                level=question.level,
                length=question.truth["length"],
                channels=series.channels,
                causes=subject.causes,
                language=question.language,
                plots=len(plots),
            ),
            "images": [{"bytes": png} for png in plots],
            "reward_model": {"style": "rule", "ground_truth": json.dumps(question.truth, ensure_ascii=False)},
            "extra_info": {
                "series_id": labelled.id,
                "source": labelled.source,
                "group": subject.group or labelled.source,
                "injected": subject.injected,
                "equipment": subject.equipment,
                "severity": labelled.severity,
                "level": question.level,
                "language": question.language,
                "question": question.text,
                "answer": question.worked_answer,
            },
        }
        for question in subject.questions
    ]
    return Rendered(subject, plots, rows)


def _fitted(picture: bytes | Path, source: str, plot: PlotSettings) -> bytes:
    """Resize a picture to the pixel budget and to whole patches, so that the stored one is what the model sees."""
    try:
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as opened:
            image = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened.convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise HtsrError(f"{source}: its picture cannot be read ({error}).") from None
    scale = min(1, math.sqrt(plot.width * plot.height / (image.width * image.height)))
    width, height = (max(1, int(side * scale / plot.patch)) * plot.patch for side in image.size)
    png = io.BytesIO()
    image.convert("RGB").resize((width, height), Image.Resampling.LANCZOS).save(png, "PNG")
    return png.getvalue()
