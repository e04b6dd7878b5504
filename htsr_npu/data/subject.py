"""Turn a series and its questions into plots and into rows of a dataset."""

import io
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.pictures import open_picture
from htsr_npu.data.questions import Question, citing
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.datasets.question_rows import schema_of
from htsr_npu.series.marks import marks_of
from htsr_npu.series.measurements import lines_of, measure
from htsr_npu.series.plot import draw_all
from htsr_npu.series.series import LabelledSeries
from htsr_npu.series.store import series_path, write_series
from htsr_npu.task.prompt import Prompt

SCHEMA = schema_of(pictures=True)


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


# Called in a worker, so that readings and images are made or loaded only when their turn comes.
Job = Callable[[], SeriesWithQuestions]


@dataclass(frozen=True)
class Rendered:
    """A series' plots as PNGs, a dataset row for each of its questions, and the marks that know it as a whole."""

    subject: SeriesWithQuestions
    plots: list[bytes]
    rows: list[dict[str, Any]]
    marks: np.ndarray
    is_measured: bool


def render(job: Job, folder: Path, prompt: Prompt, plot: PlotSettings) -> Rendered:
    """Do a worker's part for one series: make or load it, draw and measure it, store it and build its rows."""
    subject = job()
    labelled, series = subject.labelled, subject.labelled.series
    questions, lines = subject.questions, None
    if subject.pictures:
        plots = [_fitted(picture, labelled.source, plot) for picture in subject.pictures]
    else:
        plots = draw_all(series, plot, quiet=True) if prompt.shows_plot else []
        write_series(series, series_path(folder, labelled.id))
        if prompt.shows_measurements:
            measurements = measure(series)
            questions, lines = [citing(each, labelled, measurements) for each in questions], lines_of(measurements)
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
                measurements=lines,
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
        for question in questions
    ]
    return Rendered(subject, plots, rows, marks_of(series, max(1, len(series))), lines is not None)


def _fitted(picture: bytes | Path, source: str, plot: PlotSettings) -> bytes:
    """Resize an image to the pixel budget and to whole patches, so that the stored one is what the model sees."""
    try:
        image = open_picture(picture)
    except HtsrError as problem:
        raise HtsrError(f"{source}: {problem}.") from None
    scale = min(1, math.sqrt(plot.width * plot.height / (image.width * image.height)))
    width, height = (max(1, int(side * scale / plot.patch)) * plot.patch for side in image.size)
    png = io.BytesIO()
    image.resize((width, height), Image.Resampling.LANCZOS).save(png, "PNG")
    return png.getvalue()
