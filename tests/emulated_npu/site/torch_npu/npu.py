"""`torch.npu`. It has only names that the real module has, so that a call which works here exists there."""

import os
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import _emulated_npu as _C
import torch
from torch import accelerator as _accelerator

_NAME = "Ascend910_9382-emulated"
_initialized_in: int | None = None


def _lazy_init() -> None:
    global _initialized_in
    if _is_in_bad_fork():
        raise RuntimeError("Cannot re-initialize NPU in forked subprocess. Use the 'spawn' start method.")
    if _initialized_in is None:
        if not is_available():
            raise RuntimeError("No NPU is visible to this process.")
        _initialized_in = os.getpid()
        title = Path("/proc/self/cmdline").read_text()
        _C.note("process\t" + " ".join(title.replace("\0", " ").split())[:100])


init = _lazy_init


def _is_in_bad_fork() -> bool:
    return _initialized_in not in (None, os.getpid())


def is_initialized() -> bool:
    return _initialized_in == os.getpid()


def device_count() -> int:
    return len(_C.visible_dies())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    _lazy_init()
    return _C.current_device()


def _index(where) -> int:
    if isinstance(where, str | torch.device):
        where = torch.device(where)
        if where.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {where}")
        where = where.index
    return current_device() if where is None else where


def set_device(device) -> None:
    _lazy_init()
    _C.set_device(_index(device))


class device:
    def __init__(self, device) -> None:
        self.idx = _index(device)

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        if self.idx >= 0:
            set_device(self.idx)

    def __exit__(self, *_) -> None:
        torch._C._accelerator_exchangeDevice(self.prev_idx)


def get_device_name(device_name=None) -> str:
    return _NAME


def get_device_properties(device_name=None) -> SimpleNamespace:
    return SimpleNamespace(name=_NAME, total_memory=mem_get_info(device_name)[1])


def get_device_capability(device=None) -> None:
    """The real one has none either."""


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


# Streams and events


class Stream(torch.Stream):
    def __new__(cls, device=None, priority=0):
        return super().__new__(cls, torch.device("npu", _index(device)), priority=priority)


class Event(torch.Event):
    def __new__(cls, enable_timing=False, blocking=False, interprocess=False):
        return super().__new__(cls, "npu", enable_timing=enable_timing)


def current_stream(device=None) -> torch.Stream:
    return _accelerator.current_stream(_index(device))


def default_stream(device=None) -> torch.Stream:
    return torch.Stream(stream_id=0, device_index=_index(device), device_type=current_stream().device_type)


set_stream = _accelerator.set_stream


@contextmanager
def _on_stream(chosen):
    before = current_stream()
    set_stream(chosen)
    try:
        yield
    finally:
        set_stream(before)


def stream(stream):
    return nullcontext() if stream is None else _on_stream(stream)


def synchronize(device=None) -> None:
    _accelerator.synchronize(_index(device))


def is_current_stream_capturing() -> bool:
    return False


# Memory. Nothing is cached, so what is reserved is what is allocated.


def _of_device(function):
    return lambda device=None: function(_index(device))


memory_stats = _of_device(_accelerator.memory_stats)
memory_allocated = _of_device(_accelerator.memory_allocated)
memory_reserved = _of_device(_accelerator.memory_reserved)
max_memory_allocated = _of_device(_accelerator.max_memory_allocated)
max_memory_reserved = _of_device(_accelerator.max_memory_reserved)
reset_peak_memory_stats = _of_device(_accelerator.reset_peak_memory_stats)
mem_get_info = _of_device(torch._C._accelerator_getMemoryInfo)
memory = sys.modules[__name__]


def empty_cache() -> None:
    if is_initialized():
        _accelerator.empty_cache()


def ipc_collect() -> None:
    _lazy_init()


def _set_allocator_settings(settings: str) -> None:
    _C.note(f"allocator\t{settings}")


# Random numbers


def manual_seed(seed: int) -> None:
    _C.default_generator(_C.current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _C.default_generator(index).manual_seed(int(seed))


def initial_seed() -> int:
    return _C.default_generator(current_device()).initial_seed()


def get_rng_state(device="npu") -> torch.Tensor:
    return _C.default_generator(_index(device)).get_state()


def set_rng_state(new_state: torch.Tensor, device="npu") -> None:
    _C.default_generator(_index(device)).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


class mstx:
    """The profiler's marks, which nothing records."""

    range_start = staticmethod(lambda message, stream=None, domain="default": 0)
    range_end = staticmethod(lambda range_id, domain="default": None)
    mstx_range = staticmethod(lambda msg, stream=None, domain="default": lambda function: function)
