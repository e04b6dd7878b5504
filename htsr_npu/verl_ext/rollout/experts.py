"""verl sends a mixture's experts one at a time, as vLLM takes them. transformers holds a layer's in one tensor."""

from collections.abc import Mapping

import torch

# transformers' tensors, and what each holds of one expert, from its first rows to its last.
PROJECTIONS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def with_experts_fused(weights: Mapping[str, torch.Tensor], model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The weights as `model` holds them. Those that came in that form stay as they are."""
    fused = dict(weights)
    for name, held in model.named_parameters():
        experts, _, tensor_name = name.rpartition(".")
        projections = PROJECTIONS.get(tensor_name)
        if projections and f"{experts}.0.{projections[0]}.weight" in fused:
            parts = [f"{experts}.{expert}.{each}.weight" for expert in range(len(held)) for each in projections]
            fused[name] = torch.cat([fused.pop(part) for part in parts]).unflatten(0, (len(held), -1))
    return fused
