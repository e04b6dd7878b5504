# EasyR1's config, with paths from the repository's root. Keys that are left out have EasyR1's defaults.
data:
  train_files: examples/rings/data/train.parquet
  val_files: examples/rings/data/val.parquet
  prompt_key: problem
  answer_key: answer
  image_key: images
  format_prompt: examples/rings/format_prompt.jinja
  max_prompt_length: 256
  max_response_length: 4
  rollout_batch_size: 8
  min_pixels: 65536
  max_pixels: 262144
  seed: 1

algorithm:
  adv_estimator: grpo
  disable_kl: true

worker:
  actor:
    global_batch_size: 8
    model:
      model_path: HuggingFaceTB/SmolVLM-256M-Instruct
      trust_remote_code: false
      freeze_vision_tower: true
      lora:
        rank: 16
        alpha: 32
    optim:
      lr: 8.0e-5
      lr_scheduler_type: cosine
      min_lr_ratio: 0.1
      lr_warmup_ratio: 0.1
  rollout:
    n: 8
    temperature: 1.0
    val_override_config:
      temperature: 0.0
      n: 1
  reward:
    reward_function: examples/rings/reward.py:compute_score

trainer:
  max_steps: 36
  val_freq: 9
  save_freq: 9
  logger: [file, tensorboard]
