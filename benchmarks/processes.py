"""Run a command, and measure the memory of its whole process tree."""

import compileall
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
LOOPBACK = [sys.executable, str(ROOT / "tests" / "loopback.py")]
TIMEOUT_SECONDS = 2 * 3600
SAMPLE_SECONDS = 0.5
RISE_BYTES = 32 << 20


def checkout_of(revision: str, folder: Path) -> Path:
    """Write out that revision's files, with the bytecode that an installed copy has."""
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=60)
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True, timeout=60)
    compileall.compile_dir(folder / "htsr_npu", quiet=1)
    return folder


def peak_gib(command: Sequence[Any], folder: Path | None = None, /, **variables: Any) -> float:
    """Run a command to its end, in `folder` if there is one, and give the peak memory of its processes together.

    That is the highest sum of their proportional set sizes, in which a shared page counts once.
    """
    env = os.environ | {name: str(value) for name, value in variables.items()}
    deadline, peak, highest_resident = time.monotonic() + TIMEOUT_SECONDS, 0, 0
    with psutil.Popen([*LOOPBACK, *map(str, command)], env=env, cwd=folder, stdout=sys.stderr) as process:
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.terminate()
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                # Proportional sizes cost so much to read that it slows the command. Resident ones say when to look.
                if (resident := sum(each.memory_info().rss for each in tree)) > highest_resident + RISE_BYTES:
                    peak = max(peak, sum(each.memory_full_info().pss for each in tree))
                    highest_resident = resident
            time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return round(peak / 2**30, 2)
