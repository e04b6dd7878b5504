"""Qwen3-Next, a text model with experts and recurrent layers."""

from htsr_npu.models.families.family import ModelFamily

KNOWN_MODELS = {
    "Qwen/Qwen3-Next-80B-A3B-Instruct": {
        "model_type": "qwen3_next",
        "num_hidden_layers": 48,
        "full_attention_interval": 4,
        "hidden_size": 2048,
        "intermediate_size": 5120,
        "num_experts": 512,
        "moe_intermediate_size": 512,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "vocab_size": 151936,
    }
}


class Qwen3Next(ModelFamily):
    """Describes Qwen3-Next."""

    model_types = ("qwen3_next",)
    known_models = KNOWN_MODELS
    has_delta_nets = True
