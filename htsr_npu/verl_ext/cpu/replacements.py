"""The parts of verl that assume an accelerator and have no hook, replaced where the platform is a CPU."""

import os
from datetime import timedelta
from functools import partial

import torch.distributed.fsdp
import verl.utils.distributed
import verl.utils.fsdp_utils
from verl.utils.device import get_device_name


def _start_gloo_group(timeout_second: int = 36000) -> tuple[int, int, int]:
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=timeout_second))
    return int(os.environ["LOCAL_RANK"]), torch.distributed.get_rank(), torch.distributed.get_world_size()


def replace_on_a_cpu() -> None:
    """Put the replacements in place, before `verl.workers` binds these names. On an accelerator, do nothing."""
    if get_device_name() != "cpu":
        return
    # verl would ask for the backend "cpu:gloo,cpu:gloo", which torch rejects.
    verl.utils.distributed.initialize_global_process_group = _start_gloo_group
    verl.utils.distributed.initialize_global_process_group_ray = partial(
        verl.utils.distributed.initialize_global_process_group_ray, backend="cpu:gloo"
    )
    # A separate reference model would be offloaded to pinned memory, which needs an accelerator's driver.
    verl.utils.fsdp_utils.CPUOffloadPolicy = lambda **_: torch.distributed.fsdp.OffloadPolicy()
