"""The layout of a run folder, and the record of how the run was started."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from htsr_npu.errors import HtsrError, UsageError
from htsr_npu.staging import replace_text


class DataFile(BaseModel):
    path: str
    rows: int
    sha256: str


class Device(BaseModel):
    profile: str
    kind: str
    name: str
    backend: str
    nodes: int
    ranks_per_node: int


class RunRecord(BaseModel):
    """`model` is what the user named, and `model_path` the folder that it led to."""

    format_version: int = Field(default=1, le=1)
    script: str
    started: str
    seed: int | None
    model: str
    model_path: str
    dtype: str
    device: Device
    versions: dict[str, str]
    data: list[DataFile]
    environment: dict[str, str]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def write_record(self, record: RunRecord) -> None:
        replace_text(self.path / "run.json", record.model_dump_json(indent=2) + "\n")

    def record(self) -> RunRecord:
        path = self.path / "run.json"
        if not path.is_file():
            raise HtsrError(f"{self.path} is not a run folder: it has no run.json. Give the RUN_DIR of a launch.")
        try:
            return RunRecord.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise HtsrError(f"{path} is damaged or from a newer htsr-npu: {error.errors()[0]['msg']}") from None

    def saved_steps(self) -> list[int]:
        """verl moves its tracker once a checkpoint is whole, so a later folder is an interrupted save."""
        tracker = self.checkpoints / "latest_checkpointed_iteration.txt"
        newest = tracker.read_text().strip() if tracker.is_file() else ""
        names = (re.fullmatch(r"global_step_(\d+)", path.name) for path in self.checkpoints.glob("global_step_*"))
        steps = sorted(int(name[1]) for name in names if name)
        return [
            step
            for step in steps
            if (not newest.isdigit() or step <= int(newest)) and any(self._shards(step).glob("model_*.pt"))
        ]

    def shards(self, step: str = "last") -> Path:
        """The folder with the policy's weights at `step`: a number, or `last`."""
        if step != "last" and not step.isdecimal():
            raise UsageError(f"--step is {step!r}. Give a step's number, or last.")
        steps = self.saved_steps()
        if not steps:
            raise HtsrError(f"{self.checkpoints} holds no checkpoint. {self.log} says how far the run got.")
        if step != "last" and int(step) not in steps:
            raise HtsrError(f"Step {step} was not saved. These were: {', '.join(map(str, steps))}.")
        return self._shards(steps[-1] if step == "last" else int(step))

    def _shards(self, step: int) -> Path:
        checkpoint = self.checkpoints / f"global_step_{step}"
        # The SFT trainer has only one model, and no folder for it.
        return checkpoint / "actor" if (checkpoint / "actor").is_dir() else checkpoint
