"""Models of the Qwen3-VL architecture with random weights: at the 8B model's widths, at a scale of them, or small."""

from dataclasses import dataclass

from transformers import Qwen3VLConfig

FULL_DEPTH = 36
# One 512 x 512 plot.
GRID, PICTURE_TOKENS, PATCH_VALUES = (1, 32, 32), 256, 3 * 2 * 16 * 16
# The ids of the tiny test model's tokenizer. Those below are plain text.
TEXT_TOKENS, VISION_START, VISION_END, IMAGE_TOKEN, VIDEO_TOKEN = 256, 259, 260, 261, 262
# In the scale model, every width and every count of tokens is so many times smaller than in the 8B model.
SCALE = 16


@dataclass(frozen=True)
class Widths:
    """A model's sizes, apart from its depth."""

    vocabulary: int
    width: int
    mlp: int
    heads: int
    key_heads: int
    tower_width: int
    tower_mlp: int
    tower_heads: int
    patch: int = 16


WIDTHS = {
    "8b": Widths(151936, 4096, 12288, 32, 8, 1152, 4304, 16),
    "scale": Widths(9496, 256, 768, 32, 8, 72, 269, 2, patch=4),
    "small": Widths(16384, 512, 1536, 4, 2, 128, 512, 2),
}


def model_config(widths: str, layers: int) -> Qwen3VLConfig:
    """Make the config of a model with so many layers. The vision tower keeps its proportion, 27 blocks to 36."""
    sizes, depth = WIDTHS[widths], max(1, 27 * layers // FULL_DEPTH)
    head_size = sizes.width // sizes.heads
    spatial = 20 * head_size // 128
    sections = [head_size // 2 - 2 * spatial, spatial, spatial]
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": sections, "mrope_interleaved": True}
    return Qwen3VLConfig(
        text_config={
            "vocab_size": sizes.vocabulary,
            "hidden_size": sizes.width,
            "intermediate_size": sizes.mlp,
            "num_hidden_layers": layers,
            "num_attention_heads": sizes.heads,
            "num_key_value_heads": sizes.key_heads,
            "head_dim": head_size,
            "rope_parameters": rope,
        },
        vision_config={
            "depth": depth,
            "hidden_size": sizes.tower_width,
            "intermediate_size": sizes.tower_mlp,
            "num_heads": sizes.tower_heads,
            "out_hidden_size": sizes.width,
            "patch_size": sizes.patch,
            "num_position_embeddings": (3 * sizes.patch) ** 2,
            "deepstack_visual_indexes": sorted({index * depth // 27 for index in (8, 16, 24)}),
        },
        image_token_id=IMAGE_TOKEN,
        video_token_id=VIDEO_TOKEN,
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
        tie_word_embeddings=False,
    )
