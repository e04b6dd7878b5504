"""The first stages of the self-test, on each rank under torchrun. They need torch and transformers, and not verl."""

import json
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn import functional

from htsr_npu.models.loading import load_model
from htsr_npu.models.tiny import build_tiny_model
from htsr_npu.stack.devices import kind_named
from htsr_npu.training.cluster.collective import collective

# Relative to each tensor's norm. bfloat16 keeps about three digits, and a gradient passes through many roundings.
OPERATION_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 2e-2}
GRADIENT_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
OPERATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "matmul": lambda x: x @ x.transpose(-1, -2),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "silu": functional.silu,
    "attention": lambda x: functional.scaled_dot_product_attention(x, x.flip(-2), x, is_causal=True),
}
Outcome = tuple[bool, str]


def _error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float(((found.cpu().double() - expected).norm() / expected.norm()).nan_to_num(torch.inf))


def arithmetic(device: torch.device) -> Outcome:
    """Compare a few operations on the device with the CPU's in float64."""
    values = torch.randn(2, 4, 64, 128, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    errors = [
        (_error(operation(values.to(dtype).to(device)), operation(values)), tolerance, f"{name} in {dtype}")
        for name, operation in OPERATIONS.items()
        for dtype, tolerance in OPERATION_TOLERANCE.items()
    ]
    error, tolerance, name = max(errors, key=lambda each: each[0] / each[1])
    return error < tolerance, f"against the CPU's float64, the worst is {name}, off by {error:.1e} of {tolerance:.0e}"


def forward_backward(device: torch.device, dtype: torch.dtype, folder: Path) -> Outcome:
    """Compare a tiny model's gradient on the device with the CPU's in float64."""

    def gradient(where: torch.device, precision: torch.dtype) -> torch.Tensor:
        model = load_model(folder, precision).to(where)
        generator = torch.Generator().manual_seed(0)
        ids = torch.tensor([[1, *[model.config.image_token_id] * 4, *range(40, 70)]], device=where)
        pixels = torch.randn(16, 3 * 2 * 16 * 16, generator=generator).to(precision).to(where)
        grid, kinds = torch.tensor([[1, 4, 4]], device=where), (ids == model.config.image_token_id).int()
        model(
            input_ids=ids, labels=ids, pixel_values=pixels, image_grid_thw=grid, mm_token_type_ids=kinds
        ).loss.backward()
        return torch.cat([weight.grad.flatten().cpu() for weight in model.parameters() if weight.grad is not None])

    error = _error(gradient(device, dtype), gradient(torch.device("cpu"), torch.float64))
    return error < GRADIENT_TOLERANCE[dtype], f"a tiny Qwen3-VL's gradient in {dtype} is off the CPU's by {error:.1e}"


def main(kind: str, backend: str, dtype: str, folder: Path) -> None:
    """Run the stages on this rank. Rank 0 writes each outcome as a line of metrics."""
    device = torch.device(kind)
    if kind_named(kind).is_accelerator:
        device = torch.device(kind, int(os.environ["LOCAL_RANK"]))
        getattr(torch, kind).set_device(device)
    first = os.environ["RANK"] == "0"

    def report(outcome: Outcome) -> None:
        if first:
            with (folder / "metrics.jsonl").open("a") as file:
                print(json.dumps({"step": 0, "data": {"passed": outcome[0], "detail": outcome[1]}}), file=file)
        elif not outcome[0]:
            raise ArithmeticError(f"on {device}, {outcome[1]}")

    report(arithmetic(device))
    dist.init_process_group(backend, timeout=timedelta(minutes=2))
    report(collective(device))
    dist.destroy_process_group()
    if first:
        # Heads of 128, as in the real model: accelerators' attention kernels take only a few sizes.
        build_tiny_model(folder / "model", head_size=128)
        report(forward_backward(device, getattr(torch, dtype), folder / "model"))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
