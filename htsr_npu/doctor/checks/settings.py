"""Checks for settings that verl rejects late, accepts and ignores, or that are wrong for the device."""

import re

from htsr_npu._base.finding import Findings, error, ok, warning
from htsr_npu.config.switches import GROUP_ENGINE
from htsr_npu.doctor.context import ACTOR, MODEL, ROLLOUT, CheckContext
from htsr_npu.models.families import tower_pattern
from htsr_npu.models.footprint import SHARD_BASE, base_is_whole

# Sections that verl 0.9 still accepts, and no longer copies to where it reads them.
MOVED = {
    "custom_reward_function": "reward.custom_reward_function",
    "reward_model": "reward.reward_model",
    "sandbox_fusion": "reward.sandbox_fusion",
}


def keys(run: CheckContext) -> Findings:
    """Check that the overrides compose against verl's config, and that Ray can take its variables."""
    composition = run.composition
    for key, remedy in composition.unknown.items():
        yield error("unknown-key", f"{key} is not in verl's config.", remedy)
    if composition.problem:
        yield error("config", composition.problem, "Correct that override. Quote a value that has spaces or commas.")
    elif not composition.whole:
        yield warning("config", "Without verl 0.9.1, only the overrides themselves were checked.", "Install the stack.")
    elif not composition.unknown:
        yield ok("config", f"{len(run.overrides)} overrides compose against verl's config")
    for name, value in run.get("ray_kwargs.ray_init.runtime_env.env_vars", {}).items():
        if not isinstance(value, str):
            yield error(
                "ray-variable",
                f"Ray takes only strings, and {name} is {value!r}.",
                f"Quote it: \"...{name}='{value}'\"",
            )


def ignored(run: CheckContext) -> Findings:
    """Check for settings that verl accepts and does not act on."""
    for key in (override.lstrip("+").partition("=")[0] for override in run.overrides):
        section, _, rest = key.partition(".")
        if section in MOVED:
            yield error("moved-reward-key", f"verl accepts {key} and ignores it.", f"Use {MOVED[section]}.{rest}")
    if run.get(f"{ACTOR}.freeze_vision_tower"):
        yield warning(
            "freeze-vision-tower",
            "verl accepts freeze_vision_tower and ignores it.",
            f"With LoRA, {MODEL}.exclude_modules freezes the tower.",
        )
    if run.get(f"{ACTOR}.use_prefix_grouper"):
        yield warning("prefix-grouper", "verl accepts use_prefix_grouper, and nothing calls that code.", "Remove it.")
    if (shard_base := run.get(SHARD_BASE)) is not None and not isinstance(shard_base, bool):
        yield error("frozen-base", f"{SHARD_BASE} is {shard_base!r}.", "Give True or False.")
    elif shard_base is False and not base_is_whole(run, run.variable(GROUP_ENGINE) != "0"):
        yield warning(
            "frozen-base",
            "shard_frozen_base=False changes nothing here.",
            "It needs an adapter and the group engine, and offload_policy has to be off.",
        )
    clip, low, high = (run.get(f"{ACTOR}.clip_ratio{end}", 0.2) for end in ("", "_low", "_high"))
    if clip != 0.2 and low == high == 0.2:
        yield warning(
            "clip-ratio", "clip_ratio alone changes nothing.", f"Set {ACTOR}.clip_ratio_low and clip_ratio_high."
        )
    if run.get(f"{ROLLOUT}.multi_turn.enable") and run.get(f"{ROLLOUT}.agent.default_agent_loop") in (
        "htsr_group",
        "single_turn_agent",
    ):
        yield warning(
            "multi-turn",
            "multi_turn.enable alone still gives one turn.",
            f"Use RECIPE=tools, or for verl's own tools set {ROLLOUT}.agent.default_agent_loop=tool_agent",
        )
    engines = [f"actor_rollout_ref.{role}.fsdp_config.use_torch_compile" for role in ("actor", "ref")]
    wants_eager = not run.profile.device_kind.supports_torch_compile or run.get(f"{ACTOR}.use_torch_compile") is False
    if wants_eager and (compiled := [key for key in engines if run.get(key)]):
        yield warning(
            "torch-compile",
            "The FSDP engine has its own switch for torch.compile, which is on.",
            f"Set {compiled[0]}=False",
        )


def training(run: CheckContext) -> Findings:
    """Check for settings with which training fails late, learns nothing or saves nothing."""
    if run.get("algorithm.adv_estimator") == "grpo" and run.get(f"{ROLLOUT}.n", 1) < 2:
        yield error("group-size", "GRPO compares answers, and there is one to each question.", f"Set {ROLLOUT}.n=8")
    if run.get("trainer.save_freq", -1) <= 0 and not run.get("trainer.val_only"):
        yield warning("no-checkpoints", "Nothing will be saved, not even at the end.", "Set trainer.save_freq above 0.")
    if run.get("data.truncation", "error") != "error":
        yield error(
            "truncation", "A prompt that is cut no longer matches its image features.", "Set data.truncation=error"
        )
    attention = run.get(f"{MODEL}.override_config.attn_implementation", "flash_attention_2")
    has_flash_attention = run.profile.device_kind.has_own_flash_attention or run.package("flash-attn")
    if attention == "flash_attention_2" and not has_flash_attention:
        yield error(
            "flash-attn",
            "flash-attn is asked for and not installed.",
            f"Set {MODEL}.override_config.attn_implementation=sdpa",
        )
    if run.shape is None or not run.shape.vision:
        return
    patch = run.shape.vision.get("patch_size")
    if patch and run.get("data.image_patch_size", 14) != patch:
        yield warning(
            "patch-size",
            "verl's length filter would size images unlike the rollout.",
            f"Set data.image_patch_size={patch}",
        )
    if run.sends_adapter and run.get(f"{MODEL}.target_modules", "all-linear") == "all-linear":
        excluded, layer = run.get(f"{MODEL}.exclude_modules", ""), run.shape.model_family.tower_layer
        if not _excludes(excluded, layer):
            yield error(
                "tower-adapter",
                "The vision tower would be trained, and vLLM ignores its adapters.",
                f"Set {MODEL}.exclude_modules='{tower_pattern(run.model_folder)}'",
            )


def _excludes(excluded: str | list[str], layer: str) -> bool:
    """As peft reads it: a pattern for the whole name, or a list of its endings."""
    try:
        return bool(re.fullmatch(excluded, layer)) if isinstance(excluded, str) else layer.endswith(tuple(excluded))
    except re.error:
        return False


def device(run: CheckContext) -> Findings:
    """Check for settings that do not work on this kind of device."""
    yield from run.profile.device_kind.check_settings(run)
