# shellcheck shell=bash disable=SC2016
# NEVER RUN, on any device: these settings were only checked against verl's source.
# Train all weights with Megatron, which on Ascend is MindSpeed. The launcher leaves out the script's FSDP settings.

load_recipe full

MODEL+=(
  model_engine=megatron
  # Context parallelism needs packed sequences.
  actor_rollout_ref.model.use_remove_padding=True
)

ACTOR+=(
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4
  actor_rollout_ref.actor.megatron.tensor_model_parallel_size=2
  actor_rollout_ref.actor.megatron.pipeline_model_parallel_size=1
  actor_rollout_ref.actor.megatron.context_parallel_size=1
  actor_rollout_ref.actor.megatron.seed="$SEED"
  # mbridge, which both stacks install, converts the weights.
  actor_rollout_ref.actor.megatron.vanilla_mbridge=True
  actor_rollout_ref.actor.megatron.param_offload=True
  actor_rollout_ref.actor.megatron.optimizer_offload=True
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_granularity=full
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_method=uniform
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_num_layers=1
  '~actor_rollout_ref.actor.checkpoint.save_lora_only'
)

for key in {tensor_model,pipeline_model,context}_parallel_size vanilla_mbridge param_offload; do
  REF+=("actor_rollout_ref.ref.megatron.$key=\${actor_rollout_ref.actor.megatron.$key}")
done
