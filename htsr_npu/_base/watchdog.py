"""End a session's processes. As a program, it does so when the launcher that holds its input has been killed."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

GRACE_SECONDS = 5
# Someone is waiting. A save that is cut short never counts, so a kill breaks nothing.
CTRL_C_GRACE_SECONDS = 1


def end_session(
    leader: int, signals: Sequence[int] = (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL), grace: float = GRACE_SECONDS
) -> None:
    """End every process of the session that `leader` leads, sending each signal in turn.

    The last signal is for processes that were starting as the one before was sent.
    """
    members: set[psutil.Process] = set()
    for number in signals:
        members |= _members(leader)
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        deadline = time.monotonic() + (GRACE_SECONDS if number == signal.SIGKILL else grace)
        while (members := set(filter(_is_alive, members))) and time.monotonic() < deadline:
            time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _members(leader: int) -> set[psutil.Process]:
    """The session holds orphans too. Its children hold those that left it, as torchrun's workers do."""
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if process not in members and os.getsid(process.pid) == leader and _is_alive(process):
                members |= {process, *process.children(recursive=True)}
    return members


if __name__ == "__main__":
    sys.stdin.read()
    # No grace: the run folder's lock went with the launcher, and another launch may be starting.
    end_session(int(sys.argv[1]), (signal.SIGKILL, signal.SIGKILL))
