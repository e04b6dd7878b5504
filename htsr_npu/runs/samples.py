"""A few of a step's questions, with their plots and answers, for the report."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import replace_text

MOMENTS = ("latest", "first")


class ScoredAnswer(BaseModel):
    """An answer of the model's, with the reward that it got."""

    text: str
    reward: float


class Sample(BaseModel):
    """One question with its plots, and the best and worst answers of its group.

    `plot_width` is known for the plots that we drew.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    question: str
    ground_truth: str
    plots: list[bytes]
    plot_width: int | None
    answers: list[ScoredAnswer]


class Samples(BaseModel):
    """The file that holds one step's samples in a run folder."""

    model_config = Sample.model_config

    format_version: int = Field(default=1, le=1)
    step: int
    samples: list[Sample]


def write_samples(run: Path, samples: Samples) -> None:
    """Store a step's samples. A run keeps those of its first step and of its latest."""
    folder = run / "samples"
    folder.mkdir(exist_ok=True)
    name = "latest" if samples.step > 1 and (folder / "first.json").is_file() else "first"
    replace_text(folder / f"{name}.json", samples.model_dump_json())


def read_samples(run: Path) -> list[Samples]:
    """Read a run's samples, the latest first."""
    found = []
    for path in (run / "samples" / f"{moment}.json" for moment in MOMENTS):
        try:
            found += [Samples.model_validate_json(path.read_bytes())] if path.is_file() else []
        except ValidationError:
            raise HtsrError(f"{path} is damaged or from a newer htsr-npu. Remove it to go on without it.") from None
    return found
