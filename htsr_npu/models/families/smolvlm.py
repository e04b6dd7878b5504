"""SmolVLM, the default model on a CPU. transformers calls its architecture Idefics3."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from htsr_npu.models.families.family import ModelConfig, ModelFamily
from htsr_npu.models.families.tower import Features, Pictures, Tower

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from transformers import BaseImageProcessor, BatchFeature, PretrainedConfig, PreTrainedModel, ProcessorMixin
    from transformers.utils import ModelOutput

KNOWN_MODELS = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": {
        "model_type": "idefics3",
        "scale_factor": 4,
        "text_config": {
            "num_hidden_layers": 30,
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "head_dim": 64,
            "vocab_size": 49280,
        },
        "vision_config": {"hidden_size": 768, "patch_size": 16, "image_size": 512},
    }
}


class SmolTower(Tower):
    """Runs SmolVLM's tower and connector, which take a row's tiles along the second axis."""

    axis, decodes = 1, True

    def __init__(self, model: PreTrainedModel) -> None:
        self.modules = [model.model.vision_model, model.model.connector]
        self.owner, self.method = model.model, "get_image_features"

    def encode(
        self, call: Callable[..., ModelOutput], batch: Sequence[Pictures], device: torch.device
    ) -> list[Features]:
        tiles = [pictures["pixel_values"].shape[1] for pictures in batch]
        output = call(**self.join(batch, device), return_dict=True)
        return [(part.flatten(0, 1),) for part in output.pooler_output.split(tiles)]

    def as_output(self, features: Features) -> ModelOutput:
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        return BaseModelOutputWithPooling(pooler_output=features[0])


class SmolVLM(ModelFamily):
    """Describes SmolVLM, which sees an image as square tiles of a fixed size, and as at least one."""

    model_types = ("idefics3",)
    known_models = KNOWN_MODELS
    tower, tower_names = SmolTower, ("vision_model", "connector")
    tower_layer = "model.vision_model.encoder.layers.0.mlp.fc1"
    image_processors = ("Idefics3ImageProcessor", "SmolVLMImageProcessor")
    vllm_obstacle = "verl cannot pass SmolVLM's prompts to vLLM."

    def verl_processor(self, folder: str, config: PretrainedConfig, **options: object) -> ProcessorMixin:
        processor = _processor_class().from_pretrained(folder, **options)
        # verl rounds images to this, and would take 14: a 512-pixel plot would be resampled twice.
        processor.image_processor.patch_size = config.vision_config.patch_size
        return processor

    def pixel_budget_settings(
        self, image_processor: BaseImageProcessor, max_pixels: int, min_pixels: int | None
    ) -> dict[str, object]:
        tile = image_processor.max_image_size["longest_edge"]
        across = max(1, math.isqrt(max_pixels) // tile)
        return {"do_image_splitting": across > 1, "size": {"longest_edge": across * tile}}

    def small_image_settings(self, config: PretrainedConfig) -> dict[str, object]:
        half_tile = {"longest_edge": config.vision_config.image_size // 2}
        tokens = self.tile_tokens(config.to_dict()) // 4
        return {"do_image_splitting": False, "size": half_tile, "max_image_size": half_tile, "image_seq_len": tokens}

    def tile_tokens(self, config: ModelConfig) -> int:
        vision = config["vision_config"]
        return (vision["image_size"] // vision["patch_size"] // config["scale_factor"]) ** 2


@cache
def _processor_class() -> type[ProcessorMixin]:
    import transformers

    class Idefics3Processor(transformers.Idefics3Processor):
        """SmolVLM's processor, callable as verl calls Qwen's. transformers finds its parts by this class name."""

        __qualname__ = "Idefics3Processor"

        def __call__(
            self,
            images: Sequence[Image] | None = None,
            text: str | Sequence[str] | None = None,
            videos: None = None,
            min_pixels: int | None = None,
            max_pixels: int | None = None,
            **kwargs: object,
        ) -> BatchFeature:
            if max_pixels:
                kwargs |= SmolVLM().pixel_budget_settings(self.image_processor, max_pixels, min_pixels)
            # To get a prompt's pixels alone, verl passes its text without the special tokens.
            if images and self.image_token not in "".join(text or ""):
                return self.image_processor([images], **kwargs)
            return super().__call__(images=images, text=text, **kwargs)

    return Idefics3Processor


def __getattr__(name: str) -> type[ProcessorMixin]:
    """Let pickle find the processor's class, which is made only when it is needed, since it imports transformers."""
    if name != "Idefics3Processor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _processor_class()
