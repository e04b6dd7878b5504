#!/usr/bin/env bash
# GRPO for all weights of Qwen3-Next-80B-A3B on 4 Ascend A3 nodes. docs/recipes.md has the data and the memory.
# It has run only with a tiny Qwen3-Next, on emulated dies and with transformers as the sampler.
#
#   DATA_DIR=data/dapo bash launch/grpo_qwen3next_80b_a3.sh [Hydra overrides]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/accelerator.sh"

PROFILE=a3
: "${DEVICES_PER_NODE:=16}" "${NNODES:=4}" "${MODEL_PATH:=Qwen/Qwen3-Next-80B-A3B-Instruct}"
load_recipe text
load_recipe full
prompt=2048 response=20480 sequence_parallel=8 A=actor_rollout_ref

DATA+=(data.train_batch_size=16 data.max_prompt_length="$prompt" data.max_response_length="$response")
MODEL+=(
  "$A".model.enable_activation_offload=True "$A".nccl_timeout=14400
  # Sequence parallelism needs both. On an NPU, transformers has flash attention without the flash-attn package.
  "$A".model.use_remove_padding=True ++"$A".model.override_config.attn_implementation=flash_attention_2
)
ACTOR+=(
  "$A".actor.ppo_mini_batch_size=8 "$A".actor.kl_loss_coef=0.001
  "$A".actor.clip_ratio_{low=0.2,high=0.28,c=10.0}
  "$A".{actor,ref}.{fsdp_config.param_offload=True,entropy_from_logits_with_chunking=True}
  "$A".actor.fsdp_config.optimizer_offload=True
  "$A".actor.fsdp_config.ulysses_sequence_parallel_size="$sequence_parallel"
  "$A".actor.use_dynamic_bsz=True "$A".actor.ppo_max_token_len_per_gpu=$(((prompt + response) / sequence_parallel))
)
REF+=(
  # verl's script holds the policy in bfloat16 too, which rounds nearly all of a step away.
  "$A".ref.fsdp_config.model_dtype=bf16
  "$A.ref.fsdp_config.ulysses_sequence_parallel_size=\${$A.actor.fsdp_config.ulysses_sequence_parallel_size}"
)
ROLLOUT+=(
  "$A".rollout.{n=16,tensor_model_parallel_size=8,enforce_eager=True,gpu_memory_utilization=0.6,val_kwargs.top_p=0.7}
  "$A".rollout.val_kwargs.{do_sample=True,temperature=1.0}
  "$A".rollout.max_model_len=$((prompt + response))
)
TRAINER+=(trainer.save_freq=5)

launch "$@"
