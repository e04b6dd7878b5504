"""Fold a LoRA adapter into a model's weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from htsr_npu.errors import HtsrError


def lora_updates(model: Any, adapter: Mapping[str, torch.Tensor], alpha: float) -> Iterator[tuple[Any, torch.Tensor]]:
    """Each adapted weight of `model`, and what peft's `adapter` adds to it, in float32."""
    if strangers := [key for key in adapter if ".lora_A." not in key and ".lora_B." not in key]:
        raise HtsrError(f"The adapter holds {strangers[0]}, but only LoRA on linear layers can be folded in.")
    for key, down in adapter.items():
        if ".lora_A." in key:
            up = adapter[key.replace(".lora_A.", ".lora_B.")]
            name = key.removeprefix("base_model.model.").partition(".lora_A.")[0]
            layer = model.get_submodule(name)
            up, down = (each.to(layer.weight.device, torch.float32) for each in (up, down))
            update = up @ down * (alpha / len(down))
            # GPT-2 keeps its weights the other way round.
            yield layer.weight, update.T if isinstance(layer, Conv1D) else update
