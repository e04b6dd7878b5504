# shellcheck shell=bash
# What an accelerator's script needs to run on two CPU cores. Its precision and its engine stay.

require_counts DEVICES_PER_NODE

DATA+=(
  data.train_batch_size=$((2 * DEVICES_PER_NODE))
  data.dataloader_num_workers=0
)

ROLLOUT+=(
  # vllm-ascend needs the real device. This sampler runs on the host, where bfloat16 may be slow.
  actor_rollout_ref.rollout.name=transformers
  actor_rollout_ref.rollout.dtype=float32
  actor_rollout_ref.rollout.agent.num_workers=1
)

TRAINER+=(
  transfer_queue.backend.SimpleStorage.num_data_storage_units=1
  ++ray_kwargs.ray_init.object_store_memory=1000000000
)

# Ray's metrics, idle workers and spare threads would take much of the two cores.
export RAY_enable_metrics_collection=0 RAY_prestart_worker_first_driver=0 RAY_enable_worker_prestart=0
export RAY_worker_niceness=0 TQ_NUM_THREADS=1
