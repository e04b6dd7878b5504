"""What npu-smi and CANN's files say about this machine."""

import os
import platform
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from htsr_npu.stack.devices.host import find_in_file, output_of
from htsr_npu.stack.devices.smi import Chip

CANN_HOME = "/usr/local/Ascend/ascend-toolkit/latest"
# Each script that sets up CANN, by a variable that it sets.
CANN_SCRIPTS = {
    "ASCEND_HOME_PATH": "/usr/local/Ascend/ascend-toolkit/set_env.sh",
    "ATB_HOME_PATH": "/usr/local/Ascend/nnal/atb/set_env.sh",
}

_BUS_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|NA", re.IGNORECASE)
_A2_NAME = re.compile(r"(Ascend)?910B\d\S*|.*A2G.*")
_A3_NAME = re.compile(r"Ascend910_93.*")


def parse_npu_smi(output: str) -> list[Chip]:
    """Read the dies from `npu-smi info`. Each takes two rows: its name, then its bus id and memory."""
    has_physical_ids = "Phy-ID" in output
    rows = [
        [cell.strip() for cell in line.strip().strip("|").split("|")] for line in output.splitlines() if "|" in line
    ]
    chips = []
    for above, row in pairwise(rows):
        card = re.fullmatch(r"\d+\s+(\S+)", above[0])
        # The rows of processes have no bus id.
        if card and len(row) >= 3 and _BUS_ID.fullmatch(row[1]):
            totals = re.findall(r"/\s*(\d+)", row[-1])
            chips.append(Chip(card[1], _family(card[1], has_physical_ids), max(map(int, totals), default=None)))
    return chips


def _family(name: str, has_physical_ids: bool) -> str | None:
    if _A3_NAME.fullmatch(name) or (name == "Ascend910" and has_physical_ids):
        return "a3"
    # A bare 910B is the first generation, with 32 GB.
    return "a2" if _A2_NAME.fullmatch(name) else None


def has_npu_card(card: int, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether npu-smi knows the card, which is what verl asks as its rollout starts."""
    return "Software Version" in output_of("npu-smi", "info", "-t", "board", "-i", str(card), environ=environ)


def cann_file(environ: Mapping[str, str] = os.environ) -> Path:
    """The file that verl reads CANN's version from, and fails without."""
    home = Path(environ.get("ASCEND_HOME_PATH", CANN_HOME))
    return home / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"


def cann_version(environ: Mapping[str, str] = os.environ) -> str:
    return find_in_file(cann_file(environ), r"^version=(\S+)")


def with_cann(command: list[str]) -> list[str]:
    """A command that runs `command` after those of CANN's scripts that the shell has not sourced."""
    scripts = [path for variable, path in CANN_SCRIPTS.items() if variable not in os.environ and Path(path).is_file()]
    # A sourced script inherits the arguments, and CANN's reject any that they do not know.
    line = " && ".join([*(f"source {shlex.quote(path)}" for path in scripts), f"exec {shlex.join(command)}"])
    return ["bash", "-c", line] if scripts else command
