"""Fold a LoRA adapter into a model's weights."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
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
            layer = model.get_submodule(name.replace(".base_layer", ""))
            if not hasattr(layer, "weight"):
                raise HtsrError(
                    f"The adapter is on {name}, and LoRA on fused experts cannot be folded in. Set "
                    "actor_rollout_ref.model.target_modules to the attention's layers, or use RECIPE=full."
                )
            up, down = (each.to(layer.weight.device, torch.float32) for each in (up, down))
            update = up @ down * (alpha / len(down))
            # GPT-2 keeps its weights the other way round.
            yield layer.weight, update.T if isinstance(layer, Conv1D) else update


def store_rounded(weight: torch.Tensor, exact: torch.Tensor) -> None:
    """Write `exact` into `weight`. In bfloat16 each value goes up or down by a seeded draw, and is right on average.

    Rounding to the nearest would give most weights their old value back, since GRPO moves them by far less than the
    0.4% to 0.8% between two neighbours.
    """
    if weight.dtype == torch.bfloat16:
        bits = exact.float().contiguous().view(torch.int32) + _dither(exact.shape).to(exact.device)
        exact = bits.bitwise_and_(-1 << 16).view(torch.float32)
    weight.copy_(exact)


@lru_cache(maxsize=8)
def _dither(shape: torch.Size) -> torch.Tensor:
    """For the 16 bits that bfloat16 drops. Always the same, so that `merge` writes the model that was sampled from."""
    return torch.randint(1 << 16, shape, generator=torch.Generator().manual_seed(0), dtype=torch.int32)
