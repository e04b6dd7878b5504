"""Compute a LoRA layer without the two operators of peft's that only pass over its output again."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from peft.tuners.lora.layer import Linear, LoraLayer

ADAPTER = "default"


def has_variants(module: torch.nn.Module) -> bool:
    """Whether the adapter is more than a sum, as DoRA and its kin are. Only an adapter from elsewhere can be."""
    layers = (layer for layer in module.modules() if isinstance(layer, LoraLayer))
    return any(layer.lora_variant or any(layer.lora_bias.values()) for layer in layers)


def plain_layers(module: torch.nn.Module) -> list[Linear]:
    """The module's LoRA layers that only add a product of two matrices to a linear layer."""
    return [
        layer
        for layer in module.modules()
        if type(layer) is Linear
        and type(layer.base_layer) is torch.nn.Linear
        and list(layer.lora_A) == layer.active_adapters == [ADAPTER]
        and isinstance(layer.lora_dropout[ADAPTER], torch.nn.Identity)
        and not (layer.lora_variant or layer.lora_bias[ADAPTER] or layer.merged)
    ]


def _forward(layer: Linear, recomputed: bool, states: torch.Tensor) -> torch.Tensor:
    base = layer.base_layer
    if layer.disable_adapters:
        return base(states)
    rows, scale = states.flatten(0, -2), layer.scaling[ADAPTER]
    down = layer.lora_A[ADAPTER](rows)
    up = layer.lora_B[ADAPTER].weight.to(down.dtype)
    if recomputed and base.bias is None:
        # A recomputation stops once it has all that the backward pass reads. In this order, that is before the block's
        # last large product.
        output = ((down * scale) @ up.T).addmm_(rows.to(down.dtype), base.weight.to(down.dtype).T)
    else:
        output = base(rows).addmm_(down, up.T, alpha=scale)
    return output.unflatten(0, states.shape[:-1])


@contextmanager
def adding_in_place(layers: list[Linear], recomputed: bool) -> Iterator[None]:
    """Let these layers add their adapter's product straight into their output inside the block.

    If they are `recomputed` by gradient checkpointing, the block has to hold the backward pass too.
    """
    for layer in layers:
        layer.forward = partial(_forward, layer, recomputed)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
