"""The layout of a run folder, and the record of how the run was started."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.migrations import read_stored
from htsr_npu._base.staging import replace_text
from htsr_npu.runs.checkpoints import ADAPTER_SETTINGS, Checkpoints
from htsr_npu.runs.metrics import read_metrics, validation_rewards


class DataFile(BaseModel):
    """A parquet file that a run read, identified by its checksum."""

    path: str
    rows: int
    sha256: str


class Device(BaseModel):
    """The hardware that a run used. `profile` names the device profile, and `processor` the host's CPU."""

    profile: str
    kind: str
    name: str
    backend: str
    nodes: int
    ranks_per_node: int
    processor: str | None = None


class RunRecord(BaseModel):
    """How a run was started, as run.json holds it.

    `model` is what the user named, and `model_path` the folder that it led to. `resumed` has the time of each later
    launch.
    """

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
    """The folder of one run (RUN_DIR), with the paths of its files and readers for them."""

    path: Path

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def profile(self) -> Path:
        return self.path / "profile"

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
        """The file whose presence asks a live run to save and stop."""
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
        return read_stored(RunRecord, path)

    def config(self) -> dict[str, Any]:
        """Read verl's config, as the last launch resolved it."""
        path = self.path / "config.yaml"
        with suppress(FileNotFoundError, yaml.YAMLError):
            if isinstance(config := yaml.safe_load(path.read_bytes()), dict):
                return config
        raise HtsrError(f"{path} is missing or damaged. Restore it, or `htsr-npu merge` the run and train from that.")

    def saved_steps(self) -> list[int]:
        return Checkpoints(self.checkpoints).saved()

    def shards(self, step: str = "last") -> Path:
        """The folder with the policy's weights at `step`: a number, `last` or `best`."""
        return Checkpoints(self.checkpoints).policy(self._step(step))

    def verified_shards(self, step: str = "last") -> Path:
        """As `shards`, but raises if the checkpoint is damaged. Another step is never taken in its place."""
        checkpoints, number = Checkpoints(self.checkpoints), self._step(step)
        shards = checkpoints.policy(number)
        if damage := checkpoints.damage_for_merging(number) or self._other_alpha(shards):
            others = ", ".join(str(each) for each in checkpoints.saved() if each != number)
            raise HtsrError(
                f"{checkpoints.folder(number)} is damaged: {damage}.\n"
                + (f"Restore it, or choose another --step: {others}." if others else "Restore it: no other was saved.")
            )
        return shards

    def _other_alpha(self, shards: Path) -> str | None:
        """The adapter's scale has no checksum, and the config repeats it unless the adapter came from elsewhere."""
        with suppress(HtsrError, FileNotFoundError, ValueError, LookupError, TypeError):
            alpha, config = json.loads((shards / ADAPTER_SETTINGS).read_bytes())["lora_alpha"], self.config()
            model = config.get("actor_rollout_ref", config)["model"]
            if not model["lora_adapter_path"] and model["lora_alpha"] != alpha:
                return f"{ADAPTER_SETTINGS} has a lora_alpha of {alpha}, and the run's was {model['lora_alpha']}"
        return None

    def _step(self, step: str) -> int:
        if step not in ("last", "best") and not (step.isdecimal() and len(step) < 20):
            raise UsageError(f"--step is {step!r}. Give a step's number, last or best.")
        checkpoints = Checkpoints(self.checkpoints)
        if not (steps := checkpoints.saved()):
            raise HtsrError(f"{self.checkpoints} holds no checkpoint. {self.log} says how far the run got.")
        if step == "best":
            if (best := checkpoints.best(validation_rewards(read_metrics(self.metrics)))) is None:
                raise HtsrError("No saved step was validated, so none is the best. Give a step's number, or last.")
            return best
        if step != "last" and int(step) not in steps:
            raise HtsrError(f"Step {step} was not saved. These were: {', '.join(map(str, steps))}.")
        return steps[-1] if step == "last" else int(step)
