"""Scores a run's answers with a user's reward, one by one as the rollout finishes them."""

import asyncio
import math
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.user import Answer, UserFunction, load_reward

MOST_PROCESSES = 8
ANSWERS_COMPARED = 16

Scores = list[dict[str, float]]
_loaded: UserFunction


class Scorer:
    """Runs a plain function in child processes, and an async one in the caller's event loop.

    Ray gives a worker no main thread to score in. In any other, math-verify and whatever else times itself out with a
    signal raises, and many rewards catch that and score 0.
    """

    def __init__(
        self, path: Path | str, name: str | None, kwargs: Mapping[str, Any] = {}, served: Mapping[str, Any] = {}
    ) -> None:
        self._reward = load_reward(path, name, kwargs, served)
        self._children = ProcessPoolExecutor(
            min(MOST_PROCESSES, os.cpu_count() or 1),
            # A fork would inherit the locks of Ray's and torch's threads.
            multiprocessing.get_context("spawn"),
            initializer=_start_child,
            initargs=(path, name, self._reward.kwargs),
        )
        self._recent: deque[Answer] = deque(maxlen=ANSWERS_COMPARED)
        self._scored = 0

    async def __call__(self, answer: Answer) -> dict[str, float]:
        (parts,) = await self._score([answer])
        if self._reward.form == "batch":
            self._recent.append(answer)
            self._scored += 1
            # At each doubling, since a young policy's answers may all score the same.
            if self._scored >= ANSWERS_COMPARED and self._scored.bit_count() == 1:
                await self._require_independence(list(self._recent))
        return parts

    async def _score(self, answers: Sequence[Answer]) -> Scores:
        if self._reward.is_async:
            return await self._reward.score_async(answers)
        try:
            return await asyncio.wrap_future(self._children.submit(_score_in_child, answers))
        except BrokenProcessPool:
            raise RuntimeError(f"The process that ran {self._reward.label} has died.") from None

    async def _require_independence(self, answers: list[Answer]) -> None:
        """A reward that gives other scores when it is asked again, such as a judge, cannot be told."""

        async def alone() -> Scores:
            return [parts for (parts,) in await asyncio.gather(*(self._score([each]) for each in answers))]

        singly, together = await alone(), await self._score(answers)
        if _agree(singly, together):
            return
        for _ in range(3):
            if not (_agree(singly, await alone()) and _agree(together, await self._score(answers))):
                return
        raise HtsrError(
            f"{self._reward.label} scores an answer differently alone than among others, and verl hands it one answer "
            "at a time. Make each score depend on its own answer only. GRPO already compares the answers of a group."
        )


def _agree(some: Scores, others: Scores) -> bool:
    # A model that scores a padded batch rounds otherwise.
    return all(
        math.isclose(one["score"], other["score"], rel_tol=1e-2, abs_tol=1e-3)
        for one, other in zip(some, others, strict=True)
    )


def _start_child(path: Path | str, name: str | None, kwargs: Mapping[str, Any]) -> None:
    global _loaded
    # Back to the default: a process that the reward itself spawned could not import the reward's file.
    multiprocessing.set_start_method(None, force=True)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _loaded = load_reward(path, name, kwargs)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _score_in_child(answers: Sequence[Answer]) -> Scores:
    return _loaded.score(answers)
