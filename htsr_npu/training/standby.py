"""Start the trainer's process ahead of its run, so that it imports the training stack while doctor checks the run.

As a program, this is that process. Until it is given the run, it starts nothing and writes nothing.
"""

import gc
import importlib
import json
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from htsr_npu._base.process import Session
from htsr_npu.runs.events import METRICS_VARIABLE


class Standby:
    """Holds a process that has `program` imported, and can run it once."""

    _session: Session | None = None

    def prepare(self, program: str, env: Mapping[str, str]) -> None:
        """Start the process, unless that has been done."""
        if self._session is None:
            # A failed import is no event of a run that has not begun.
            without_run = {name: value for name, value in env.items() if name != METRICS_VARIABLE}
            command = [sys.executable, "-m", __name__, program]
            self._session = Session(command, without_run, Path(os.devnull), takes_input=True)

    def start(self, arguments: Sequence[str], env: Mapping[str, str], log: Path) -> Session | None:
        """Run the program, and give its session to the caller to end. None if no process is waiting."""
        if self._session is None or self._session.child.poll() is not None:
            return None
        session, self._session = self._session, None
        assert session.child.stdin
        with suppress(BrokenPipeError), session.child.stdin as pipe:
            pipe.write(json.dumps([list(arguments), dict(env), str(log)]).encode())
        return session

    def close(self) -> None:
        if self._session:
            self._session.end(grace=0)
            self._session = None


def _import(program: str) -> bool:
    # The collector would spend a fifth of the time on objects that all stay.
    gc.disable()
    try:
        module = importlib.import_module(program)
        if hasattr(module, "preload"):
            module.preload()
    except Exception:  # A broken package may raise anything.
        return False
    gc.freeze()
    gc.enable()
    # It runs again, as the main module.
    del sys.modules[program]
    return True


def _run_when_told(program: str) -> None:
    is_imported = _import(program)
    arguments, env, log = json.load(sys.stdin)
    os.environ.update(env)
    sys.stdout.flush()
    with Path(log).open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    if not is_imported:
        # Afresh, so that the error reaches the run's log and its events.
        os.execv(sys.executable, [sys.executable, "-m", program, *arguments])
    sys.argv[1:] = arguments
    runpy.run_module(program, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_when_told(sys.argv[1])
