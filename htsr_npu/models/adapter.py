"""Fold a LoRA adapter into a model's weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from htsr_npu.errors import HtsrError


def lora_updates(model: Any, adapter: Mapping[str, torch.Tensor], alpha: float) -> Iterator[tuple[Any, torch.Tensor]]:
    """Each adapted weight of `model`, and what peft's `adapter` adds to it, in float32."""
    if strangers := [key for key in adapter if ".lora_A." not in key and ".lora_B." not in key]:
        raise HtsrError(f"The adapter holds {strangers[0]}, but only LoRA on linear layers can be folded in.")
    for key, down in adapter.items():
        if ".lora_A." in key:
            up = adapter[key.replace(".lora_A.", ".lora_B.")]
            name = key.removeprefix("base_model.model.").partition(".lora_A.")[0]
            weight = model.get_submodule(name).weight
            yield (
                weight,
                up.to(weight.device, torch.float32) @ down.to(weight.device, torch.float32) * (alpha / len(down)),
            )
