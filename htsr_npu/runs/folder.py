"""The layout of a run folder, and the record of how the run was started."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from htsr_npu.errors import HtsrError, UsageError
from htsr_npu.runs.checkpoints import Checkpoints
from htsr_npu.runs.metrics import read_metrics, validation_rewards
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
    processor: str | None = None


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
    model_fingerprint: str | None = None
    steps: int | None = None
    resumed: list[str] = []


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

    @property
    def progress(self) -> Path:
        return self.path / "progress.log"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    @property
    def answers(self) -> Path:
        return self.path / "answers"

    @property
    def has_record(self) -> bool:
        return (self.path / "run.json").is_file()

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
        return Checkpoints(self.checkpoints).saved()

    def shards(self, step: str = "last") -> Path:
        """The folder with the policy's weights at `step`: a number, `last` or `best`."""
        if step not in ("last", "best") and not step.isdecimal():
            raise UsageError(f"--step is {step!r}. Give a step's number, last or best.")
        checkpoints = Checkpoints(self.checkpoints)
        if not (steps := checkpoints.saved()):
            raise HtsrError(f"{self.checkpoints} holds no checkpoint. {self.log} says how far the run got.")
        if step == "best":
            if (best := checkpoints.best(validation_rewards(read_metrics(self.metrics)))) is None:
                raise HtsrError("No saved step was validated, so none is the best. Give a step's number, or last.")
            return checkpoints.policy(best)
        if step != "last" and int(step) not in steps:
            raise HtsrError(f"Step {step} was not saved. These were: {', '.join(map(str, steps))}.")
        return checkpoints.policy(steps[-1] if step == "last" else int(step))
