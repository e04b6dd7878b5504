# shellcheck shell=bash
# A small model on a CPU learns when a fault happened, from brief answers.

DATA+=(
  data.train_batch_size=8
  data.max_prompt_length=512
  data.max_response_length=128
)

ACTOR+=(
  actor_rollout_ref.actor.optim.lr=3e-4
  actor_rollout_ref.actor.optim.lr_scheduler_type=cosine
  # This saves the reference's pass, and the update of every group whose rewards are equal.
  actor_rollout_ref.actor.use_kl_loss=False
)

# Nearer to the greedy answers that are scored.
ROLLOUT+=(actor_rollout_ref.rollout.temperature=0.5)

# Answers that differ only in their last digits would otherwise count as much as a miss.
ALGORITHM+=(algorithm.norm_adv_by_std_in_grpo=False)
