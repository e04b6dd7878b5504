"""Qwen3.5, the only family whose recurrent layers verl has adapted to packing and sequence parallelism."""

from htsr_npu.models.families.family import ModelFamily


class Qwen35(ModelFamily):
    """Describes Qwen3.5. verl does not adapt its text-only types, such as `qwen3_5_text`, so they are not listed."""

    model_types = ("qwen3_5", "qwen3_5_moe")
    tower_names = ("visual",)
    verl_splits_recurrent_state = True
