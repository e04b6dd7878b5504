# shellcheck shell=bash
# The settings of benchmarks/proof.py: a small model learns when a fault happened, from brief answers.

DATA+=(
  data.train_batch_size=8
  data.max_response_length=64
)

ACTOR+=(
  actor_rollout_ref.actor.optim.lr=2e-4
  actor_rollout_ref.actor.optim.lr_scheduler_type=cosine
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=6
  # This saves the reference's pass, and the update of every group whose rewards are equal.
  actor_rollout_ref.actor.use_kl_loss=False
)

ROLLOUT+=(actor_rollout_ref.rollout.n=16)
