# shellcheck shell=bash
# The rollout has devices of its own, and samples the next batch while the trainer learns from this one.
# It takes ROLLOUT_NODES whole nodes of NNODES or, without that, ROLLOUT_DEVICES on each node.

: "${NNODES:=1}" "${ROLLOUT_NODES:=0}"
require_counts NNODES ROLLOUT_NODES DEVICES_PER_NODE
if ((ROLLOUT_NODES)); then
  ((ROLLOUT_NODES < NNODES)) || refuse "ROLLOUT_NODES leaves none of the $NNODES of NNODES to the trainer."
  ROLLOUT+=(
    actor_rollout_ref.rollout.nnodes="$ROLLOUT_NODES"
    actor_rollout_ref.rollout.n_gpus_per_node="$DEVICES_PER_NODE"
  )
  TRAINER+=(trainer.nnodes=$((NNODES - ROLLOUT_NODES)))
else
  : "${ROLLOUT_DEVICES:=$(((DEVICES_PER_NODE + 1) / 2))}"
  require_counts ROLLOUT_DEVICES
  ROLLOUT+=(
    actor_rollout_ref.rollout.nnodes="$NNODES"
    actor_rollout_ref.rollout.n_gpus_per_node="$ROLLOUT_DEVICES"
  )
  TRAINER+=(trainer.n_gpus_per_node=$((DEVICES_PER_NODE > ROLLOUT_DEVICES ? DEVICES_PER_NODE - ROLLOUT_DEVICES : 1)))
fi

# This kind of sync never sends an adapter.
MODEL+=(++actor_rollout_ref.model.lora.merge=True)

ROLLOUT+=(
  actor_rollout_ref.hybrid_engine=False
  actor_rollout_ref.rollout.checkpoint_engine.backend="$WEIGHT_TRANSPORT"
  actor_rollout_ref.rollout.gpu_memory_utilization=0.75
  actor_rollout_ref.rollout.calculate_log_probs=True
)

# Answers are a step old, so the clipped ratio is taken against the policy that sampled them.
ALGORITHM+=(algorithm.rollout_correction.bypass_mode=True)

TRAINER+=(
  trainer.v1.trainer_mode=htsr_separate
  trainer.v1.separate_async.parameter_sync_step=1
)
