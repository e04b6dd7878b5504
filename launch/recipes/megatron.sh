# shellcheck shell=bash disable=SC2016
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
  # verl asks for flash-attn, which no lock has. Transformer Engine can choose cuDNN's.
  actor_rollout_ref.actor.megatron.override_transformer_config.attention_backend=auto
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_granularity=full
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_method=uniform
  actor_rollout_ref.actor.megatron.override_transformer_config.recompute_num_layers=1
  # Or a resumed run would begin its schedule again.
  actor_rollout_ref.actor.optim.use_checkpoint_opt_param_scheduler=True
)

# If there is a critic, it trains all weights too, on the actor's ranks. verl has the reference follow the actor.
TRAINER+=(
  critic.model.lora_rank=0
  critic.optim.lr=1e-5
  critic.optim.use_checkpoint_opt_param_scheduler=True
)
for key in {tensor_model,pipeline_model,virtual_pipeline_model,context,expert_model,expert_tensor}_parallel_size \
  seed dtype vanilla_mbridge {param,optimizer}_offload override_transformer_config; do
  TRAINER+=("critic.megatron.$key=\${actor_rollout_ref.actor.megatron.$key}")
done
