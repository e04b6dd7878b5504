"""Models of the Qwen3-VL architecture with random weights, at the 8B model's widths or at small ones."""

from typing import Any

from transformers import Qwen3VLConfig

from htsr_npu.models.tiny import tiny_tokenizer

FULL_DEPTH = 36
# One 512 x 512 plot.
GRID, PICTURE_TOKENS, PATCH_VALUES = (1, 32, 32), 256, 3 * 2 * 16 * 16
# Vocabulary, width, MLP width, heads, key-value heads; the tower's width, MLP width and heads.
WIDTHS = {"8b": (151936, 4096, 12288, 32, 8, 1152, 4304, 16), "small": (16384, 512, 1536, 4, 2, 128, 512, 2)}


def model_config(widths: str, layers: int) -> Any:
    """Make the config of a model with so many layers. The vision tower keeps its proportion, 27 blocks to 36."""
    vocabulary, width, mlp, heads, key_heads, tower_width, tower_mlp, tower_heads = WIDTHS[widths]
    depth, token = max(1, 27 * layers // FULL_DEPTH), tiny_tokenizer().convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    return Qwen3VLConfig(
        text_config={
            "vocab_size": vocabulary,
            "hidden_size": width,
            "intermediate_size": mlp,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "head_dim": 128,
            "rope_parameters": rope,
        },
        vision_config={
            "depth": depth,
            "hidden_size": tower_width,
            "intermediate_size": tower_mlp,
            "num_heads": tower_heads,
            "out_hidden_size": width,
            "deepstack_visual_indexes": sorted({index * depth // 27 for index in (8, 16, 24)}),
        },
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
        vision_end_token_id=token("<|vision_end|>"),
        tie_word_embeddings=False,
    )
