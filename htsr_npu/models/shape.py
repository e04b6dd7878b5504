"""A model's sizes, from its config.json."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsr_npu.models.families import ModelFamily, family_of, known_config


@dataclass(frozen=True)
class ModelShape:
    """The sizes from which a model's memory is estimated."""

    family: ModelFamily
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    vision: dict[str, Any]
    # Of all a layer's experts together.
    expert_width: int = 0
    recurrent: bool = False

    @classmethod
    def of(cls, model: str, folder: Path | None) -> "ModelShape | None":
        """Read the sizes from the model's folder or, without one, from its family's known models.

        None for a model that is not here, or whose config names its sizes otherwise.
        """
        try:
            return cls.from_config(json.loads((folder / "config.json").read_bytes()) if folder else known_config(model))
        except (OSError, KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError):
            return None

    @classmethod
    def from_config(cls, config: Any) -> "ModelShape":
        """The sizes in what a config.json holds."""
        text, vision = config.get("text_config", config), config.get("vision_config", {})
        heads, width = text["num_attention_heads"], text["hidden_size"]
        return cls(
            family=family_of(config["model_type"]),
            layers=text["num_hidden_layers"],
            width=width,
            feed_forward=text["intermediate_size"],
            heads=heads,
            kv_heads=text.get("num_key_value_heads") or heads,
            head_size=text.get("head_dim") or width // heads,
            vocabulary=text["vocab_size"],
            vision=vision,
            expert_width=text.get("num_experts", 0) * text.get("moe_intermediate_size", 0),
            recurrent="full_attention_interval" in text
            or any(kind in ("linear_attention", "conv", "mamba") for kind in text.get("layer_types") or []),
        )

    def forward_flops(self, prompt: int, answers: Sequence[int]) -> tuple[float, float]:
        """The FLOPs of a dense decoder's products and of its attention, for a prompt and answers that share it."""
        layer = 2 * self.width * self.head_size * (self.heads + self.kv_heads) + 3 * self.width * self.feed_forward
        products = 2 * (self.layers * layer * (prompt + sum(answers)) + self.vocabulary * self.width * sum(answers))
        pairs = prompt**2 / 2 + sum(answer * (prompt + answer / 2) for answer in answers)
        return products, 4 * self.layers * self.heads * self.head_size * pairs

    @property
    def parameters(self) -> int:
        """An estimate of the number of weights."""
        attention = 2 * self.width * self.head_size * (self.heads + self.kv_heads)
        text = (
            self.layers * (attention + 3 * self.width * (self.expert_width or self.feed_forward))
            + 2 * self.vocabulary * self.width
        )
        blocks = self.vision.get("depth") or self.vision.get("num_hidden_layers", 12)
        return text + 12 * blocks * self.vision.get("hidden_size", 0) ** 2
