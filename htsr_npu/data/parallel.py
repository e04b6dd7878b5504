"""Run jobs in worker processes, and give their results in order, with only a few in flight.

The workers are plain child processes. Those of `multiprocessing` would run the caller's script again, and a fork is not
safe beside the threads of pyarrow, a progress bar or a notebook.
"""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import TypeVar, cast

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.limits import usable_cores

MOST_WORKERS = 16
# Starting a worker takes as long as drawing about this many plots.
JOBS_WORTH_A_WORKER = 20
AHEAD = 4

Job = TypeVar("Job")
Result = TypeVar("Result")


def workers_for(jobs: int) -> int:
    """How many workers are worth starting for so many plots."""
    return max(1, min(usable_cores(), MOST_WORKERS, jobs // JOBS_WORTH_A_WORKER))


def in_order(function: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Generator[Result, None, None]:
    """The result of `function` for each job. With one worker, the work is done in this process."""
    if workers == 1:
        yield from map(function, jobs)
        return
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def run(job: Job) -> Result:
        worker = idle.get()
        try:
            return _call(worker, function, job)
        finally:
            idle.put(worker)

    pending: deque[Future[Result]] = deque()
    # The workers end first, which frees the threads that wait for them.
    with ThreadPoolExecutor(workers) as threads, ExitStack() as stack:
        for _ in range(workers):
            idle.put(stack.enter_context(_worker()))
        for job in jobs:
            pending.append(threads.submit(run, job))
            if len(pending) >= AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _worker() -> Iterator["subprocess.Popen[bytes]"]:
    script = getattr(sys.modules["__main__"], "__file__", None)
    program = f"import sys; sys.path[:] = sys.argv[1:]; from htsr_npu.data.worker import serve; serve({script!r})"
    # In a session of its own, since Ctrl-C is for the parent to act on.
    worker = subprocess.Popen(
        [sys.executable, "-c", program, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        yield worker
    finally:
        # A job that was cut off leaves bytes that can no longer be sent.
        with suppress(BrokenPipeError), worker:
            worker.kill()


def _call(worker: "subprocess.Popen[bytes]", function: Callable[[Job], Result], job: Job) -> Result:
    assert worker.stdin
    assert worker.stdout
    # Pickled twice, so that the worker takes all of it even if it cannot load it.
    request = pickle.dumps(pickle.dumps((function, job)))
    try:
        worker.stdin.write(request)
        worker.stdin.flush()
        error, traceback, result = pickle.load(worker.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        raise HtsrError("A worker was killed, perhaps for want of memory. Try fewer --workers.") from None
    if error:
        raise error from RuntimeError(f"In a worker:\n{traceback}")
    return cast(Result, result)
