"""Compute a LoRA layer so that its adapter is added before the output is rounded.

peft adds it to an output that is already in bfloat16. A young adapter is far smaller than the gap to the next such
number, so the sum rounds back to what it was, and the trainer computes another policy than the sampler.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from peft.tuners.lora.layer import Linear, LoraLayer
from torch.autograd.function import FunctionCtx, once_differentiable
from transformers.pytorch_utils import Conv1D

from htsr_npu.verl_ext.cpu.kernels import product

ADAPTER = "default"


def has_variants(module: torch.nn.Module) -> bool:
    """Whether the adapter is more than a sum, as DoRA and its kin are. Only an adapter from elsewhere can be."""
    layers = (layer for layer in module.modules() if isinstance(layer, LoraLayer))
    return any(layer.lora_variant or any(layer.lora_bias.values()) for layer in layers)


def plain_layers(module: torch.nn.Module) -> list[Linear]:
    """The module's LoRA layers that only add a product of two matrices to a frozen linear layer."""
    return [
        layer
        for layer in module.modules()
        if isinstance(layer, Linear)
        and type(layer.base_layer) in (torch.nn.Linear, Conv1D)
        and list(layer.lora_A) == layer.active_adapters == [ADAPTER]
        and not any(weight.requires_grad for weight in layer.base_layer.parameters())
        and not (layer.lora_variant or layer.lora_bias[ADAPTER] or layer.merged)
    ]


class _JoinedProduct(torch.autograd.Function):
    """The base's product and the adapter's as one, which every device sums in float32 and rounds once.

    `addmm` would save the copies, but a device may compute it as a rounded product and then a sum.
    """

    @staticmethod
    def forward(
        ctx: FunctionCtx,
        rows: torch.Tensor,
        down: torch.Tensor,
        weight: torch.Tensor,
        up: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> torch.Tensor:
        # Gradient checkpointing stops recomputing a block once it has all that was saved. These are small or there
        # anyway, so they are kept instead, and a block's last large product is never computed again.
        ctx.kept = down.detach(), weight, up
        return product(torch.cat([rows, down], 1), torch.cat([weight, up], 1), bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        down, weight, up = ctx.kept
        of_rows = product(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return of_rows, product(gradient, up.T), None, product(gradient.T, down.T), None


def _forward(layer: Linear, states: torch.Tensor) -> torch.Tensor:
    base = layer.base_layer
    if layer.disable_adapters or layer.merged:
        return base(states)
    rows, scale, first = states.flatten(0, -2), layer.scaling[ADAPTER], layer.lora_A[ADAPTER]
    down = first(layer.lora_dropout[ADAPTER](rows).to(first.weight.dtype))
    up = layer.lora_B[ADAPTER].weight.to(down.dtype)
    if down.dtype == torch.float32:
        output = base(rows).addmm_(down, up.T, alpha=scale)
    else:
        weight = base.weight.T if layer.fan_in_fan_out else base.weight
        output = _JoinedProduct.apply(rows.to(down.dtype), down * scale, weight.to(down.dtype), up, base.bias)
    return output.unflatten(0, states.shape[:-1])


def add_before_rounding(layers: Sequence[Linear]) -> None:
    """Give these layers our forward pass, for every pass that follows."""
    for layer in layers:
        layer.forward = partial(_forward, layer)


@contextmanager
def as_peft_computes(layers: Sequence[Linear]) -> Iterator[None]:
    """Give these layers peft's own forward pass inside the block, to compare ours with."""
    for layer in layers:
        del layer.forward
    try:
        yield
    finally:
        add_before_rounding(layers)
