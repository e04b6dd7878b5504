"""Read the questions of a dataset back, whoever made it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.datasets.files import read_rows
from htsr_npu.datasets.splits import SPLITS
from htsr_npu.datasets.text_import import text_rewards
from htsr_npu.prompts.markup import blank_measurements
from htsr_npu.task.claim import Truth, parse_truth


@dataclass(frozen=True)
class Example:
    """One row of a dataset: a prompt with its images and its ground truth.

    `about` is the row's `extra_info`. `pictures` are bytes, or paths where another tool made the dataset.
    """

    split: str
    row: int
    messages: list[dict[str, Any]]
    truth: Truth
    about: dict[str, Any] = field(default_factory=dict)
    pictures: list[bytes | Path] = field(default_factory=list)

    @property
    def series_id(self) -> str:
        return str(self.about.get("series_id") or f"{self.split}-{self.row}")

    @property
    def group(self) -> str:
        """The machine or the recording that the series is from. Questions of one group are not independent."""
        return str(self.about.get("group") or self.about.get("source") or self.series_id)

    @property
    def is_injected(self) -> bool:
        return bool(self.about.get("injected"))

    @property
    def text(self) -> str:
        return "\n".join(str(message.get("content", "")) for message in self.messages)

    @property
    def blind_text(self) -> str:
        """The prompt without its measurements, for whatever must not see the readings."""
        return blank_measurements(self.text)

    def picture_bytes(self) -> list[bytes]:
        return [each if isinstance(each, bytes) else each.read_bytes() for each in self.pictures]


def splits_in(folder: Path) -> list[str]:
    """The splits that a dataset folder has files for."""
    return [split for split in SPLITS if (folder / f"{split}.parquet").is_file()]


def read_examples(folder: Path, split: str, *, pictures: bool = True) -> Iterator[Example]:
    """Read and check the questions of one split. Without `pictures`, that is much quicker."""
    path = folder / f"{split}.parquet"
    optional = ["data_source", "extra_info", *["images"] * pictures]
    for index, row in enumerate(read_rows(path, ["prompt", "reward_model"], optional)):
        try:
            truth = parse_truth(str((row["reward_model"] or {}).get("ground_truth")))
        except HtsrError as problem:
            if row.get("data_source") in text_rewards():
                raise HtsrError(f"{path} holds questions in text, and this is for questions about series.") from None
            raise HtsrError(f"{path}, row {index}: {problem}.\ndocs/dataset.md describes the ground truth.") from None
        if not isinstance(row["prompt"], list):
            raise HtsrError(f"{path}, row {index}: prompt is not a list of chat messages.")
        images = [_picture(image, folder) for image in row.get("images") or []]
        yield Example(split, index, row["prompt"], truth, row.get("extra_info") or {}, images)


def _picture(image: Any, folder: Path) -> bytes | Path:
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path") or image.get("image")
    return image if isinstance(image, bytes) else folder / str(image).removeprefix("file://")
