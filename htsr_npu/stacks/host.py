"""The versions of the driver and of CANN. An empty string means that there is none."""

import os
import platform
import re
import subprocess
from pathlib import Path

CANN_HOME = "/usr/local/Ascend/ascend-toolkit/latest"
TOOL_SECONDS = 30


def older(version: str, than: str) -> bool:
    """By major and minor number, since Huawei's 25.3.rc1 and 25.5.t3.b001 follow no common scheme after those."""
    have, want = ([int(part) for part in re.findall(r"\d+", each)[:2]] for each in (version, than))
    return have < want


def driver_version(kind: str) -> str:
    if kind == "cuda":
        return _search(r"^(\d+\.\d\S*)", _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"))
    return _search(r"Version:\s*(\d\S*)", _output("npu-smi", "info"))


def has_npu_card(card: int) -> bool:
    """The question that verl asks as its rollout starts."""
    return "Software Version" in _output("npu-smi", "info", "-t", "board", "-i", str(card))


def cann_file() -> Path:
    """The file that verl reads the version from, and fails without."""
    home = Path(os.environ.get("ASCEND_HOME_PATH", CANN_HOME))
    return home / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"


def cann_version() -> str:
    return _search(r"^version=(\S+)", cann_file().read_text(errors="replace")) if cann_file().is_file() else ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=TOOL_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _search(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""
