"""Try a collective. As a program, it is one rank of those that its environment names."""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from htsr_npu.stack.devices import kind_named


def collective(device: torch.device, group: "dist.ProcessGroup | None" = None) -> tuple[bool, str]:
    """Sum a tensor over the ranks, and say whether the sum is right."""
    ranks = dist.get_world_size()
    values = torch.full((1 << 18,), dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values, group=group)
    return bool((values == ranks * (ranks + 1) / 2).all()), f"{dist.get_backend(group)} summed over {ranks} rank(s)"


def main(kind: str, backend: str, seconds: float) -> None:
    """Try both backends. verl uses gloo beside the device's own backend."""
    limit = timedelta(seconds=seconds)
    dist.init_process_group("gloo", timeout=limit)
    outcomes = [collective(torch.device("cpu"))]
    if kind_named(kind).is_accelerator:
        getattr(torch, kind).set_device(0)
        outcomes.append(collective(torch.device(kind, 0), dist.new_group(backend=backend, timeout=limit)))
    dist.destroy_process_group()
    if wrong := [detail for passed, detail in outcomes if not passed]:
        raise ArithmeticError(f"{wrong[0]}, and the sum is wrong")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
