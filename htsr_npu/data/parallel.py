"""Map over processes, in order, with only a few jobs in flight."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from htsr_npu.errors import HtsrError

MOST_WORKERS = 16
# Starting a worker takes as long as drawing about this many plots.
JOBS_WORTH_A_WORKER = 20
AHEAD = 4

Job = TypeVar("Job")
Result = TypeVar("Result")


def workers_for(jobs: int) -> int:
    return max(1, min(len(os.sched_getaffinity(0)), MOST_WORKERS, jobs // JOBS_WORTH_A_WORKER))


def in_order(function: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Generator[Result, None, None]:
    if workers == 1:
        yield from map(function, jobs)
        return
    # Not forked, since pyarrow and the progress bar have threads. Ctrl-C is for the parent to act on.
    context, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    pending: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(workers, context, signal.signal, deaf) as pool:
        try:
            for job in jobs:
                pending.append(pool.submit(function, job))
                if len(pending) >= AHEAD * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise HtsrError("A worker was killed, perhaps for want of memory. Try fewer --workers.") from None
