"""Qwen3-VL with a mixture of experts, such as Qwen3-VL-30B-A3B."""

from htsr_npu.models.families.family import ModelFamily
from htsr_npu.models.families.qwen3_vl import QwenTower


class Qwen3VLMoe(ModelFamily):
    """Describes Qwen3-VL-MoE. Each token is routed by itself, so answers can share a prompt as in the dense model."""

    model_types = ("qwen3_vl_moe",)
    tower, tower_names = QwenTower, ("visual",)
