"""Readers for the output of `npu-smi info` and `nvidia-smi`."""

import re
from dataclasses import dataclass
from itertools import pairwise

NVIDIA_QUERY = ("--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")

_BUS_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|NA", re.IGNORECASE)
_A2_NAME = re.compile(r"(Ascend)?910B\d\S*|.*A2G.*")
_A3_NAME = re.compile(r"Ascend910_93.*")


@dataclass(frozen=True)
class Chip:
    """One schedulable device: a GPU, or one die of an NPU card. `family` is None if it is not supported."""

    name: str
    family: str | None
    memory_mib: int | None = None
    uuid: str = ""


def parse_npu_smi(output: str) -> list[Chip]:
    """A die takes two rows: its name, then its bus id and memory. Process rows have no bus id."""
    has_physical_ids = "Phy-ID" in output
    rows = [
        [cell.strip() for cell in line.strip().strip("|").split("|")] for line in output.splitlines() if "|" in line
    ]
    chips = []
    for above, row in pairwise(rows):
        card = re.fullmatch(r"\d+\s+(\S+)", above[0])
        if card and len(row) >= 3 and _BUS_ID.fullmatch(row[1]):
            totals = re.findall(r"/\s*(\d+)", row[-1])
            chips.append(Chip(card[1], _npu_family(card[1], has_physical_ids), max(map(int, totals), default=None)))
    return chips


def _npu_family(name: str, has_physical_ids: bool) -> str | None:
    if _A3_NAME.fullmatch(name) or (name == "Ascend910" and has_physical_ids):
        return "a3"
    # A bare 910B is the first generation, with 32 GB.
    return "a2" if _A2_NAME.fullmatch(name) else None


def parse_nvidia_smi(output: str) -> list[Chip]:
    rows = re.finditer(r"^\s*\d+,\s*(\S+),\s*(.+),\s*(\S+)(?: MiB)?\s*$", output, re.MULTILINE)
    return [Chip(row[2], "cuda", int(row[3]) if row[3].isdigit() else None, uuid=row[1]) for row in rows]
