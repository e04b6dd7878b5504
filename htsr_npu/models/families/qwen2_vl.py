"""Qwen2-VL."""

from htsr_npu.models.families.family import ModelFamily

# transformers 5 renames the layers of Qwen2-VL and Qwen2.5-VL as it loads them.
QWEN2_VL_NAMES = {r"^visual\.": "model.visual.", r"^model\.(?!language_model\.|visual\.)": "model.language_model."}


class Qwen2VL(ModelFamily):
    """Describes Qwen2-VL, which trains on verl's own path: the group engine has not been compared on it."""

    model_types = ("qwen2_vl",)
    renamed_weights = QWEN2_VL_NAMES
    tower_names = ("visual",)
