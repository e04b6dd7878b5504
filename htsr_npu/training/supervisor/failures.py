"""Turn a failure that a worker has recorded into the error that the user sees, with its remedy."""

from pathlib import Path

from htsr_npu.runs.events import EventKind
from htsr_npu.stack.log_patterns import NOT_FINITE, FailurePattern, RunFailure

_SELF_CHECK = FailurePattern(
    "",
    "The run stopped itself, because a self-check failed",
    "A restart would not help. If you report this, attach the file that `htsr-npu selftest` writes.",
)
REWARD_NOT_FINITE = FailurePattern(
    "",
    "A reward gave a NaN or an infinity",
    "Make the reward return a finite score for every answer, however odd. A restart would not help.",
)
_EXPLANATIONS = {
    EventKind.WEIGHTS_DAMAGED: _SELF_CHECK,
    EventKind.SAMPLER_STALE: _SELF_CHECK,
    EventKind.SAMPLER_DRIFT: _SELF_CHECK,
    EventKind.NOT_FINITE: NOT_FINITE,
    EventKind.REWARD_NOT_FINITE: REWARD_NOT_FINITE,
    EventKind.BAD_INPUT: FailurePattern("", "The run cannot go on with these settings or files", ""),
}


def failure_of(kind: EventKind, message: str, log: Path) -> RunFailure:
    """The error for a recorded failure. No restart is tried after one."""
    explained = _EXPLANATIONS[kind].fault(message.splitlines(), log)
    return RunFailure(str(explained), may_pass=False, kind=kind.value)
