"""Run a process tree, and end all of it and nothing else."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from htsr_npu.errors import HtsrError

GRACE_SECONDS = 8
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(HtsrError):
    """The user or a scheduler asked the run to end."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. What was saved so far is kept.")
        self.exit_code = 128 + number


def torchrun(ranks: int) -> list[str]:
    """The start of a command that runs on each rank of this node, meeting on loopback."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]


@contextmanager
def process_tree(command: Sequence[str], env: Mapping[str, str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `command` in a session of its own. However the block ends, no process of that session outlives it."""

    def stop(number: int, _: FrameType | None) -> None:
        raise Stopped(number)

    # Under nohup a hang-up is ignored, and stays so.
    watched = [s for s in STOP_SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    handlers = {number: signal.signal(number, stop) for number in watched}
    try:
        yield child
    finally:
        # A second Ctrl-C must not cut the clean-up short.
        for number in watched:
            signal.signal(number, signal.SIG_IGN)
        _end_session(child.pid)
        child.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _end_session(leader: int) -> None:
    members = _members(leader)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        _, alive = psutil.wait_procs(members, timeout=GRACE_SECONDS)
        members = {*alive, *_members(leader)}


def _members(leader: int) -> set[psutil.Process]:
    """The session holds orphans too. Its children hold those that left it, as torchrun's workers do."""
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members |= {process, *process.children(recursive=True)}
    return members
