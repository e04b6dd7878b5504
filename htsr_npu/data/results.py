"""What the functions of `api` return."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.finding import Finding


@dataclass(frozen=True)
class SplitCounts:
    """The size of one split. `series` and `normal`, how many of those have no fault, are None for questions in text."""

    questions: int
    series: int | None = None
    normal: int | None = None


@dataclass(frozen=True)
class Dataset:
    """A dataset that was written. It can be passed wherever a path is wanted.

    `splits` counts train, val and test. `notes` says what was left out or assumed, and `warnings` what needs a look.
    `logs` says what became of each maintenance log's rows. `manifest` is the content of its manifest.json.
    """

    path: Path
    splits: Mapping[str, SplitCounts] = field(hash=False)
    notes: list[str] = field(hash=False)
    warnings: list[str] = field(hash=False)
    logs: list[dict[str, Any]] = field(hash=False, repr=False)
    manifest: dict[str, Any] = field(hash=False, repr=False)

    @classmethod
    def of(cls, path: Path, manifest: dict[str, Any], warnings: list[str]) -> "Dataset":
        """Describe the dataset at `path` from its manifest."""
        splits, origin = {name: SplitCounts(**each) for name, each in manifest["splits"].items()}, manifest["origin"]
        return cls(path.absolute(), splits, origin.get("notes", []), warnings, origin.get("logs", []), manifest)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Inspection:
    """How an export was read: its rows, its first and last time, and each channel's name, unit, count and mean.

    If labels were asked for, `faults` and `unknown` list stretches from their first row to their last, and `logs` says
    what became of each log's rows. Otherwise these three are None.
    """

    rows: int
    start: str | None
    end: str | None
    channels: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    faults: list[dict[str, Any]] | None = None
    unknown: list[dict[str, Any]] | None = None
    logs: list[dict[str, Any]] | None = None

    def as_json(self) -> dict[str, Any]:
        """The document that `data inspect --json` prints."""
        left_out = ["warnings", *(["faults", "unknown", "logs"] if self.faults is None else [])]
        return {name: value for name, value in asdict(self).items() if name not in left_out}


@dataclass(frozen=True)
class Audit:
    """Whether a dataset can be gamed, as `findings`, with the figures behind them.

    `blind` has the mean reward, by level, of each policy that never sees a plot. `positions` says where faults lie,
    `balance` counts each split's verdicts and causes, and `leaks` maps a series to the one that it repeats.
    """

    format_version: int
    blind: dict[str, dict[str, float]]
    positions: dict[str, Any]
    balance: dict[str, Any]
    leaks: dict[str, str]
    findings: list[Finding]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        """The document that `data audit --json` prints."""
        return {name: value for name, value in asdict(self).items() if name != "warnings"}


@dataclass(frozen=True)
class Preview:
    """A page that was written, and how many series it shows."""

    path: Path
    series: int
    warnings: list[str]

    def __fspath__(self) -> str:
        return str(self.path)
