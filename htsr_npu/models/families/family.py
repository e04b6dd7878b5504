"""The base class of a model family: every question that the rest of the package may ask about one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from htsr_npu.models.families.tower import Pictures, Tower

if TYPE_CHECKING:
    import torch
    from transformers import BaseImageProcessor, PretrainedConfig, PreTrainedModel, ProcessorMixin

# A model's config.json, or a part of it.
ModelConfig = Mapping[str, Any]


class ModelFamily:
    """Describes the models of some `model_type`s. A subclass overrides what differs from these defaults.

    The defaults serve a model that no family lists: a text model, or one that takes images as Qwen-VL does.
    """

    # As config.json names them.
    model_types: tuple[str, ...] = ()
    # By hub name, the sizes from config.json of models that doctor has to judge before they are fetched.
    known_models: Mapping[str, ModelConfig] = {}
    # Where transformers renames weights as it loads them: patterns for the files' names, and their replacements.
    renamed_weights: Mapping[str, str] = {}

    # Without one, a model that takes images gets neither the tower cache nor the group engine.
    tower: type[Tower] | None = None
    # Every weight of the tower has one of these in its name, and no other weight has.
    tower_names: tuple[str, ...] = ()
    # One linear layer of the tower, on which doctor tries `exclude_modules`.
    tower_layer = "model.visual.blocks.0.attn.qkv"
    # The outputs of the processor that describe images.
    picture_inputs: tuple[str, ...] = ("pixel_values", "pixel_attention_mask", "image_grid_thw")
    # How the class names of the image processors begin that `pixel_budget_settings` is for.
    image_processors: tuple[str, ...] = ()

    # Whether the recurrent layers are gated delta nets, the one kind that is right under sequence parallelism.
    has_delta_nets = False
    # Whether verl's `use_remove_padding` replaces the attention, so that the group engine's cannot be put in.
    remove_padding_replaces_attention = False
    # Why verl cannot sample this family with vLLM, as a sentence.
    vllm_obstacle: str | None = None

    def verl_processor(self, folder: str, config: PretrainedConfig, **options: object) -> ProcessorMixin | None:
        """Load a processor that verl can call, or give None if the one that verl loads itself will do."""
        return None

    def pixel_budget_settings(
        self, image_processor: BaseImageProcessor, max_pixels: int, min_pixels: int | None
    ) -> dict[str, object]:
        """The settings that hold the image processor to `max_pixels` an image."""
        smallest = min_pixels or min(image_processor.size["shortest_edge"], max_pixels)
        return {"size": {"shortest_edge": smallest, "longest_edge": max_pixels}}

    def small_image_settings(self, config: PretrainedConfig) -> dict[str, object]:
        """The processor's arguments that make an image of a few tokens, for a quick check."""
        return {"min_pixels": 4096, "max_pixels": 16384}

    def tile_tokens(self, config: ModelConfig) -> int:
        """The tokens of one tile, for a family that cuts images into tiles of a fixed size."""
        return 0

    def sampling_positions(self, model: PreTrainedModel, ids: torch.Tensor, pictures: Pictures) -> torch.Tensor:
        """The `position_ids` that transformers' model takes for a batch of one prompt."""
        import torch

        if "image_grid_thw" not in pictures:
            return torch.arange(ids.shape[1], device=ids.device)[None]
        kinds = (ids == model.config.image_token_id).int()
        return model.model.get_rope_index(ids, mm_token_type_ids=kinds, image_grid_thw=pictures["image_grid_thw"])[0]

    def training_positions(
        self, processor: ProcessorMixin | None, ids: torch.Tensor, pictures: Pictures
    ) -> torch.Tensor:
        """The `position_ids` that verl keeps for one row: the text's, and perhaps those of time, height and width."""
        import torch

        text = torch.arange(len(ids))
        # verl lends the processor this method of the model.
        if processor is None or not hasattr(processor, "get_rope_index"):
            return text
        kinds = (ids == processor.image_token_id).int()
        spatial, _ = processor.get_rope_index(
            input_ids=ids[None], mm_token_type_ids=kinds[None], image_grid_thw=pictures.get("image_grid_thw")
        )
        return torch.cat([text[None], spatial[:, 0]])
