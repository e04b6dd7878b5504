# shellcheck shell=bash disable=SC2016
# DAPO (Yu et al., 2025): a higher upper clip, a loss for each token, no KL, dynamic sampling and a soft length limit.

ACTOR+=(
  # Clipping acts only from a step's second update on.
  actor_rollout_ref.actor.ppo_mini_batch_size=\''${htsr.part:${data.train_batch_size},4}'\'
  actor_rollout_ref.actor.clip_ratio_low=0.2
  actor_rollout_ref.actor.clip_ratio_high=0.28
  actor_rollout_ref.actor.clip_ratio_c=10.0
  actor_rollout_ref.actor.loss_agg_mode=token-mean
  actor_rollout_ref.actor.use_kl_loss=False
)

ALGORITHM+=(++htsr.replace_flat_groups=7)

# The penalty grows from 0 to 1 over the last fifth of the length that an answer may have.
REWARD+=(
  ++reward.reward_kwargs.max_resp_len='${data.max_response_length}'
  ++reward.reward_kwargs.overlong_buffer_cfg.enable=True
  ++reward.reward_kwargs.overlong_buffer_cfg.len=\''${htsr.part:${data.max_response_length},5}'\'
  ++reward.reward_kwargs.overlong_buffer_cfg.penalty_factor=1.0
  ++reward.reward_kwargs.overlong_buffer_cfg.log=True
)
