"""The program of a worker process of `parallel`: it answers each pickled call on its standard input with a result.

It ends when its standard input does, so it cannot outlive the process that started it.
"""

import io
import os
import pickle
import sys
import traceback
from multiprocessing.spawn import import_main_path
from typing import Any


class _Unpickler(pickle.Unpickler):
    """Imports the caller's script only if a job is defined there. Otherwise it needs no `__main__` guard."""

    def __init__(self, request: bytes, script: str | None) -> None:
        super().__init__(io.BytesIO(request))
        self._script = script

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and self._script:
            import_main_path(self._script)
        return super().find_class(module, name)


def serve(script: str | None) -> None:
    """Answer calls until there are no more."""
    # Whatever a library prints must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        while True:
            answers.write(_answer(pickle.load(sys.stdin.buffer), script))
            answers.flush()
    except (EOFError, pickle.UnpicklingError, BrokenPipeError):
        # The parent has gone, and nothing is left to flush.
        os._exit(0)


def _answer(request: bytes, script: str | None) -> bytes:
    """An exception or None, its traceback, and the result."""
    try:
        function, job = _Unpickler(request, script).load()
        return pickle.dumps((None, "", function(job)))
    except Exception as error:  # It is raised again in the parent.
        return pickle.dumps((error, traceback.format_exc(), None))
