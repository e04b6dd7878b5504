"""Checks for training with Megatron: its packages, and whether its bridge can convert the model."""

import importlib.util
import re
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error
from htsr_npu.doctor.context import ACTOR, MODEL, CheckContext
from htsr_npu.models.families import known_config
from htsr_npu.models.families.family import ModelConfig
from htsr_npu.models.files import read_settings

WITH_FSDP2 = "put full in place of megatron in RECIPE"


def packages(run: CheckContext) -> Findings:
    """Check that Megatron and what it needs on this device are installed."""
    if not run.uses_megatron or not run.hardware.chips:
        return
    if missing := [name for name in run.profile.megatron_modules if importlib.util.find_spec(name) is None]:
        yield error("megatron-packages", f"megatron needs {', '.join(missing)}.", run.stack.megatron_remedy)


def model(run: CheckContext) -> Findings:
    """Check that the model can be trained with Megatron, as the policy and as the critic."""
    if not run.uses_megatron:
        return
    if run.lora_rank:
        yield error("megatron-lora", "Megatron ignores lora_rank, and trains all weights.", f"Set {MODEL}.lora_rank=0")
    if not run.get(f"{ACTOR}.megatron.vanilla_mbridge") or not (config := _model_config(run)):
        return
    if (known := _bridged_model_types()) and (model_type := config.get("model_type")) not in known:
        yield error(
            "megatron-model",
            f"The installed mbridge cannot convert a {model_type} model for Megatron. It has {', '.join(known)}.",
            f"Use such a model, as RECIPE=text,megatron does, or {WITH_FSDP2}. "
            "mbridge's development version, at github.com/ISEEKYAN/mbridge, adds qwen3_vl.",
        )
    elif run.has_critic and config.get("tie_word_embeddings"):
        yield error(
            "megatron-critic",
            "This model's output layer is its embedding, and mbridge would save a critic's value head over that.",
            f"Use a model with an output layer of its own, such as Qwen3-8B, or {WITH_FSDP2}.",
        )


def _model_config(run: CheckContext) -> ModelConfig | None:
    if run.model_folder is None:
        return known_config(run.get(f"{MODEL}.path", ""))
    try:
        return read_settings(run.model_folder / "config.json")
    except (HtsrError, OSError):
        # Another check reports a damaged model.
        return None


def _bridged_model_types() -> list[str]:
    """From mbridge's source, since to import it takes torch, Megatron and the device's own kernels."""
    if (bridge := importlib.util.find_spec("mbridge")) is None or bridge.origin is None:
        return []
    sources = (path.read_text(encoding="utf-8") for path in Path(bridge.origin).parent.glob("models/**/*.py"))
    named = (arguments for source in sources for arguments in re.findall(r"@register_model\(([^)]*)\)", source))
    return sorted({name for arguments in named for name in re.findall(r"[\w-]+", arguments)})
