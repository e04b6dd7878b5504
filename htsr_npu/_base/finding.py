"""The result of a check, as doctor and the launcher show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """One thing that a check found. An error stops a launch, unless the user waives its `id`."""

    id: str
    level: Level
    message: str
    remedy: str = ""

    @property
    def gravity(self) -> int:
        """The level as a number to sort by, with errors last."""
        return ("ok", "warning", "error").index(self.level)

    def waived(self) -> "Finding":
        """This finding as it is shown once the user has chosen to go on in spite of it."""
        return self if self.level == "ok" else Finding(self.id, "ok", f"Waived: {self.message}", self.remedy)

    def __str__(self) -> str:
        return f"{self.level} [{self.id}]: {self.message}" + (f"\n  {self.remedy}" if self.remedy else "")


class MissingPatch(Finding):
    """A finding that `htsr-npu apply-patches` would mend, so that a launch can sum these up in one line."""


Findings = Iterator[Finding]


def ok(id: str, message: str) -> Finding:
    return Finding(id, "ok", message)


def warning(id: str, message: str, remedy: str) -> Finding:
    return Finding(id, "warning", message, remedy)


def error(id: str, message: str, remedy: str) -> Finding:
    return Finding(id, "error", message, remedy)
