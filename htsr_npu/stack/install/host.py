"""The versions of the driver, the chip and CANN. An empty string means that there is none."""

import os
import platform
import re
import shlex
import subprocess
from pathlib import Path

CANN_HOME = "/usr/local/Ascend/ascend-toolkit/latest"
# Each script that sets up CANN, by a variable that it sets.
CANN_SCRIPTS = {
    "ASCEND_HOME_PATH": "/usr/local/Ascend/ascend-toolkit/set_env.sh",
    "ATB_HOME_PATH": "/usr/local/Ascend/nnal/atb/set_env.sh",
}
# vllm-ascend's image for every A3 is built for this one.
A3_SOC = "ascend910_9391"
TOOL_SECONDS = 30


def older(version: str, than: str) -> bool:
    """By major and minor number, since Huawei's 25.3.rc1 and 25.5.t3.b001 follow no common scheme after those."""
    have, want = ([int(part) for part in re.findall(r"\d+", each)[:2]] for each in (version, than))
    return have < want


def driver_version(kind: str) -> str:
    if kind == "cuda":
        return _search(r"^(\d+\.\d\S*)", _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"))
    return _search(r"Version:\s*(\d\S*)", _output("npu-smi", "info"))


def chip_to_build_for() -> str:
    """vllm-ascend's SOC_VERSION, or nothing where its published wheel serves: that has an A2's kernels alone."""
    if stated := os.environ.get("SOC_VERSION", "").strip().lower():
        return "" if "910b" in stated else stated
    listing = _output("npu-smi", "info")
    return A3_SOC if "Ascend910_93" in listing or ("Phy-ID" in listing and "Ascend910 " in listing) else ""


def with_cann(command: list[str]) -> list[str]:
    """`command`, after those of CANN's scripts that the shell has not sourced."""
    scripts = [path for variable, path in CANN_SCRIPTS.items() if variable not in os.environ and Path(path).is_file()]
    # A sourced script inherits the arguments, and CANN's reject any that they do not know.
    line = " && ".join([*(f"source {shlex.quote(path)}" for path in scripts), f"exec {shlex.join(command)}"])
    return ["bash", "-c", line] if scripts else command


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
