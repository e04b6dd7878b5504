#!/usr/bin/env bash
# GRPO for Qwen3-VL-8B on 8 NVIDIA H100s, each with 80 GB.
#
#   DATA_DIR=data/sim bash launch/grpo_h100.sh [Hydra overrides]
#
# DRY_RUN=1 prints the settings. docs/training.md lists the other variables.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/accelerator.sh"

PROFILE=cuda
: "${DEVICES_PER_NODE:=8}"

# An eighth of the weights is small enough to stay on the GPU while vLLM samples.
ACTOR+=(
  actor_rollout_ref.actor.fsdp_config.param_offload=False
  actor_rollout_ref.actor.fsdp_config.optimizer_offload=False
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8
)

launch "$@"
