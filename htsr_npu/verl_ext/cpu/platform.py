"""A CPU as one of verl's platforms, chosen with VERL_PLATFORM=cpu."""

import ctypes
import resource
from contextlib import AbstractContextManager, nullcontext

import psutil
import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry

# Getting this much back takes up to a second in a virtual machine, and a step would need it again at once.
KEPT_BYTES = 1 << 30
# By process, since workers are forked.
_resident_after_release: dict[int, int] = {}


def _nothing(*_: object, **__: object) -> None:
    """For the calls that manage a device's memory, streams or profiler."""


def release_freed_memory(keep_bytes: int = KEPT_BYTES) -> None:
    """Give back the freed memory that glibc keeps, so that the process of the step's next phase can use it.

    It does so the first time, and then only if the process has grown by more than `keep_bytes` since.
    """
    process = psutil.Process()
    if process.memory_info().rss > _resident_after_release.get(process.pid, -KEPT_BYTES) + keep_bytes:
        ctypes.CDLL(None).malloc_trim(0)
        _resident_after_release[process.pid] = process.memory_info().rss


class _CpuModule:
    """`torch.cpu`, with the calls that verl expects of `torch.cuda`."""

    empty_cache = staticmethod(release_freed_memory)
    ipc_collect = reset_peak_memory_stats = _nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    get_rng_state = staticmethod(torch.get_rng_state)
    set_rng_state = staticmethod(torch.set_rng_state)

    def __getattr__(self, name: str) -> object:
        return getattr(torch.cpu, name)

    def get_device_name(self, *_: object) -> str:
        return "CPU"

    def memory_allocated(self, *_: object) -> int:
        return psutil.Process().memory_info().rss

    def max_memory_allocated(self, *_: object) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated

    def mem_get_info(self, *_: object) -> tuple[int, int]:
        memory = psutil.virtual_memory()
        return memory.available, memory.total


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    """Answers verl's questions about its device for a CPU, on which the ranks talk over gloo."""

    device_name = vendor_name = "cpu"
    device_module = _CpuModule()

    set_device = synchronize = set_allocator_settings = empty_cache = _nothing
    profiler_start = profiler_stop = cudart = _nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        """Never detected, so that a broken accelerator cannot fall back to it."""
        return False

    def current_device(self) -> str:
        """verl passes this to `Tensor.to`, where a number would mean a GPU."""
        return "cpu"

    def device_count(self) -> int:
        return 1

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def visible_devices_envvar(self) -> str:
        return "HTSR_CPU_VISIBLE_DEVICES"

    def ray_resource_name(self) -> str:
        """verl counts only GPU and NPU resources, so the CPU profile declares its ranks to Ray as GPUs."""
        return "GPU"

    def ray_noset_envvars(self) -> list[str]:
        return []

    def is_ipc_supported(self) -> bool:
        return False

    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()
