# shellcheck shell=bash disable=SC2034
# Qwen3-VL-8B with vLLM, on any accelerator.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# verl registers HCCL under this name too.
WEIGHT_TRANSPORT=nccl
TEXT_MODEL=Qwen/Qwen3-8B

DATA+=(data.train_batch_size=64)

# The launcher chooses sharding, offloading, the micro-batch and vLLM's memory for the device, unless they are set.
ACTOR+=(actor_rollout_ref.actor.optim.lr=1e-5)

ROLLOUT+=(
  actor_rollout_ref.rollout.name=vllm
  # The 17 GB of weights fit on one device, and a replica on each needs no collectives.
  actor_rollout_ref.rollout.tensor_model_parallel_size=1
  # Unset, it would be the model's whole context.
  actor_rollout_ref.rollout.max_model_len=4096
  # The default bucket is smaller than the float32 embedding.
  actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=4096
)
