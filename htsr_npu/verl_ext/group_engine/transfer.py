"""Move tensors between the host and a device so that the host seldom waits.

The host queues a device's work far ahead. A plain copy in either direction makes it wait until that queue is empty, and
the device then idles until the host has filled it again.
"""

from collections.abc import Sequence

import torch


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Queue a copy to the device. Only a copy from pinned memory can be queued."""
    if tensor.device.type != "cpu" or device.type in ("cpu", "meta"):
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def to_host(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Read tensors of one device back with a single wait. They arrive in their widest type, as parts of one tensor."""
    if not tensors:
        return []
    joined = torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
