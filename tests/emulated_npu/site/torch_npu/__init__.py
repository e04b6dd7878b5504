"""A stand-in for Huawei's torch_npu: the device `npu` in host memory, with CPU kernels and the device's rules."""

# ruff: noqa: E402, I001
import os
from importlib.metadata import version

# If this package is imported before torch, torch must not try to load it again.
_autoload_before = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
import torch
import torch.distributed as dist
from torch.utils.checkpoint import DefaultDeviceType

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = _autoload_before

# Like the real extension, this links to a library that only CANN's set_env.sh puts on the path.
import _emulated_npu as _C
from torch_npu import npu, profiler  # noqa: F401
from torch_npu.fused import *  # noqa: F403

__version__ = version("torch-npu")


def _autoload() -> None:
    """torch's entry point. The import has done the work."""


def _hccl(store: dist.Store, rank: int, ranks: int, timeout: object) -> object:
    return _C.hccl_over(dist.ProcessGroupGloo(store, rank, ranks, timeout))


torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
dist.Backend.register_backend("hccl", _hccl, devices=["npu"])
dist.is_hccl_available = lambda: True
DefaultDeviceType.set_device_type("npu")
