"""Run a user's reward in a child process, as training does.

There it has a main thread to time itself out in and no notebook's event loop, what it imports is read anew for each
evaluation, and what it prints stays out of `--json`.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.user import Answer, UserFunction, load_reward
from htsr_npu.stack.devices.host_process import HostProcess

# Python takes a compiled file for current after an edit of the same length within the same second.
_VARIABLES = {"PYTHONDONTWRITEBYTECODE": "1"}
_loaded: UserFunction


@dataclass(frozen=True)
class OwnReward:
    """A reward that a child has loaded. `label` names its file and its function."""

    label: str
    child: HostProcess = field(repr=False)

    def score(self, answers: Sequence[Answer]) -> list[dict[str, float]]:
        scores: list[dict[str, float]] = self.child.call(f"{__name__}:_score", answers)
        return scores


@contextmanager
def own_reward(file: Path, name: str | None, kwargs: Mapping[str, Any]) -> Iterator[OwnReward]:
    """Load the reward for the block."""
    with HostProcess(_VARIABLES) as child:
        yield OwnReward(child.call(f"{__name__}:_load", file, name, kwargs), child)


def _load(file: Path, name: str | None, kwargs: Mapping[str, Any]) -> str:
    global _loaded
    sys.path.append(str(Path.cwd()))
    _loaded = load_reward(file, name, kwargs)
    return _loaded.label


def _score(answers: Sequence[Answer]) -> list[dict[str, float]]:
    try:
        return _loaded.score(answers)
    except HtsrError as problem:
        lines = [str(problem), "The model's answers are kept, so it will not be asked again."]
        if _loaded.form != "verl" and any(each.tokens is None for each in answers):
            lines.append("Some came without a count of their tokens, so their response_length is None.")
        raise HtsrError("\n".join(lines)) from None
