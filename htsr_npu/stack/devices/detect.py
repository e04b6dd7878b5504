"""Choose `npu`, `cuda` or `cpu`, and list the devices that a process may use."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.stack.devices.limits import usable_memory
from htsr_npu.stack.devices.smi import NVIDIA_QUERY, Chip, parse_npu_smi, parse_nvidia_smi

KINDS = ("npu", "cuda", "cpu")
SMI_SECONDS = 30


@dataclass(frozen=True)
class Hardware:
    """The visible chips. `note` says why some are hidden, and `refusal` why no run may start."""

    kind: str
    chips: tuple[Chip, ...]
    renumbered: bool = False
    note: str = ""
    refusal: str = ""

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(chip.name for chip in self.chips))
        text = f"{len(self.chips)} x {names}" if self.chips else f"no {self.kind} device"
        return f"{text} ({self.note})" if self.note else text


def chosen_kind(environ: Mapping[str, str]) -> str | None:
    choice = environ.get("HTSR_DEVICE", "").strip().lower()
    if choice not in (*KINDS, "", "auto"):
        raise UsageError(f"HTSR_DEVICE is {choice!r}. Set it to one of {', '.join(KINDS)}, or unset it.")
    return choice if choice in KINDS else None


def detect(environ: Mapping[str, str] = os.environ) -> Hardware:
    """`HTSR_DEVICE` wins, even where that device is absent. Otherwise take the first kind with a visible device."""
    if kind := chosen_kind(environ):
        return probe(kind, environ)
    return next(hardware for kind in KINDS if (hardware := probe(kind, environ)).chips or hardware.refusal)


def probe(kind: str, environ: Mapping[str, str]) -> Hardware:
    if kind == "cpu":
        return Hardware(kind, (Chip(f"{platform.machine()} CPU", "cpu", usable_memory() >> 20),))
    try:
        if kind == "npu":
            variable, select = "ASCEND_RT_VISIBLE_DEVICES", _visible_dies
            chips = parse_npu_smi(_run_smi("npu-smi", ("info",), environ))
        else:
            variable, select = "CUDA_VISIBLE_DEVICES", _visible_gpus
            chips = parse_nvidia_smi(_run_smi("nvidia-smi", NVIDIA_QUERY, environ))
    except HtsrError as error:
        return Hardware(kind, (), note=str(error))
    if variable not in environ:
        return Hardware(kind, tuple(chips))
    try:
        indices = select(environ[variable], chips)
    except HtsrError as error:
        note = f"{variable}={environ[variable]!r} hides every device"
        return Hardware(kind, (), note=note, refusal=f"{note}.\n{error}")
    note = f"{variable}={environ[variable]!r} leaves {len(indices)} of {len(chips)}"
    return Hardware(kind, tuple(chips[i] for i in indices), indices != list(range(len(indices))), note)


def _run_smi(tool: str, arguments: tuple[str, ...], environ: Mapping[str, str]) -> str:
    path = shutil.which(tool, path=environ.get("PATH"))
    if path is None:
        raise HtsrError(f"{tool} is not on PATH")
    try:
        done = subprocess.run(
            [path, *arguments], capture_output=True, text=True, errors="replace", timeout=SMI_SECONDS, env=environ
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HtsrError(f"{tool} failed: {error}") from None
    if done.returncode:
        raise HtsrError(f"{tool} exited with {done.returncode}: {' '.join((done.stdout + done.stderr).split())[:200]}")
    return done.stdout


def _visible_dies(listing: str, chips: list[Chip]) -> list[int]:
    # torch_npu stops at the first character that is no digit or comma, a space included.
    read = re.split(r"[^0-9,]", listing)[0]
    dies = _up_to_first_invalid([int(entry) if entry else None for entry in read.split(",")], len(chips))
    if any(first >= second for first, second in pairwise(dies)):
        raise HtsrError(f"List each die once, in ascending order: {','.join(map(str, sorted(set(dies))))}")
    return dies


def _visible_gpus(listing: str, chips: list[Chip]) -> list[int]:
    def index(entry: str) -> int | None:
        if entry.isdecimal():
            return int(entry)
        matches = [i for i, chip in enumerate(chips) if entry.startswith("GPU-") and chip.uuid.startswith(entry)]
        return matches[0] if len(matches) == 1 else None

    gpus = _up_to_first_invalid([index(entry.strip()) for entry in listing.split(",")], len(chips))
    if len(set(gpus)) < len(gpus):
        raise HtsrError("List each GPU once.")
    return gpus


def _up_to_first_invalid(entries: list[int | None], count: int) -> list[int]:
    valid: list[int] = []
    for entry in entries:
        if entry is None or entry >= count:
            break
        valid.append(entry)
    return valid
