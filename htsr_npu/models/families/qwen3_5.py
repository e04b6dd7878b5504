"""Qwen3.5, which has recurrent layers."""

from htsr_npu.models.families.family import ModelFamily


class Qwen35(ModelFamily):
    """Describes Qwen3.5, with or without experts, and with or without its vision tower."""

    model_types = ("qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text")
    tower_names = ("visual",)
    has_delta_nets = True
