"""A reward for answers in mathematics, which math-verify compares by value.

A comparison may never end, as with a tower of powers, and no thread can be stopped. So it runs in a child process,
which the system ends when its time is up.
"""

import importlib.util
import json
import logging
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.reward import Parts, Reward
from htsr_npu.rewards.text import within_budget

# Of the processor's time and not the clock's, so that a busy machine gives the same scores.
COMPARISON_SECONDS = 5
COMPARISON_BYTES = 1 << 30
LONGEST_FORMULA = 1000
# By default math-verify rounds to 6, and takes all small numbers for equal.
DECIMALS = 15
_WORD = re.compile(r"\s*(?:\\text\{)?\s*([A-Za-z]{3,})\s*\}?\s*")
_BOX = re.compile(r"\\boxed\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def last_box(text: str) -> str | None:
    """What the last `\\boxed{}` holds, or None if there is none or it is not closed."""
    start, depth = max((box.end() for box in _BOX.finditer(text)), default=0), 1
    for brace in _BRACE.finditer(text, start) if start else ():
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return text[start : brace.start()]
    return None


def true_formula(truth: str) -> str:
    """The result of a ground truth, which is a formula, or a solution that marks one. Raises if it has none."""
    if importlib.util.find_spec("math_verify") is None:
        raise HtsrError("answers in mathematics are scored by math-verify; install it with: pip install math-verify")
    formula = last_box(str(truth)) or str(truth).rpartition("####")[2]
    if not 0 < len(formula.strip()) <= LONGEST_FORMULA:
        raise HtsrError(f"the ground truth has no formula of up to {LONGEST_FORMULA} characters")
    return formula


def mathematics(answer: str, truth: str, depth: int | None) -> Parts:
    """Score 1 if the last box holds the ground truth's value, and otherwise 0."""
    expected, stated = true_formula(truth), last_box(answer) or ""
    # Of a box within the box, math-verify would read that alone.
    valid = bool(stated.strip()) and len(stated) <= LONGEST_FORMULA and "\\fbox" not in stated
    right = float(valid and _is_same(expected, stated))
    reasoning = answer.replace(f"\\boxed{{{stated}}}", "", 1) if valid else answer
    return within_budget({"score": right, "valid": float(valid), "verdict": right}, reasoning, depth)


def _is_same(expected: str, stated: str) -> bool:
    words = _WORD.fullmatch(expected), _WORD.fullmatch(stated)
    if words[0] and words[1]:
        # As a product of its letters, a word would equal its anagrams.
        return words[0][1].lower() == words[1][1].lower()
    return stated.split() == expected.split() or _judge(os.getpid()).agrees(expected, stated)


class _Judge:
    """The child that compares, one pair at a time. It ends with its input, and is started anew after a timeout."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._child: subprocess.Popen[str] | None = None

    def agrees(self, expected: str, stated: str) -> bool:
        with self._turn:
            child, self._child = self._child, None
            if child is None or child.poll() is not None:
                child = _started()
            assert child.stdin and child.stdout
            print(json.dumps([expected, stated]), file=child.stdin, flush=True)
            if verdict := child.stdout.readline():
                self._child = child
            else:
                child.communicate()
            return verdict == "True\n"


@cache
def _judge(process: int) -> _Judge:
    """One for each process, since a fork would share its parent's pipes."""
    return _Judge()


def _started() -> "subprocess.Popen[str]":
    # The working folder may hold a reward called math.py, so the child searches only where this process does.
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
    command = [sys.executable, "-c", program, *filter(None, sys.path)]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    if not (child.stdout and child.stdout.readline()):
        child.communicate()
        raise HtsrError("math-verify could not be loaded, for the reason above. Install it anew.")
    return child


def _serve() -> None:
    import psutil
    from math_verify import LatexExtractionConfig, parse, verify

    def value_of(formula: str) -> list[object]:
        boxed = f"\\boxed{{{formula.strip().strip('$')}}}"
        return parse(boxed, [LatexExtractionConfig()], "no_fallback", "first_match", parsing_timeout=None)

    verdicts, sys.stdout = sys.stdout, sys.stderr
    logging.disable()
    most = psutil.Process().memory_info().data + COMPARISON_BYTES
    # A lower limit may be in force already.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    print("ready", file=verdicts, flush=True)
    for line in sys.stdin:
        # With no handler, its signal ends the process even within one long multiplication.
        signal.setitimer(signal.ITIMER_PROF, COMPARISON_SECONDS)
        expected, stated = map(value_of, json.loads(line))
        print(bool(verify(expected, stated, DECIMALS, timeout_seconds=None)), file=verdicts, flush=True)


REWARDS = {"math": Reward(mathematics, read_truth=true_formula)}
