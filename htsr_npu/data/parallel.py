"""Map over processes, in order, with only a few jobs in flight."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.limits import usable_cores

MOST_WORKERS = 16
# Starting a worker takes as long as drawing about this many plots.
JOBS_WORTH_A_WORKER = 20
AHEAD = 4

Job = TypeVar("Job")
Result = TypeVar("Result")


def workers_for(jobs: int) -> int:
    return max(1, min(usable_cores(), MOST_WORKERS, jobs // JOBS_WORTH_A_WORKER))


def in_order(function: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Generator[Result, None, None]:
    if workers == 1:
        yield from map(function, jobs)
        return
    pending: deque[Future[Result]] = deque()
    # Not forked, since pyarrow and the progress bar have threads.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_the_parent) as pool:
        try:
            for job in jobs:
                pending.append(pool.submit(function, job))
                if len(pending) >= AHEAD * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise HtsrError("A worker was killed, perhaps for want of memory. Try fewer --workers.") from None


def _follow_the_parent() -> None:
    """Ctrl-C is for the parent to act on. If it is killed, a worker would wait for jobs for ever."""

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_it, daemon=True).start()
