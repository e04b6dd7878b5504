"""Qwen2.5-VL."""

from htsr_npu.models.families.family import ModelFamily
from htsr_npu.models.families.qwen2_vl import QWEN2_VL_NAMES
from htsr_npu.models.families.qwen3_vl import QwenTower


class Qwen25VL(ModelFamily):
    """Describes Qwen2.5-VL, whose tower is called as Qwen3-VL's is."""

    model_types = ("qwen2_5_vl",)
    renamed_weights = QWEN2_VL_NAMES
    tower, tower_names = QwenTower, ("visual",)
    remove_padding_replaces_attention = True
