# shellcheck shell=bash
# Train all weights, the vision tower's too, in place of an adapter.

MODEL+=(
  actor_rollout_ref.model.lora_rank=0
  ++actor_rollout_ref.model.lora.merge=False
)

ACTOR+=(
  actor_rollout_ref.actor.optim.lr=1e-6
  ++actor_rollout_ref.actor.checkpoint.save_lora_only=False
)

# With its optimiser, a checkpoint takes 12 bytes a weight.
TRAINER+=(trainer.max_actor_ckpt_to_keep=2)
