"""Run a process tree, and end all of it and nothing else."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType

from htsr_npu._base import watchdog
from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import STOP_SIGNALS


class Stopped(HtsrError):
    """The user or a scheduler asked the run to end."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. What was saved so far is kept.")
        self.exit_code = 128 + number


def torchrun(ranks: int) -> list[str]:
    """The start of a command that runs on each rank of this node, meeting on loopback."""
    return [sys.executable, "-m", "htsr_npu.stack.torch_store", f"--nproc-per-node={ranks}"]


class Session:
    """A command in a session of its own. None of that session's processes outlives this process."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], log: Path, append: bool = False, takes_input: bool = False
    ) -> None:
        with log.open("ab" if append else "wb") as output:
            source = subprocess.PIPE if takes_input else subprocess.DEVNULL
            self.child = subprocess.Popen(
                command, env=env, stdin=source, stdout=output, stderr=output, start_new_session=True
            )
            watch = [sys.executable, "-m", watchdog.__name__, str(self.child.pid)]
            self._guard = subprocess.Popen(
                watch, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )

    def end(self, grace: float) -> None:
        """End all its processes, which get `grace` seconds to do so themselves. Call this once."""
        watchdog.end_session(self.child.pid, grace=grace)
        self._guard.kill()
        self._guard.communicate()
        if self.child.stdin:
            self.child.stdin.close()
        self.child.wait()


def process_tree(
    command: Sequence[str],
    env: Mapping[str, str],
    log: Path,
    append: bool = False,
    on_sigterm: Callable[[], None] | None = None,
) -> AbstractContextManager["subprocess.Popen[bytes]"]:
    """Start `command` in a session of its own, for a `with` block that ends it."""
    return ending(Session(command, env, log, append), on_sigterm)


@contextmanager
def ending(session: Session, on_sigterm: Callable[[], None] | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """However the block ends, no process of the session outlives it.

    The first SIGTERM only calls `on_sigterm`, if there is one.
    """

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal on_sigterm
        if number != signal.SIGTERM or on_sigterm is None:
            raise Stopped(number)
        ask, on_sigterm = on_sigterm, None
        ask()

    # Where a hang-up is ignored, it stays so.
    watched = [s for s in _catchable(*STOP_SIGNALS) if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, stop) for number in watched}
    grace = watchdog.GRACE_SECONDS
    try:
        yield session.child
    except (Stopped, KeyboardInterrupt) as stopped:
        if not isinstance(stopped, Stopped) or stopped.exit_code == 128 + signal.SIGINT:
            grace = watchdog.CTRL_C_GRACE_SECONDS
        raise
    finally:
        # A second Ctrl-C must not cut the clean-up short.
        for number in watched:
            signal.signal(number, signal.SIG_IGN)
        session.end(grace)
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def outliving_the_terminal() -> Iterator[None]:
    """Let the block go on after a hang-up."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in _catchable(signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _catchable(*numbers: signal.Signals) -> tuple[signal.Signals, ...]:
    """Only the main thread may handle signals. On another, the watchdog ends the tree if this process ends."""
    return numbers if threading.current_thread() is threading.main_thread() else ()
