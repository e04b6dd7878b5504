# shellcheck shell=bash disable=SC2016
# GSPO (Zheng et al., 2025): one ratio for a whole answer, which is clipped in a narrow range, and no KL.

ACTOR+=(
  # Clipping acts only from a step's second update on.
  actor_rollout_ref.actor.ppo_mini_batch_size=\''${htsr.part:${data.train_batch_size},4}'\'
  actor_rollout_ref.actor.policy_loss.loss_mode=gspo
  actor_rollout_ref.actor.clip_ratio_low=0.0003
  actor_rollout_ref.actor.clip_ratio_high=0.0004
  actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean
  actor_rollout_ref.actor.use_kl_loss=False
)
