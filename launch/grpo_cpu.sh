#!/usr/bin/env bash
# GRPO for SmolVLM-256M on a CPU, sampling with transformers.
#
#   DATA_DIR=data/sim bash launch/grpo_cpu.sh [Hydra overrides]
#
# DRY_RUN=1 prints the settings. docs/training.md lists the other variables.
# shellcheck disable=SC2034  # The recipes read some of these.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

PROFILE=cpu
WEIGHT_TRANSPORT=gloo
TEXT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
: "${DEVICES_PER_NODE:=1}"

DATA+=(
  data.train_batch_size=2
  data.dataloader_num_workers=0
)

ACTOR+=(
  actor_rollout_ref.actor.optim.lr=5e-5
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4
  actor_rollout_ref.actor.fsdp_config.use_no_sync_for_gradient_accumulation=True
)

ROLLOUT+=(
  actor_rollout_ref.rollout.name=transformers
  actor_rollout_ref.rollout.tensor_model_parallel_size=1
  actor_rollout_ref.rollout.agent.num_workers=1
)

TRAINER+=(
  trainer.total_epochs=1
  transfer_queue.backend.SimpleStorage.num_data_storage_units=1
)

launch "$@"
