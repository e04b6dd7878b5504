"""What a check found."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    id: str
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str = ""

    @property
    def gravity(self) -> int:
        return ("ok", "warning", "error").index(self.level)

    def waived(self) -> "Finding":
        return self if self.level == "ok" else Finding(self.id, "ok", f"Waived: {self.message}", self.remedy)

    def __str__(self) -> str:
        return f"{self.level} [{self.id}]: {self.message}" + (f"\n  {self.remedy}" if self.remedy else "")


Findings = Iterator[Finding]


def ok(id: str, message: str) -> Finding:
    return Finding(id, "ok", message)


def warning(id: str, message: str, remedy: str) -> Finding:
    return Finding(id, "warning", message, remedy)


def error(id: str, message: str, remedy: str) -> Finding:
    return Finding(id, "error", message, remedy)
