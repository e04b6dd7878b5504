"""The settings that our trainers need of verl's config, worked out before a run records that config."""

from functools import partial

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.errors import UsageError
from htsr_npu.config.options import SECTION, RecipeOptions

MODE_KEY = "trainer.v1.trainer_mode"
SYNC, SEPARATE, ONLINE_DPO = "htsr_sync", "htsr_separate", "online_dpo"
# Our trainers, by their value of MODE_KEY.
MODES = (SYNC, SEPARATE, ONLINE_DPO)
VERL_MODES = ("sync", "colocate_async", "separate_async")
FETCH_KEY = "data.gen_batch_size"

MANAGER_KEY = "actor_rollout_ref.rollout.agent.agent_loop_manager_class"
GROUP_MANAGER = "htsr_npu.verl_ext.group_engine.agent_worker.GroupManager"

KEEP_KEY = f"{SECTION}.checkpoints_to_keep"
VERL_KEEP_KEYS = (
    "trainer.max_actor_ckpt_to_keep",
    "trainer.max_critic_ckpt_to_keep",
    "trainer.remove_previous_ckpt_in_save",
)


def trainer_overrides(config: DictConfig, group_engine: bool) -> list[str]:
    """The overrides that make `config` final for the trainer that it names. A final config gets none.

    `group_engine` says whether the group engine is switched on. verl's own trainers need no overrides.
    """
    mode = OmegaConf.select(config, MODE_KEY)
    if mode not in MODES or not OmegaConf.select(config, "trainer.use_v1"):
        _replacement(config)
        return []
    settings = missing_settings(config, group_engine=group_engine and mode != SEPARATE)
    return [f"++{key}={'null' if value is None else value}" for key, value in settings.items()]


def missing_settings(config: DictConfig, group_engine: bool) -> dict[str, int | str | None]:
    """What one of our trainers needs and `config` lacks, by dotted key."""
    manager = _agent_loop_manager(config, uses_group_engine(config, group_engine))
    return _retention(config) | manager | _replacement(config)


def uses_group_engine(config: DictConfig, switched_on: bool) -> bool:
    """Whether the group engine trains the actor. It builds on FSDP2."""
    return switched_on and OmegaConf.select(config, "actor_rollout_ref.actor.strategy") == "fsdp2"


def _retention(config: DictConfig) -> dict[str, int | str | None]:
    """Our trainer removes the checkpoints. verl's workers would remove the best, and none from before a resume."""
    limits = {key: limit for key in VERL_KEEP_KEYS if (limit := OmegaConf.select(config, key))}
    if not limits:
        return {}
    for key, limit in limits.items():
        if not isinstance(limit, int):
            raise UsageError(f"{key} is {limit!r}. Give a whole number, or null to keep every checkpoint.")
    keep = max(RecipeOptions.of(config).checkpoints_to_keep, *map(int, limits.values()))
    return {KEEP_KEY: keep, **dict.fromkeys(limits)}


def _agent_loop_manager(config: DictConfig, group_engine: bool) -> dict[str, int | str | None]:
    """Our manager's rows lack their pixels, which only the group engine fetches and a synchronous trainer clears."""
    manager = OmegaConf.select(config, MANAGER_KEY)
    if manager == GROUP_MANAGER and not group_engine:
        raise UsageError(
            f"{MANAGER_KEY} is the group engine's, and this run does not use that engine in a synchronous trainer. "
            "Leave the setting out."
        )
    return {MANAGER_KEY: GROUP_MANAGER} if group_engine and not manager else {}


def _replacement(config: DictConfig) -> dict[str, int | str | None]:
    """To replace flat groups, the trainer has to fetch questions one at a time, and know rewards as answers arrive."""
    options = RecipeOptions.of(config)
    if not options.replace_flat_groups:
        return {}
    setting = partial(OmegaConf.select, config)
    reward_model = setting("reward.reward_model.enable") and not setting("reward.reward_model.enable_resource_pool")
    obstacles = {
        f"{MODE_KEY} is {setting(MODE_KEY)}, which cannot replace a group": setting(MODE_KEY) in (SEPARATE, *VERL_MODES)
        or not setting("trainer.use_v1"),
        "a question has one answer, so every group is flat": setting("actor_rollout_ref.rollout.n") == 1,
        "with a critic, a flat group still teaches": setting("algorithm.adv_estimator") == "gae",
        "verl's own algorithm.filter_groups is on too": setting("algorithm.filter_groups.enable"),
        "a colocated reward model scores only after sampling has ended": reward_model,
        "a baseline holds the answers to fixed questions": options.replay or options.record_answers,
    }
    if reason := next((reason for reason, met in obstacles.items() if met), None):
        raise UsageError(f"{SECTION}.replace_flat_groups is set, but {reason}. Set it to 0.")
    return {} if setting(FETCH_KEY) == 1 else {FETCH_KEY: 1}
