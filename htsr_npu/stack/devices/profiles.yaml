# Everything that differs between devices.
#   kind, title     the hardware; script: the launch script to suggest for it
#   backend         the collective backend that verl's platform uses
#   memory_gib      a device's memory, for doctor's estimates where there is no device to ask
#   model, dtype    the default model, and the type that it computes in
#   warm_start_rate the learning rate that suits that model
#   server          what `serve` starts, vllm unless it says otherwise; server_arguments and server_env go to vLLM
#   vllm_build      the device type that vllm-ascend must have been built for
#   compilers       triton needs one of these as vLLM starts, unless CC names another
#   transport_modules, megatron_modules
#                   what the recipes separate and megatron import
#   fork_workers    Ray's workers are forks of one process, which has done their imports
#   source          scripts that set up the vendor's toolkit; toolkit_variable is set once they have run
#   source_root     the folder that holds them, unless the user's root_variable names another
#   vllm_scripts    those of them that only vLLM needs, each with the variable that it sets
#   env             always set; tunable_env: set unless the user has; unset: removed
#   unlisted_env    set only where the visible devices are 0, 1, 2, ...
#   ray_resource    what Ray calls a device, GPU unless it says otherwise
#   interface_variables
#                   these name each node's network interface; cluster_env: like tunable_env, on several nodes
#   forwarded       the user's variables that begin so reach every node's workers
#   model_settings, engine_settings
#                   verl's model and FSDP keys, for GRPO and the warm start alike
#   overrides       other keys of main_ppo
# {threads} is this process's cores over the number of ranks.
# Ray's num_cpus counts bookings, not cores. verl books 3 for each rank and 9 for its queue, and waits for ever for them.

cpu:
  kind: cpu
  title: a CPU
  script: grpo_cpu
  backend: gloo
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  # Without AMX or AVX512-BF16, bfloat16 is emulated and several times slower.
  dtype: float32
  warm_start_rate: 2.0e-3
  server: transformers
  ranks_share_device: true
  fork_workers: true
  env:
    VERL_PLATFORM: cpu
  tunable_env:
    OMP_NUM_THREADS: "{threads}"
    # Without these, holes between freed tensors take a gigabyte of the trainer's heap.
    GLIBC_TUNABLES: "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:\
      glibc.malloc.mmap_threshold=2000000"
    TQ_NUM_THREADS: "1"
    RAY_worker_niceness: "0"
    # Nothing reads them, and they take a tenth of a core.
    RAY_enable_metrics_collection: "0"
  # Ray compares this list with the ranks that we declare as GPUs.
  unset: [CUDA_VISIBLE_DEVICES]
  model_settings:
    override_config.attn_implementation: sdpa
    use_remove_padding: false
    enable_gradient_checkpointing: false
  engine_settings:
    use_torch_compile: false
    mixed_precision.param_dtype: fp32
  overrides:
    - trainer.device=cpu
    - actor_rollout_ref.actor.use_torch_compile=False
    # verl places ranks only on the GPU and NPU resources.
    - ++ray_kwargs.ray_init.num_gpus=10
    - ray_kwargs.ray_init.num_cpus=32
    - ++ray_kwargs.ray_init.object_store_memory=1000000000

cuda:
  kind: cuda
  title: NVIDIA GPUs
  script: grpo_h100
  backend: nccl
  memory_gib: 80
  model: &qwen Qwen/Qwen3-VL-8B-Instruct
  dtype: bfloat16
  warm_start_rate: 1.0e-4
  compilers: [gcc, clang]
  transport_modules: [cupy]
  megatron_modules: [megatron, mbridge, transformer_engine]
  interface_variables: [NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME]
  forwarded: [NCCL_, TORCH_NCCL_, PYTORCH_CUDA_]
  env:
    VERL_PLATFORM: nvidia
  tunable_env:
    # The order in which nvidia-smi lists them.
    CUDA_DEVICE_ORDER: PCI_BUS_ID
    # FlashInfer's sampler is compiled as vLLM starts, which needs nvcc.
    VLLM_USE_FLASHINFER_SAMPLER: "0"
    # cuDNN's attention makes a new plan for each shape, and our batches differ in length.
    TORCH_CUDNN_SDPA_DEPRIORITIZED: "1"
  # flash-attn has to be compiled. Our prompts are of nearly one length, so padding costs little.
  model_settings:
    override_config.attn_implementation: sdpa
    use_remove_padding: false
  overrides:
    - trainer.device=cuda
    - ray_kwargs.ray_init.num_cpus=96

a2: &ascend
  kind: npu
  title: Ascend A2 NPUs (910B1 to 910B4)
  script: grpo_a2
  backend: hccl
  memory_gib: 64
  model: *qwen
  dtype: bfloat16
  warm_start_rate: 1.0e-4
  megatron_modules: [megatron, mbridge, mindspeed]
  vllm_build: A2
  compilers: [g++, clang++]
  server_arguments:
    - --mm-processor-cache-gb=0
    - '--compilation-config={"cudagraph_mode":"FULL_DECODE_ONLY","cudagraph_capture_sizes":[1,2,4,8,16,32,64]}'
  # Graph capture refuses 2, which guides to training on Ascend recommend.
  server_env:
    TASK_QUEUE_ENABLE: "1"
  source: [ascend-toolkit/set_env.sh, nnal/atb/set_env.sh]
  source_root: /usr/local/Ascend
  root_variable: HTSR_ASCEND_ROOT
  vllm_scripts:
    nnal/atb/set_env.sh: ATB_HOME_PATH
  toolkit_variable: ASCEND_HOME_PATH
  ray_resource: NPU
  interface_variables: [HCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME]
  forwarded: [HCCL_, VLLM_ASCEND_]
  cluster_env:
    HCCL_CONNECT_TIMEOUT: "3600"
    HCCL_EXEC_TIMEOUT: "3600"
  env:
    VERL_PLATFORM: huawei
    # vLLM cannot wake up with weights in the NZ format.
    VLLM_ASCEND_ENABLE_NZ: "0"
  tunable_env:
    HCCL_CONNECT_TIMEOUT: "1500"
    # The trainer and vLLM share each die, so each needs ports of its own.
    HCCL_HOST_SOCKET_PORT_RANGE: 60000-60050
    HCCL_NPU_SOCKET_PORT_RANGE: 61000-61050
    # Graph mode does not work with 2.
    TASK_QUEUE_ENABLE: "1"
  # With this set, verl takes Ray's device id for a local index.
  unlisted_env:
    RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES: "1"
  # vLLM's sleep allocator rejects expandable segments, and its graph mode rejects blocking launches.
  unset: [PYTORCH_NPU_ALLOC_CONF, ASCEND_LAUNCH_BLOCKING]
  engine_settings:
    use_torch_compile: false
  overrides:
    - trainer.device=npu
    - ray_kwargs.ray_init.num_cpus=96
    - actor_rollout_ref.actor.use_torch_compile=False
    # vllm-ascend does not list LoRA for Qwen3-VL as supported, so vLLM gets merged weights.
    - ++actor_rollout_ref.model.lora.merge=True
    - ++actor_rollout_ref.rollout.engine_kwargs.vllm.mm_processor_cache_gb=0
    - ++actor_rollout_ref.rollout.engine_kwargs.vllm.additional_config.weight_nz_mode=0
    # One graph for each size. verl's default also captures each layer at each of 35 sizes.
    - ++actor_rollout_ref.rollout.engine_kwargs.vllm.compilation_config.cudagraph_mode=FULL_DECODE_ONLY
    # Our scripts give a die up to 64 answers. The larger sizes are for fewer dies, and for validation.
    - actor_rollout_ref.rollout.cudagraph_capture_sizes=[1,2,4,8,16,32,48,64,128,256]

a3:
  <<: *ascend
  title: Ascend A3 NPUs
  script: grpo_a3
  vllm_build: A3
