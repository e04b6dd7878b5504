"""The settings that our trainers need of verl's config, worked out before a run records that config."""

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.errors import UsageError
from htsr_npu.config.options import SECTION, RecipeOptions

MODE_KEY = "trainer.v1.trainer_mode"
SYNC, SEPARATE, ONLINE_DPO = "htsr_sync", "htsr_separate", "online_dpo"
# Our trainers, by their value of MODE_KEY.
MODES = (SYNC, SEPARATE, ONLINE_DPO)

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
        return []
    settings = missing_settings(config, group_engine=group_engine and mode != SEPARATE)
    return [f"++{key}={'null' if value is None else value}" for key, value in settings.items()]


def missing_settings(config: DictConfig, group_engine: bool) -> dict[str, int | str | None]:
    """What one of our trainers needs and `config` lacks, by dotted key."""
    return _retention(config) | _agent_loop_manager(config, uses_group_engine(config, group_engine))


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
