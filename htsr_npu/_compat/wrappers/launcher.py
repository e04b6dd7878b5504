"""What `htsr_npu.launcher` and the launcher's neighbours offered."""

import sys
from typing import TextIO

from htsr_npu._base.progress import Progress, report

NOT_SHARED = "Each answer computes its prompt anew, as in verl's own engine, because"


def say(line: str, stream: TextIO | None = None, keep: bool = True) -> None:
    if stream in (None, sys.stderr):
        report(Progress("info" if keep else "log", line))
    else:
        print(line, file=stream, flush=True)
