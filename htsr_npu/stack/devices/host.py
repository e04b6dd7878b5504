"""Ask a vendor's tools and files about the host. An empty string means that there is no answer."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

TOOL_SECONDS = 30


def older(version: str, than: str) -> bool:
    """Compare by major and minor number, since Huawei's 25.3.rc1 and 25.5.t3.b001 follow no scheme after those."""
    have, want = ([int(part) for part in re.findall(r"\d+", each)[:2]] for each in (version, than))
    return have < want


def output_of(*command: str, environ: Mapping[str, str] = os.environ) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TOOL_SECONDS, check=True, env=environ)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout


def find_in(text: str, pattern: str) -> str:
    """The pattern's first group, where it first matches."""
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""


def find_in_file(file: Path, pattern: str) -> str:
    return find_in(file.read_text(errors="replace"), pattern) if file.is_file() else ""
