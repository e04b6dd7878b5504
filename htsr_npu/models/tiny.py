"""A random model of the Qwen3-VL architecture, with a tokenizer and a processor, small enough to train in seconds."""

from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    GenerationConfig,
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

from htsr_npu.models.shape import ModelShape

SPECIAL = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Whole claims as single tokens, so that a random model now and then writes a valid one and the real reward applies.
CLAIMS = [f'<answer>{{"verdict": "{verdict}"}}{" " * n}</answer>' for verdict in ("normal", "fault") for n in range(12)]


def tiny_tokenizer(more_tokens: Sequence[str] = ()) -> PreTrainedTokenizerFast:
    """Make a tokenizer with a token for each byte, each claim and each of `more_tokens`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([*CLAIMS, *more_tokens])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def build_tiny_model(
    folder: Path, head_size: int = 32, more_tokens: Sequence[str] = (), like: ModelShape | None = None
) -> None:
    """Write the model, with the same weights each time, to a model folder.

    With `like`, its decoder has that model's sizes, and it is in bfloat16 as real checkpoints are.
    """
    tokenizer, width = tiny_tokenizer(more_tokens), like.width if like else 2 * head_size
    token = tokenizer.convert_tokens_to_ids
    config = Qwen3VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": width,
            "intermediate_size": like.feed_forward if like else 128,
            "num_hidden_layers": like.layers if like else 2,
            "num_attention_heads": like.heads if like else 2,
            "num_key_value_heads": like.kv_heads if like else 1,
            "head_dim": head_size,
            "max_position_embeddings": 4096,
            "initializer_range": 0.8 / width**0.5,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000.0,
                "mrope_section": [6 * head_size // 32, 5 * head_size // 32, 5 * head_size // 32],
                "mrope_interleaved": True,
            },
        },
        vision_config={
            "depth": 2,
            "hidden_size": 2 * head_size,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": width,
            "num_position_embeddings": 64,
            "deepstack_visual_indexes": [0],
            "initializer_range": 0.8 / (2 * head_size) ** 0.5,
        },
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
        vision_end_token_id=token("<|vision_end|>"),
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    model = Qwen3VLForConditionalGeneration(config).to(torch.bfloat16 if like else torch.float32)
    model.generation_config = GenerationConfig(eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    model.save_pretrained(folder)
    # The sizes of the released Qwen3-VL processor.
    images = Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 65536, "longest_edge": 16777216})
    Qwen3VLProcessor(images, tokenizer, Qwen3VLVideoProcessor(), chat_template=CHAT_TEMPLATE).save_pretrained(folder)
