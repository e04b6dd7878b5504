"""The memory and cores that this process may use. A container or a Slurm job has less than its host."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_memory() -> int:
    """The bytes of memory that the host and this process's control groups allow."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(size for (size,) in limits)])


def usable_cores() -> int:
    """The cores that this process's affinity and control groups allow."""
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in those files, for our control group and each above it. Version 2 has no named controllers."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.is_file() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (CGROUPS / controller / each for each in (group, *group.parents)):
                # A group without a limit lacks the file, or says "max".
                with suppress(OSError, ValueError):
                    yield [int(word) for name in files for word in (folder / name).read_text().split()]
