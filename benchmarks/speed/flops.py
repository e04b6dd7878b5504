"""Count the matrix products of a reference pass and an update for Qwen3-VL-8B at full depth. Nothing is timed.

The model has no weights (torch's meta device), so this runs the engine's attention and head without FSDP around them.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.flop_counter import FlopCounterMode
from transformers import Qwen3VLForConditionalGeneration

from benchmarks.speed.shapes import FULL_DEPTH, GRID, PATCH_VALUES, model_config
from htsr_npu.config.defaults import LORA_RANK
from htsr_npu.verl_ext.group_engine import lora
from htsr_npu.verl_ext.group_engine.attention import GroupLayout
from htsr_npu.verl_ext.group_engine.head import scoring
from htsr_npu.verl_ext.group_engine.packed_model import PackedModel

PROMPT, ANSWERS, ANSWER_TOKENS = 1000, 8, 256
META = torch.device("meta")
# The counter does not know the product that the engine's LoRA adds in place.
IN_PLACE = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}


def teraflops(work: Callable[[], Any]) -> float:
    with FlopCounterMode(display=False, custom_mapping=IN_PLACE) as counter:
        work()
    return counter.get_total_flops() / 1e12


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with META:
        model = Qwen3VLForConditionalGeneration(model_config("8b", FULL_DEPTH))
        policy = get_peft_model(
            model, LoraConfig(r=LORA_RANK, target_modules="all-linear", exclude_modules=".*visual.*")
        )
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.train()

    def hidden(rows: int, length: int, **inputs: Any) -> torch.Tensor:
        embeddings = model.lm_head.weight.new_empty(rows, length, model.lm_head.in_features, requires_grad=True)
        return model.model.language_model(inputs_embeds=embeddings, use_cache=False, **inputs).last_hidden_state

    def as_verl() -> torch.Tensor:
        length = PROMPT + ANSWER_TOKENS
        mask = torch.empty(ANSWERS, 1, length, length, dtype=torch.bool, device=META)
        return model.lm_head(hidden(ANSWERS, length, attention_mask=mask))

    def shared() -> torch.Tensor:
        scored = torch.empty(ANSWERS * ANSWER_TOKENS, dtype=torch.long, device=META)
        with scoring(model.lm_head, scored, scored, scored.float()):
            groups = [GroupLayout(PROMPT - 1, [ANSWER_TOKENS] * ANSWERS, META)]
            return model.lm_head(hidden(1, PROMPT - 1 + len(scored), groups=groups))

    def passes(forward: Callable[[], torch.Tensor]) -> dict[str, float]:
        with torch.no_grad(), policy.disable_adapter():
            reference = teraflops(forward)
        return {"reference": reference, "update": teraflops(lambda: forward().sum().backward())}

    pixels = torch.empty(GRID[1] * GRID[2], PATCH_VALUES, device=META)
    # The tower would work these out from the grid's values, which a meta tensor lacks.
    layout = {
        "bilinear_indices": torch.empty(4, len(pixels), dtype=torch.long, device=META),
        "bilinear_weights": torch.empty(4, len(pixels), device=META),
        "position_ids": torch.empty(len(pixels), 2, dtype=torch.long, device=META),
    }
    with torch.no_grad():
        tower = teraflops(lambda: model.model.visual(pixels, grid_thw=torch.tensor([GRID]), **layout))
    verl = passes(as_verl) | {"tower": 2 * ANSWERS * tower}
    lora.add_before_rounding(lora.plain_layers(policy.bfloat16()))
    with PackedModel(policy).ready():
        ours = passes(shared) | {"tower": tower}
    ratio = sum(verl.values()) / sum(ours.values())
    rounded = {
        name: {part: round(value, 1) for part, value in each.items()}
        for name, each in (("verl", verl), ("htsr-npu", ours))
    }
    print(json.dumps({"unit": "counted TFLOP", **rounded, "ratio": round(ratio, 2)}, indent=2))


if __name__ == "__main__":
    main()
