"""The file to attach to a bug report. It names no host, user or key."""

import json
import os
import re
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from htsr_npu.launcher.progress import say

Result = Literal["passed", "failed", "not-run"]
_SECRET_NAME = re.compile("KEY|TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_ADDRESS = re.compile(r"\b(?:\d{1,3}\.){3}\d{1,3}\b|(?<=://)[^/\s'\"]+")


@dataclass(frozen=True)
class Stage:
    name: str
    result: Result
    detail: str


@dataclass
class Report:
    about: dict[str, Any]
    stages: list[Stage] = field(default_factory=list)

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        """`passed` is None for a stage that was not run."""
        result: Result = "not-run" if passed is None else "passed" if passed else "failed"
        self.stages.append(Stage(name, result, redact(detail)))
        say(f"{result:<8} {name:<17} {detail}")

    def count(self, result: Result) -> int:
        return sum(stage.result == result for stage in self.stages)

    @property
    def passed(self) -> bool:
        return self.count("failed") == 0 and self.count("passed") > 0

    def summary(self) -> str:
        return f"{self.count('passed')} stages passed, {self.count('failed')} failed, {self.count('not-run')} not run."

    def to_json(self) -> str:
        stages = [asdict(stage) for stage in self.stages]
        return json.dumps({"format_version": 1, "passed": self.passed, **self.about, "stages": stages}, indent=2)


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 6:
            text = text.replace(value, "[key]")
    host = socket.gethostname()
    text = re.sub(rf"(?<![\w-])(?:{re.escape(host)}|{re.escape(host.split('.')[0])})(?![\w-])[\w.]*", "[host]", text)
    return _ADDRESS.sub("[host]", text.replace(f"{Path.home()}/", "~/"))
