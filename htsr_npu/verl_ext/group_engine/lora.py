"""Compute a LoRA layer in three operators. peft's has five, two of which only pass over its output again."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from peft.tuners.lora.layer import Linear

ADAPTER = "default"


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


def _forward(layer: Linear, states: torch.Tensor) -> torch.Tensor:
    if layer.disable_adapters:
        return layer.base_layer(states)
    rows = states.flatten(0, -2)
    output = layer.base_layer(rows)
    down, up = layer.lora_A[ADAPTER](rows), layer.lora_B[ADAPTER].weight.to(output.dtype)
    return output.addmm_(down, up.T, alpha=layer.scaling[ADAPTER]).unflatten(0, states.shape[:-1])


@contextmanager
def adding_in_place(layers: list[Linear]) -> Iterator[None]:
    """Let these layers add their adapter's product straight into their output inside the block.

    The block has to hold the backward pass too, in which gradient checkpointing runs the layers again.
    """
    for layer in layers:
        layer.forward = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
