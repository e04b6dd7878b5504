"""What `analyze` returns for several exports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from htsr_npu._base.documents import to_document
from htsr_npu.analysis.types import FaultEvent, UnjudgedSpan, Verdict
from htsr_npu.task.claim import Urgency

FORMAT_VERSION = 2


@dataclass(frozen=True)
class AnalyzedSpan:
    """Rows of an export that were judged. `edges` are their first and last time in ISO 8601, or else the `rows`."""

    rows: tuple[int, int]
    edges: tuple[str, str] | tuple[int, int]


@dataclass(frozen=True)
class FileResult:
    """One export of a fleet. Its `name` is its path within the fleet. A `problem` says why a fault may be hidden.

    It has a `page` if it is not normal. `is_ongoing` means that a fault goes on at its last row.
    """

    name: str
    verdict: Verdict | Literal["failed"]
    urgency: Urgency | None = None
    events: tuple[FaultEvent, ...] = ()
    is_ongoing: bool = False
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    page: Path | None = None
    not_judged: tuple[UnjudgedSpan, ...] = ()
    analyzed: tuple[AnalyzedSpan, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Fleet:
    """The results for several exports, the worst first, with the `index` page and the CSV `table` of their events.

    `unwritten` are the files that could not be written, as on a full disk. `model_calls` counts the answers that
    this run asked of a language model.
    """

    files: tuple[FileResult, ...]
    index: Path
    table: Path
    warnings: tuple[str, ...]
    _model: str = field(repr=False)
    unwritten: tuple[Path, ...] = ()
    screen: str | None = None
    model_calls: int = 0

    @property
    def has_fault(self) -> bool:
        return any(each.events for each in self.files)

    def to_dict(self) -> dict[str, Any]:
        """What `htsr-npu analyze --json` prints."""
        files = [
            to_document(each) | {"page": each.page and each.page.relative_to(self.index.parent).as_posix()}
            for each in self.files
        ]
        asked = {"model": self._model, "screen": self.screen, "model_calls": self.model_calls}
        return {"format_version": FORMAT_VERSION, **asked, "files": files}
