"""What `htsr_npu.stacks` and doctor's checks offered before devices and model families had a file each."""

import os

from htsr_npu.stack.devices import kind_named

OUR_DATASET = "pkg://htsr_npu.verl_ext.dataset"
OUR_REWARD = "pkg://htsr_npu.rewards"
ADAPTED_RECURRENT = "qwen3_5"
TOWER_LAYER = {"idefics3": "model.vision_model.encoder.layers.0.mlp.fc1"}
QWEN_TOWER_LAYER = "model.visual.blocks.0.attn.qkv"


def driver_version(kind: str) -> str:
    return kind_named("cuda" if kind == "cuda" else "npu").driver_version(os.environ)
