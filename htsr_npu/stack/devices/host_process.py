"""Runs functions that need torch but no accelerator, such as merging, in a child process that sees only the CPU.

torch and transformers import torch_npu wherever it is installed, and that fails in a shell that has not sourced CANN.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.kinds import all_kinds

VENDOR_MODULES = tuple(module for kind in all_kinds().values() for module in kind.torch_plugins)
CLEAN_UP_SECONDS = 1
POLL_SECONDS = 0.1
# The second keeps a file of the working folder, such as a reward named math.py, from standing in for a module.
_VARIABLES = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "PYTHONSAFEPATH": "1"}


class HostProcess:
    """A child that answers one call at a time, until it is closed."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        # Not multiprocessing, which would run a caller's script again in the child.
        self._child = subprocess.Popen(
            [sys.executable, "-m", __name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(variables or {}), **_VARIABLES},
        )
        self._turn = threading.Lock()

    def __enter__(self) -> "HostProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: str, *arguments: Any) -> Any:
        """The result of `function`, named as `module:name`. What it raises is raised here."""
        assert self._child.stdin and self._child.stdout
        with self._turn:
            try:
                pickle.dump((function, arguments), self._child.stdin)
                self._child.stdin.flush()
                result, error = pickle.load(self._child.stdout)
            except (EOFError, BrokenPipeError):
                raise HtsrError(
                    f"The process that ran {function} ended with exit code {self._child.wait()}. "
                    "A code of -9 usually means that the host ran out of memory."
                ) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(CLEAN_UP_SECONDS)
        self._child.kill()
        self._child.communicate()


def _end_with(parent: int) -> None:
    """A killed command's child must not go on writing where the next command does."""
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)


def _answer_calls() -> None:
    sys.modules.update(dict.fromkeys(VENDOR_MODULES))  # type: ignore[arg-type]
    # The parent decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            # An exit lets the function remove what it has half written.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
            try:
                reply = pickle.dumps((resolve_name(function)(*arguments), None))
            except (HtsrError, OSError) as error:
                reply = pickle.dumps((None, error))
            except Exception:
                # A library's own class of error would import that library in the parent.
                reply = pickle.dumps((None, RuntimeError(traceback.format_exc())))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    _answer_calls()
