# shellcheck shell=bash disable=SC2016
# PPO. The critic is a second copy of the model, with an adapter and a value head.

ACTOR+=(actor_rollout_ref.actor.use_kl_loss=False)
ROLLOUT+=(actor_rollout_ref.rollout.n=4)

# The critic's settings are here too, so that a recipe's TRAINER wins over them whichever is named first.
ALGORITHM+=(
  algorithm.adv_estimator=gae
  algorithm.use_kl_in_reward=True
  algorithm.kl_ctrl.kl_coef=0.001
  critic.enable=True
  critic.strategy=fsdp2
  critic.optim.lr=1e-4
  critic.ppo_micro_batch_size_per_gpu='${actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu}'
  critic.model.lora_rank="$DEFAULT_LORA_RANK"
  critic.model.lora_alpha="$DEFAULT_LORA_ALPHA"
  ++critic.checkpoint.save_lora_only=True
  critic.fsdp.strategy=fsdp2
  ++critic.fsdp.mixed_precision='${oc.select:actor_rollout_ref.actor.fsdp_config.mixed_precision,null}'
)

# What the device and the model need is the same as for the actor.
for key in path exclude_modules override_config use_remove_padding enable_gradient_checkpointing trust_remote_code; do
  ALGORITHM+=("critic.model.$key=\${actor_rollout_ref.model.$key}")
done
for key in seed use_torch_compile param_offload optimizer_offload; do
  ALGORITHM+=("critic.fsdp.$key=\${actor_rollout_ref.actor.fsdp_config.$key}")
done
