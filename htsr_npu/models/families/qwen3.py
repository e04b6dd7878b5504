"""Qwen3, the default text model on accelerators."""

from htsr_npu.models.families.family import ModelFamily

KNOWN_MODELS = {
    "Qwen/Qwen3-8B": {
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
    }
}


class Qwen3(ModelFamily):
    """Describes Qwen3, which needs nothing but the defaults."""

    model_types = ("qwen3",)
    known_models = KNOWN_MODELS
