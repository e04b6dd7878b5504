"""The card, htsr.json, which records how a model is asked. It goes from the dataset to the run and the model folder."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from htsr_npu._base.migrations import read_stored
from htsr_npu._base.question_kinds import Language, Level
from htsr_npu._base.staging import replace_text

CARD_FILE = "htsr.json"


class PlotSettings(BaseModel):
    """The size of a plot in pixels.

    `patch` is the side of the square of pixels that becomes one token: 32 for Qwen3-VL, 28 for Qwen2.5-VL.
    """

    width: int = 512
    height: int = 512
    patch: int = 32


class Variation(NamedTuple):
    """How much a channel usually moves within a window of normal running, in its own unit.

    `spread` is how far its level strays from where the window starts, and `drift` how much its two halves differ.
    """

    spread: float
    drift: float


class Equipment(BaseModel):
    """One kind of machine as the model was shown it. `lengths` are those of its shortest and longest series.

    A channel's `variation` scales its lane. `ranges` hold the levels at which the channels were seen to run normally.
    `windows` are the lengths that recordings were cut to. Up to version 2, `trained_on` had a digest of one row of
    each training recording, by its time. `is_measured` says that its prompts gave measurements.
    """

    channels: list[str] = []
    causes: list[str] = []
    units: dict[str, str] = {}
    bands: dict[str, tuple[float, float]] = {}
    levels: list[Level] = []
    lengths: tuple[int, int] | None = None
    step_seconds: float | None = None
    variation: dict[str, Variation] = {}
    ranges: dict[str, tuple[float, float]] = {}
    windows: list[int] = []
    trained_on: dict[str, str] = {}
    is_measured: bool = False


class Card(BaseModel):
    """The prompt, the plot size, the machines and the tools that a model was trained with.

    `causes` and `channels` are those of all the equipment. Data made elsewhere has no card. `trained_readings` and
    `trained_rows` are digests by which the training data is known again.
    """

    format_version: int = Field(default=3, le=3)
    prompt_template: str | None = None
    causes: list[str] = []
    channels: list[str] = []
    equipment: dict[str, Equipment] = {}
    languages: list[Language] = []
    plot: PlotSettings | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    thinking_depth: int | None = Field(default=None, ge=0, le=3)
    tools: list[str] = []
    turns: int | None = None
    trained_readings: list[str] = Field(default=[], repr=False)
    trained_rows: str = Field(default="", repr=False)

    @classmethod
    def read(cls, folder: Path) -> "Card":
        """Read a folder's card. A folder without one gives an empty card."""
        path = folder / CARD_FILE
        return read_stored(cls, path) if path.is_file() else cls()

    def write(self, folder: Path) -> None:
        replace_text(folder / CARD_FILE, self.model_dump_json(indent=2) + "\n")
