"""Checks for recipes that cannot work together, on this device or with this model."""

import importlib.util

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error
from htsr_npu.doctor.context import ACTOR, MODEL, ROLLOUT, CheckContext
from htsr_npu.models.files import read_settings


def model(run: CheckContext) -> Findings:
    """Check that the model's layers work with sequence parallelism, its own code is trusted, and it can chat."""
    if run.sequence_parallel > 1:
        whole_sequences = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=1"
        attention = f"{MODEL}.override_config.attn_implementation"
        if run.shape and run.shape.recurrent and not run.shape.family.has_delta_nets:
            yield error(
                "recurrent-sequence-parallel",
                "verl splits a sequence between ranks without passing this model's recurrent state on.",
                f"Set {whole_sequences}, with a token budget for a whole sequence.",
            )
        elif "flash" not in str(run.get(attention, "flash_attention_2")):
            yield error(
                "attention-sequence-parallel",
                f"With sequence parallelism and {run.get(attention)} attention, a rank would see only its own tokens.",
                f"On an accelerator, set {attention}=flash_attention_2. Or set {whole_sequences}",
            )
    if (folder := run.model_folder) is None:
        return
    try:
        configs = [read_settings(folder / name) for name in ("config.json", "tokenizer_config.json")]
    except (HtsrError, OSError):
        # Another check reports a damaged model.
        return
    if any("auto_map" in each for each in configs) and not run.get(f"{MODEL}.trust_remote_code"):
        yield error(
            "remote-code",
            f"{folder} comes with code of its own, which verl would run.",
            f"If you trust it, set {MODEL}.trust_remote_code=True",
        )
    has_template = configs[1].get("chat_template") or any(folder.glob("chat_template.*"))
    if not has_template and not run.get(f"{MODEL}.custom_chat_template"):
        yield error(
            "chat-template",
            "The model has no chat template, so there is no way to put a question to it.",
            f"Use an instruction-tuned model, or put a chat_template.jinja into {folder}",
        )


def online_dpo(run: CheckContext) -> Findings:
    """Check that online DPO is used alone, and with the settings that make its gradient DPO's."""
    chosen = run.get("trainer.v1.trainer_mode") == "online_dpo"
    if not chosen and run.get("htsr.dpo_beta") is None:
        return
    if run.is_separate:
        yield error("dpo-separate", "DPO's margins need fresh answers, and a separate rollout's are old.", "Drop one.")
    elif run.has_critic:
        yield error("dpo-critic", "PPO and online DPO each decide the advantages.", "Drop one.")
    elif not chosen:
        yield error("dpo-unused", "htsr.dpo_beta is set, and this trainer is not DPO's.", "Use RECIPE=online_dpo")
    else:
        needed = {
            f"{ACTOR}.ppo_epochs": 1,
            f"{ACTOR}.ppo_mini_batch_size": run.get("data.train_batch_size"),
            f"{ACTOR}.loss_agg_mode": "seq-mean-token-sum",
            f"{ACTOR}.policy_loss.loss_mode": "vanilla",
            f"{ACTOR}.use_kl_loss": True,
            "algorithm.rollout_correction.bypass_mode": False,
        }
        for key, value in needed.items():
            if run.get(key, value) != value:
                yield error("dpo-gradient", f"With this {key}, the gradient is not DPO's.", f"Set {key}={value}")


def false_alarm_cost(run: CheckContext) -> Findings:
    """Check that the cost of a false alarm reaches the gradient. All of a group's answers are about one series."""
    if run.get("htsr.false_alarm_cost", 1) == 1:
        return
    estimator = str(run.get("algorithm.adv_estimator"))
    if run.get("trainer.v1.trainer_mode") == "online_dpo":
        problem = "Online DPO only ranks a question's answers, so htsr.false_alarm_cost changes nothing."
        yield error("false-alarm-cost", problem, "Use RECIPE=mixed in its place.")
    elif estimator.startswith("grpo") and run.get("algorithm.norm_adv_by_std_in_grpo", True):
        yield error(
            "false-alarm-cost",
            "GRPO divides a group's rewards by their spread, which cancels htsr.false_alarm_cost.",
            "Use RECIPE=mixed, or set algorithm.norm_adv_by_std_in_grpo=False",
        )


def separate(run: CheckContext) -> Findings:
    """Check the batch sizes, devices and packages of a rollout on devices of its own."""
    if not run.is_separate:
        return
    batch, mini_batch = run.get("data.train_batch_size", 1), run.get(f"{ACTOR}.ppo_mini_batch_size", 1)
    if batch != mini_batch * run.get("trainer.v1.separate_async.parameter_sync_step", 1):
        yield error(
            "separate-batch",
            "A batch has to be the mini-batches between two syncs of the weights.",
            f"Set trainer.v1.separate_async.parameter_sync_step={max(1, batch // max(1, mini_batch))}",
        )
    if not run.rollout_world:
        yield error("separate-devices", "The rollout has no devices.", "Set ROLLOUT_DEVICES or ROLLOUT_NODES.")
    if run.profile.ranks_share_device or not (chips := len(run.hardware.chips)):
        return
    if run.world + run.rollout_world > chips * run.nodes:
        yield error(
            "separate-devices",
            f"The trainer takes {run.world} devices and the rollout {run.rollout_world}, of {chips * run.nodes}.",
            "Set DEVICES_PER_NODE to a node's devices, and ROLLOUT_DEVICES below that.",
        )
    missing = [name for name in run.profile.transport_modules if importlib.util.find_spec(name) is None]
    if missing and run.get(f"{ROLLOUT}.checkpoint_engine.backend") == "nccl":
        yield error("separate-packages", f"separate needs {', '.join(missing)}.", "docs/recipes.md has the steps.")
