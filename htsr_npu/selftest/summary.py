"""The file to attach to a bug report. It names no path, host, user or key."""

import json
import os
import re
import socket
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from htsr_npu._base.progress import inform

Result = Literal["passed", "failed", "not-run"]
_SECRET_NAME = re.compile("KEY|TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_URL = re.compile(r"(?<=://)[^\s'\"]+")
_ADDRESS = re.compile(
    r"\b(?:\d{1,3}\.){3}\d{1,3}\b|(?<![\w:])(?:[\da-f]{1,4}(?::[\da-f]{1,4}){7}|[\da-f:]*::[\da-f:]*\d[\da-f:]*)(?![\w:])"
    r"|(?<=host=')[^']+|\b[a-z][\w-]*(?:\.[\w-]+)*(?<!\.py)(?<!\.cc)(?<!\.cpp)(?=:\d{4,5}\b)",
    re.IGNORECASE,
)
# From the root, the home folder or a folder already removed. A quoted path may hold spaces.
_PATH = re.compile(r"""(?<=['"`])(?:~|\[path\])?/[^'"`\n]+|(?<![\w/\]])(?<!:(?=//))(?:~|\[path\])?/[^\s'"`,;)]+""")


@dataclass(frozen=True)
class Stage:
    """The outcome of one stage of the self-test."""

    name: str
    result: Result
    detail: str


@dataclass
class SelftestSummary:
    """What the self-test found: facts `about` the machine, and each stage's outcome."""

    about: dict[str, Any]
    stages: list[Stage] = field(default_factory=list)

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        """Record and report a stage. `passed` is None for a stage that was not run."""
        result: Result = "not-run" if passed is None else "passed" if passed else "failed"
        self.stages.append(Stage(name, result, redact(detail)))
        inform(f"{result:<8} {name:<17} {detail}")

    def count(self, result: Result) -> int:
        return sum(stage.result == result for stage in self.stages)

    @property
    def passed(self) -> bool:
        return self.count("failed") == 0 and self.count("passed") > 0

    def summary(self) -> str:
        return f"{self.count('passed')} stages passed, {self.count('failed')} failed, {self.count('not-run')} not run."

    def to_json(self) -> str:
        stages = [asdict(stage) for stage in self.stages]
        return json.dumps({"format_version": 2, "passed": self.passed, **self.about, "stages": stages}, indent=2)


def redact(text: str) -> str:
    """Take out what could identify the machine or its owner."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 6:
            text = text.replace(value, "[key]")
    text = _URL.sub("[host]", text)
    # These first, since a pattern cannot tell where a path with spaces ends.
    folders = {str(Path.home()), str(Path.cwd()), sys.prefix, tempfile.gettempdir(), *os.environ.values()}
    for folder in sorted((each for each in folders if each.startswith("/") and " " in each), key=len, reverse=True):
        text = text.replace(folder, "[path]")
    text = _PATH.sub("[path]", text)
    host = socket.gethostname()
    text = re.sub(rf"(?<![\w-])(?:{re.escape(host)}|{re.escape(host.split('.')[0])})(?![\w-])[\w.]*", "[host]", text)
    if user := os.environ.get("USER"):
        text = re.sub(rf"(?<![\w-]){re.escape(user)}(?![\w-])", "[user]", text)
    return _ADDRESS.sub("[host]", text)
