"""The overrides that make a config final for our trainers."""

import pytest

from htsr_npu._base.errors import UsageError
from htsr_npu.config.compose import compose_config
from htsr_npu.config.overrides import join
from htsr_npu.config.trainer_settings import GROUP_MANAGER, MANAGER_KEY, trainer_overrides

OURS = ["trainer.v1.trainer_mode=htsr_sync", "actor_rollout_ref.actor.strategy=fsdp2"]


def added(*overrides, group_engine=True):
    return trainer_overrides(compose_config("ppo_trainer", join(OURS, overrides)), group_engine)


def test_a_config_with_its_overrides_needs_no_more():
    given = [*OURS, "trainer.max_actor_ckpt_to_keep=2", "trainer.max_critic_ckpt_to_keep=3"]
    final = compose_config("ppo_trainer", join(given, added(*given)))
    assert final.htsr.checkpoints_to_keep == 3
    assert (final.trainer.max_actor_ckpt_to_keep, final.trainer.max_critic_ckpt_to_keep) == (None, None)
    assert final.actor_rollout_ref.rollout.agent.agent_loop_manager_class == GROUP_MANAGER
    assert trainer_overrides(final, True) == []


@pytest.mark.parametrize(
    "setting", ["trainer.v1.trainer_mode=htsr_separate", "actor_rollout_ref.actor.strategy=fsdp", f"+{MANAGER_KEY}=a.B"]
)
def test_our_manager_is_only_for_the_group_engine_in_a_synchronous_trainer(setting):
    assert added(setting) == []


def test_our_manager_is_refused_where_nothing_would_fetch_its_pixels():
    assert added(group_engine=False) == []
    with pytest.raises(UsageError, match="Leave the setting out"):
        added(f"+{MANAGER_KEY}={GROUP_MANAGER}", group_engine=False)


def test_verls_own_trainer_keeps_verls_own_retention():
    assert added("trainer.v1.trainer_mode=sync", "trainer.max_actor_ckpt_to_keep=2") == []


def test_the_larger_limit_wins_so_that_no_wanted_checkpoint_is_removed():
    assert "++htsr.checkpoints_to_keep=5" in added("trainer.max_actor_ckpt_to_keep=2", "htsr.checkpoints_to_keep=5")
    assert "++htsr.checkpoints_to_keep=1" in added("+trainer.remove_previous_ckpt_in_save=True")
    with pytest.raises(UsageError, match="whole number"):
        added("trainer.max_actor_ckpt_to_keep=two")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("trainer.v1.trainer_mode=htsr_separate", "cannot replace"),
        ("trainer.v1.trainer_mode=sync", "cannot replace"),
        ("actor_rollout_ref.rollout.n=1", "one answer"),
        ("algorithm.adv_estimator=gae", "critic"),
        ("++algorithm.filter_groups.enable=True", "filter_groups"),
        ("reward.reward_model.enable=True", "reward model"),
        ("htsr.record_answers=True", "baseline"),
    ],
)
def test_replacing_flat_groups_is_refused_where_it_would_do_nothing_or_harm(setting, reason):
    replacing = ["htsr.replace_flat_groups=2", "actor_rollout_ref.rollout.n=4", "algorithm.adv_estimator=grpo"]
    assert "++data.gen_batch_size=1" in added(*replacing)
    with pytest.raises(UsageError, match=reason):
        added(*replacing, setting)
