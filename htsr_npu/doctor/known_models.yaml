# The parts of config.json that the checks read, for default models that have not been fetched yet.
Qwen/Qwen3-VL-8B-Instruct:
  model_type: qwen3_vl
  text_config:
    num_hidden_layers: 36
    hidden_size: 4096
    intermediate_size: 12288
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151936
  vision_config: {depth: 27, hidden_size: 1152, patch_size: 16, spatial_merge_size: 2}
HuggingFaceTB/SmolVLM-256M-Instruct:
  model_type: idefics3
  scale_factor: 4
  text_config:
    num_hidden_layers: 30
    hidden_size: 576
    intermediate_size: 1536
    num_attention_heads: 9
    num_key_value_heads: 3
    head_dim: 64
    vocab_size: 49280
  vision_config: {hidden_size: 768, patch_size: 16, image_size: 512}
Qwen/Qwen3-8B:
  model_type: qwen3
  num_hidden_layers: 36
  hidden_size: 4096
  intermediate_size: 12288
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 128
  vocab_size: 151936
Qwen/Qwen3-Next-80B-A3B-Instruct:
  model_type: qwen3_next
  num_hidden_layers: 48
  full_attention_interval: 4
  hidden_size: 2048
  intermediate_size: 5120
  num_experts: 512
  moe_intermediate_size: 512
  num_attention_heads: 16
  num_key_value_heads: 2
  head_dim: 256
  vocab_size: 151936
