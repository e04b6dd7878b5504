"""A model's sizes, from its config.json."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True)
class ModelShape:
    family: str
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    vision: dict[str, Any]
    tile_tokens: int
    # Of all a layer's experts together.
    expert_width: int = 0
    recurrent: bool = False

    @classmethod
    def of(cls, model: str, folder: Path | None) -> "ModelShape | None":
        """None for a model that is not here, or whose config names its sizes otherwise."""
        try:
            known = yaml.safe_load(Path(__file__).with_name("known_models.yaml").read_bytes())
            config = json.loads((folder / "config.json").read_bytes()) if folder else known[model]
            text, vision = config.get("text_config", config), config.get("vision_config", {})
            heads, width = text["num_attention_heads"], text["hidden_size"]
            tiled = config["model_type"] == "idefics3"
            return cls(
                family=config["model_type"],
                layers=text["num_hidden_layers"],
                width=width,
                feed_forward=text["intermediate_size"],
                heads=heads,
                kv_heads=text.get("num_key_value_heads") or heads,
                head_size=text.get("head_dim") or width // heads,
                vocabulary=text["vocab_size"],
                vision=vision,
                tile_tokens=(vision["image_size"] // vision["patch_size"] // config["scale_factor"]) ** 2
                if tiled
                else 0,
                expert_width=text.get("num_experts", 0) * text.get("moe_intermediate_size", 0),
                recurrent="full_attention_interval" in text
                or any(kind in ("linear_attention", "conv", "mamba") for kind in text.get("layer_types") or []),
            )
        except (OSError, KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError):
            return None

    @property
    def parameters(self) -> int:
        attention = 2 * self.width * self.head_size * (self.heads + self.kv_heads)
        text = (
            self.layers * (attention + 3 * self.width * (self.expert_width or self.feed_forward))
            + 2 * self.vocabulary * self.width
        )
        blocks = self.vision.get("depth") or self.vision.get("num_hidden_layers", 12)
        return text + 12 * blocks * self.vision.get("hidden_size", 0) ** 2

    def picture_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        """With the markers around a picture."""
        if self.tile_tokens:
            across = max(1, math.isqrt(max_pixels or 0) // self.vision["image_size"])
            return (across**2 + (across > 1)) * (self.tile_tokens + 3)
        side = self.vision.get("patch_size", 14) * self.vision.get("spatial_merge_size", 2)
        tokens = max(1, round(width / side)) * max(1, round(height / side))
        return min(tokens, max_pixels // side**2 if max_pixels else tokens) + 2
