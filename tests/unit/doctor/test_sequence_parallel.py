"""Doctor lets sequence parallelism pass only for the layers with which it is exact."""

import json

import pytest

from htsr_npu.models.families import known_config
from script_findings import MODEL, clean_environment, findings  # noqa: F401

SIZES = known_config("Qwen/Qwen3-Next-80B-A3B-Instruct")


@pytest.mark.parametrize(
    ("model_type", "attention", "refused"),
    [
        ("qwen3_next", "flash_attention_2", []),
        ("qwen3_5_text", "flash_attention_3", []),
        ("qwen3_next", "sdpa", ["attention-sequence-parallel"]),
        ("lfm2", "flash_attention_2", ["recurrent-sequence-parallel"]),
    ],
)
def test_which_layers_may_be_split(model_type, attention, refused, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | {"model_type": model_type}))
    for name in ("model.safetensors", "tokenizer_config.json"):
        (tmp_path / name).write_text("{}")
    monkeypatch.setenv("MODEL_PATH", str(tmp_path))
    found = findings("grpo_qwen3next_80b_a3", f"{MODEL}.override_config.attn_implementation={attention}")
    assert [id for id in found if "sequence-parallel" in id] == refused
