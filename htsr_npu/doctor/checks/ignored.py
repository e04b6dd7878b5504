"""The check for settings that verl accepts, and that this run would not act on."""

from collections.abc import Iterator
from typing import NamedTuple

from omegaconf import OmegaConf

from htsr_npu._base.finding import Findings, error
from htsr_npu.doctor.checks.settings import tower_is_trained
from htsr_npu.doctor.context import ACTOR, MODEL, ROLLOUT, CheckContext

# Sections that verl 0.9 still accepts, and no longer copies to where it reads them.
MOVED = {
    "custom_reward_function": "reward.custom_reward_function",
    "reward_model": "reward.reward_model",
    "sandbox_fusion": "reward.sandbox_fusion",
}
# Asking for one of these means wanting its term, at verl's default too. At 0 it has none either way.
WEIGHTS = (f"{ACTOR}.kl_loss_coef", "algorithm.kl_ctrl.kl_coef")
# Our scripts and recipes set these for the usual case, so only the user's own override is refused.
SET_BY_SCRIPTS = (
    *(f"{ACTOR}.kl_loss_coef", "algorithm.norm_adv_by_std_in_grpo", f"{MODEL}.lora_alpha"),
    "critic.optim.use_checkpoint_opt_param_scheduler",
)
_CLIP = ("clip_ratio", "clip_ratio_low", "clip_ratio_high")
# The actor's settings that each of verl's losses reads, and that act only once the policy has moved within a step.
READ_BY_LOSS = {
    **dict.fromkeys(("vanilla", "dppo_tv", "dppo_kl"), (*_CLIP, "clip_ratio_c")),
    **dict.fromkeys(("gspo", "geo_mean", "cispo"), _CLIP),
    "clip_cov": (*_CLIP, "policy_loss.clip_cov_ratio", "policy_loss.clip_cov_lb", "policy_loss.clip_cov_ub"),
    "kl_cov": ("policy_loss.kl_cov_ratio", "policy_loss.ppo_kl_coef"),
    "sapo": ("tau_pos", "tau_neg"),
    "dro": ("policy_loss.dro_beta",),
    "gpg": (),
}


class Idle(NamedTuple):
    """Settings, or whole sections, that cannot act in this run, with the reason and the remedy."""

    keys: tuple[str, ...]
    reason: str
    remedy: str
    id: str = "ignored"


def settings(run: CheckContext) -> Findings:
    """Refuse each setting that is given and cannot act."""
    given = [override.lstrip("+").partition("=")[0] for override in run.overrides]
    for key in given:
        section, _, rest = key.partition(".")
        if section in MOVED:
            yield error("moved-reward-key", f"verl accepts {key} and ignores it.", f"Use {MOVED[section]}.{rest}")
    refused: set[str] = set()
    for idle in _idle(run) if run.composition.whole else ():
        named = [*idle.keys, *(key for key in given if key.startswith(tuple(f"{each}." for each in idle.keys)))]
        if keys := [key for key in named if key not in refused and _is_set(run, key)]:
            refused.update(keys)
            message = f"{' and '.join(keys)} would be ignored, because {idle.reason}."
            yield error(idle.id, message, f"Remove {'them' if keys[1:] else 'it'}, or {idle.remedy}")


def _is_set(run: CheckContext, key: str) -> bool:
    value, default = run.get(key), OmegaConf.select(run.composition.defaults, key, throw_on_resolution_failure=False)
    if value is None or OmegaConf.is_dict(value) or (key in SET_BY_SCRIPTS and key not in run.asked):
        return False
    if key in WEIGHTS:
        return value != 0 and (key in run.asked or value != default)
    return value != default


def _under(section: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names)


def _idle(run: CheckContext) -> Iterator[Idle]:
    yield from _loss(run)
    yield from _kl(run)
    yield from _advantages(run)
    yield from _model(run)
    yield Idle(_under(ACTOR, "use_prefix_grouper"), "nothing calls that code", "set it to False.", "prefix-grouper")
    if run.get(f"{ROLLOUT}.agent.default_agent_loop") in ("htsr_group", "single_turn_agent"):
        remedy = f"use RECIPE=tools. For verl's own tools, set {ROLLOUT}.agent.default_agent_loop=tool_agent"
        yield Idle(_under(ROLLOUT, "multi_turn.enable"), "this agent loop has one turn", remedy, "multi-turn")
    if run.get("reward.reward_manager.name") == "naive":
        yield Idle(("reward.reward_kwargs",), "the reward manager is naive", "set reward.reward_manager.name=htsr")
    if not run.uses_megatron:
        yield from _optimizer(run)


def _loss(run: CheckContext) -> Iterator[Idle]:
    if run.get(f"{ACTOR}.loss_agg_mode") != "seq-mean-token-sum-norm":
        remedy = f"set {ACTOR}.loss_agg_mode=seq-mean-token-sum-norm"
        yield Idle(_under(ACTOR, "loss_scale_factor"), "this loss_agg_mode does not divide by it", remedy)
    if (mode := run.get(f"{ACTOR}.policy_loss.loss_mode")) not in READ_BY_LOSS:
        # A loss of the user's own may read anything.
        return
    for name in dict.fromkeys(name for names in READ_BY_LOSS.values() for name in names):
        if name not in READ_BY_LOSS[mode]:
            readers = " or ".join(each for each, names in READ_BY_LOSS.items() if name in names)
            remedy = f"set {ACTOR}.policy_loss.loss_mode to {readers}."
            yield Idle(_under(ACTOR, name), f"the loss {mode} does not read it", remedy)
    batch = run.get("data.train_batch_size")
    one_update = run.get(f"{ACTOR}.ppo_epochs") == 1 and run.get(f"{ACTOR}.ppo_mini_batch_size") == batch
    if one_update and not run.get("algorithm.rollout_correction.bypass_mode"):
        smaller = next((batch // parts for parts in (4, 2) if batch % parts == 0), None)
        remedy = f"ppo_mini_batch_size={smaller}" if smaller else "ppo_epochs=2"
        # clip_cov drops tokens by their covariance in a first update too, and dro has no default.
        names = [
            name for name in READ_BY_LOSS[mode] if not name.startswith(("policy_loss.clip_cov", "policy_loss.dro"))
        ]
        reason = "a step makes one update, in which the policy's ratio to the old one is 1"
        yield Idle(_under(ACTOR, *names), reason, f"make several updates a step with {ACTOR}.{remedy}", "clip-ratio")
    if None not in (run.get(f"{ACTOR}.clip_ratio_low"), run.get(f"{ACTOR}.clip_ratio_high")):
        ends = [run.get(f"{ACTOR}.{name}") for name in _CLIP]
        if ends[0] not in ends[1:]:
            remedy = f"set {ACTOR}.clip_ratio_low and clip_ratio_high."
            yield Idle(_under(ACTOR, "clip_ratio"), "the low and the high ratio take its place", remedy, "clip-ratio")


def _kl(run: CheckContext) -> Iterator[Idle]:
    if not run.get(f"{ACTOR}.use_kl_loss"):
        keys = _under(ACTOR, "kl_loss_coef", "kl_loss_type")
        yield Idle(keys, "the loss has no KL term", f"set {ACTOR}.use_kl_loss=True")
    if not run.get("algorithm.use_kl_in_reward"):
        remedy = f"set algorithm.use_kl_in_reward=True. The weight of the KL in the loss is {ACTOR}.kl_loss_coef"
        yield Idle(_under("algorithm", "kl_penalty", "kl_ctrl"), "the reward has no KL term", remedy)
    elif run.get("algorithm.kl_ctrl.type") == "fixed":
        keys = _under("algorithm.kl_ctrl", "horizon", "target_kl")
        yield Idle(keys, "the KL's weight is fixed", "set algorithm.kl_ctrl.type=adaptive")


def _advantages(run: CheckContext) -> Iterator[Idle]:
    estimator = str(run.get("algorithm.adv_estimator"))
    reason = f"the estimator {estimator} does not read it"
    if estimator.startswith(("grpo", "rloo")):
        yield Idle(("algorithm.gamma",), reason, "use RECIPE=ppo")
    if estimator.startswith(("grpo", "rloo", "reinforce")):
        yield Idle(("algorithm.lam",), reason, "use RECIPE=ppo")
    if estimator.startswith(("gae", "rloo", "reinforce")):
        yield Idle(("algorithm.norm_adv_by_std_in_grpo",), reason, "set algorithm.adv_estimator=grpo")
    if not run.has_critic:
        yield Idle(_under("critic", "optim", "cliprange_value"), "the run has no critic", "use RECIPE=ppo")


def _model(run: CheckContext) -> Iterator[Idle]:
    if tower_is_trained(run):
        reason, remedy = "verl never reads it", f"train an adapter whose {MODEL}.exclude_modules names the tower."
        yield Idle(_under(ACTOR, "freeze_vision_tower"), reason, remedy, "freeze-vision-tower")
    if run.uses_megatron:
        return
    keys = _under(f"{MODEL}.lora", "rank", "alpha", "dropout", "target_modules", "exclude_modules", "adapter_path")
    yield Idle(keys, "that section is Megatron's", f"use {MODEL}.lora_rank and the settings beside it.")
    if not run.lora_rank:
        yield Idle(_under(MODEL, "lora_alpha", "target_modules"), "all weights are trained", f"set {MODEL}.lora_rank.")


def _optimizer(run: CheckContext) -> Iterator[Idle]:
    optim = f"{ACTOR}.optim"
    if run.get(f"{ACTOR}.grad_clip") != run.get(f"{optim}.clip_grad"):
        yield Idle(_under(ACTOR, "grad_clip"), "verl never reads it", f"use {optim}.clip_grad")
    if run.get(f"{optim}.warmup_style", run.get(f"{optim}.lr_scheduler_type")) == "constant":
        keys = _under(optim, "min_lr_ratio", "num_cycles")
        yield Idle(keys, "the rate is constant", f"set {optim}.lr_scheduler_type=cosine")
    if run.get(f"{optim}.lr_warmup_steps", 0) > 0:
        yield Idle(_under(optim, "lr_warmup_steps_ratio"), "lr_warmup_steps is set too", "remove that.")
