"""Load a model folder with transformers."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor


def load_model(folder: Path | str, dtype: torch.dtype, remote_code: bool = False) -> Any:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
    auto = AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=dtype, trust_remote_code=remote_code).eval()


def save_processor(
    base: Path, folder: Path, max_pixels: int | None, min_pixels: int | None = None, remote_code: bool = False
) -> None:
    processor = AutoProcessor.from_pretrained(base, trust_remote_code=remote_code)
    if max_pixels and hasattr(processor, "image_processor"):
        settings = pixel_budget_settings(processor.image_processor, max_pixels, min_pixels)
        processor.image_processor = type(processor.image_processor).from_pretrained(base, **settings)
        # vLLM, and transformers before 5, read this file and not the processor's own.
        processor.image_processor.save_pretrained(folder)
    processor.save_pretrained(folder)


def pixel_budget_settings(image_processor: Any, max_pixels: int, min_pixels: int | None = None) -> dict[str, Any]:
    """The settings that hold this image processor to `max_pixels` a picture."""
    if not hasattr(image_processor, "do_image_splitting"):
        smallest = min_pixels or min(image_processor.size["shortest_edge"], max_pixels)
        return {"size": {"shortest_edge": smallest, "longest_edge": max_pixels}}
    # SmolVLM sees square tiles of a fixed size, and at least one.
    tile = image_processor.max_image_size["longest_edge"]
    tiles_across = max(1, math.isqrt(max_pixels) // tile)
    return {"do_image_splitting": tiles_across > 1, "size": {"longest_edge": tiles_across * tile}}
