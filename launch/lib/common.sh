# shellcheck shell=bash disable=SC2034,SC2016
# The settings that every device shares, and `launch`. In '${...}', Hydra fills in another key's value.

source "$(dirname "${BASH_SOURCE[0]}")/launch.sh"
source "$(dirname "${BASH_SOURCE[0]}")/defaults.env"

: "${SEED:=1}" "${MAX_PIXELS:=$DEFAULT_MAX_PIXELS}"

DATA=(
  data.custom_cls.path=pkg://htsr_npu.verl_ext.task.dataset
  data.custom_cls.name=PromptDataset
  # Our own settings, for the dataset, which sees only this section.
  ++data.htsr='${oc.select:htsr,null}'
  data.seed="$SEED"
  data.max_prompt_length=1024
  data.max_response_length=512
  data.filter_overlong_prompts=False
  data.truncation=error
  data.image_patch_size=16
  ++data.mm_processor_kwargs.min_pixels="$DEFAULT_MIN_PIXELS"
  ++data.mm_processor_kwargs.max_pixels="$MAX_PIXELS"
)

# The launcher keeps the adapter off the vision tower, with an exclude_modules that suits the model.
MODEL=(
  actor_rollout_ref.model.lora_rank="$DEFAULT_LORA_RANK"
  actor_rollout_ref.model.lora_alpha="$DEFAULT_LORA_ALPHA"
  actor_rollout_ref.model.target_modules=all-linear
)

ACTOR=(
  actor_rollout_ref.actor.strategy=fsdp2
  actor_rollout_ref.actor.fsdp_config.seed="$SEED"
  actor_rollout_ref.actor.ppo_mini_batch_size='${data.train_batch_size}'
  actor_rollout_ref.actor.use_kl_loss=True
  actor_rollout_ref.actor.kl_loss_coef=0.01
  actor_rollout_ref.actor.kl_loss_type=low_var_kl
  ++actor_rollout_ref.actor.checkpoint.save_lora_only=True
)

ROLLOUT=(
  actor_rollout_ref.rollout.n=8
  actor_rollout_ref.rollout.seed="$SEED"
  actor_rollout_ref.rollout.load_format=safetensors
  actor_rollout_ref.rollout.agent.default_agent_loop=htsr_group
  actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu='${actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu}'
)

REF=(
  actor_rollout_ref.ref.strategy=fsdp2
  actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu='${actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu}'
)

REWARD=(
  reward.custom_reward_function.path=pkg://htsr_npu.rewards
  reward.custom_reward_function.name=compute_score
  reward.reward_manager.name=htsr
  reward.num_workers=1
)

ALGORITHM=(
  algorithm.adv_estimator=grpo
  algorithm.use_kl_in_reward=False
)

TRAINER=(
  trainer.v1.trainer_mode=htsr_sync
  trainer.project_name=htsr-npu
  'trainer.logger=[console,file,tensorboard]'
  trainer.total_epochs=2
  # verl saves and validates at the last step only if these are above 0.
  trainer.save_freq=20
  trainer.test_freq=20
  trainer.resume_mode=auto
)
