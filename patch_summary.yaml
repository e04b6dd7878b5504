# The index of patches/. The table in docs/reference.md is generated from it: python -m htsr_npu.stack.patching.table
#
#   diffs         the diff for each range of the package's versions; rc, dev and local suffixes are ignored
#   partners      other packages that must be installed, in these versions
#   fixed_in      the first release without the fault
#   fixed_by      text whose presence in the file shows that someone else has fixed it
#   required_for  the kind of run that cannot do without it; for any other, its absence is a warning
#   in_memory     results depend on it, so a run applies the diff in memory where the file lacks it, or stops;
#                 the diff may change only the bodies of its `functions`
#   checked       `run` if the tests execute the changed code, `source` if they only read it
format_version: 2
# With a later version, `apply-patches --check` fails. Raise it once every patch has been judged against that version.
newest_known: {verl: 0.9.1}
patches:
  - id: easyr1-lora-import
    package: easyr1
    diffs: {"==0.3.3": easyr1/0.3.3/lora-import.diff}
    <<: &lora-import
      partners: {vllm: ">=0.13"}
      symptom: "ModuleNotFoundError: vllm.lora.models"
      cause: vLLM 0.13 moved LoRAModel to vllm.lora.lora_model.
      functions: [module imports]
      upstream: https://github.com/vllm-project/vllm/blob/v0.13.0/vllm/lora/lora_model.py
      fixed_by: vllm.lora.lora_model
      required_for: any
      checked: run
    drop_when: EasyR1 imports from the new module.
  - id: easyr1-lora-signature
    package: easyr1
    diffs: {"==0.3.3": easyr1/0.3.3/lora-signature.diff}
    <<: &lora-signature
      partners: {vllm: ">=0.12"}
      symptom: AttributeError on lora_extra_vocab_size when an adapter is loaded
      cause: vLLM 0.12 replaced four embedding arguments of from_lora_tensors with model_vocab_size.
      functions: [VLLMHijack.hijack]
      upstream: https://github.com/vllm-project/vllm/blob/v0.12.0/vllm/lora/models.py
      fixed_by: model_vocab_size
      required_for: adapter
      checked: run
    drop_when: EasyR1 passes model_vocab_size.
  - id: easyr1-tp-group
    package: easyr1
    diffs: {">=0.3.0,<=0.3.3": easyr1/0.3.0-0.3.3/tp-group.diff}
    <<: &tp-group
      partners: {vllm: ">=0.12"}
      symptom: AttributeError on get_tensor_model_parallel_group
      cause: vLLM 0.12 removed that alias of get_tp_group.
      upstream: https://github.com/vllm-project/vllm/blob/v0.12.0/vllm/distributed/parallel_state.py
      fixed_by: get_tp_group
      checked: source
    functions: [FSDPVLLMShardingManager.__init__]
    required_for: any
    drop_when: EasyR1 calls get_tp_group.
  - id: easyr1-mm-cache-flag
    package: easyr1
    diffs:
      "==0.3.0": easyr1/0.3.0/mm-cache-flag.diff
      ">=0.3.1,<=0.3.3": easyr1/0.3.1-0.3.3/mm-cache-flag.diff
    partners: {vllm: ">=0.13"}
    symptom: TypeError on disable_mm_preprocessor_cache when vLLM starts
    cause: vLLM 0.13 removed the flag in favour of mm_processor_cache_gb=0.
    functions: [vLLMRollout.__init__]
    upstream: https://github.com/verl-project/verl/issues/5959
    fixed_by: mm_processor_cache_gb
    required_for: any
    checked: source
    drop_when: EasyR1 passes mm_processor_cache_gb.

  - id: verl-lora-import
    package: verl
    diffs: {">=0.6.0,<=0.6.1": verl/0.6.0-0.6.1/lora-import.diff}
    <<: [*lora-import, &old-verl {fixed_in: 0.7.0, drop_when: verl 0.6 is no longer a target.}]
  - id: verl-lora-signature
    package: verl
    diffs: {">=0.6.0,<=0.6.1": verl/0.6.0-0.6.1/lora-signature.diff}
    <<: [*lora-signature, *old-verl]
  - id: verl-tp-group
    package: verl
    diffs: {">=0.6.0,<=0.6.1": verl/0.6.0-0.6.1/tp-group.diff}
    <<: [*tp-group, *old-verl]
    functions: [FSDPVLLMShardingManager.preprocess_data]

  - id: vllm-qwen3-next-operators
    package: vllm
    diffs: {"==0.13.*": vllm/0.13/qwen3-next-operators.diff}
    partners: {vllm-ascend: ""}
    symptom: Qwen3-Next calls CUDA kernels on an NPU
    cause: The model binds three operators at import, before vllm-ascend replaces them.
    functions: [Qwen3NextGatedDeltaNet._forward_core]
    upstream: https://github.com/vllm-project/vllm/blob/v0.13.0/vllm/model_executor/models/qwen3_next.py
    checked: source
    drop_when: vLLM 0.13 is no longer a target. vllm-ascend 0.13.0 itself already replaces the whole method.
  - id: vllm-ascend-sampler-stream
    package: vllm-ascend
    diffs: {">=0.12,<0.26": vllm-ascend/0.12-0.25/sampler-stream.diff}
    symptom: Rare tokens outside the vocabulary, with a log-probability of -inf
    cause: Noise made on a side stream is not recorded on the stream that reads it, so its memory can be reused.
    functions: [random_sample]
    upstream: https://github.com/vllm-project/vllm-ascend/pull/13394
    fixed_in: 0.26.0
    fixed_by: q.record_stream(
    required_for: npu
    checked: run
    drop_when: The Ascend stack moves to vllm-ascend 0.26.
  - id: vllm-ascend-logprobs-mode
    package: vllm-ascend
    diffs: {">=0.19,<0.27": vllm-ascend/0.19-0.26/logprobs-mode.diff}
    symptom: The sampler's log-probabilities are wrong unless the temperature is 1
    cause: The model runner builds its sampler without the logprobs_mode that verl asks for.
    functions: [NPUModelRunner.__init__]
    upstream: https://github.com/vllm-project/vllm-ascend/blob/v0.23.0/vllm_ascend/worker/model_runner_v1.py
    required_for: npu
    checked: run
    drop_when: vllm-ascend passes logprobs_mode to its sampler.

  - id: verl-lora-mapper
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/lora-mapper.diff}
    partners: {vllm: ">=0.29"}
    symptom: AttributeError on get_unstacked_mapper at the first adapter load
    cause: vLLM 0.29 renamed it to get_rename_mapper.
    functions: [VLLMHijack.hijack]
    upstream: https://github.com/unslothai/unsloth-zoo/pull/1197
    fixed_by: get_rename_mapper
    required_for: adapter
    checked: run
    drop_when: verl calls get_rename_mapper.
  - id: verl-npu-card
    package: verl
    diffs:
      "==0.7.1": verl/0.7.1/npu-card.diff
      ">=0.8.0,<=0.9.1": verl/0.8.0-0.9.1/npu-card.diff
    symptom: The rollout fails to start in a container, where npu-smi exits with 215
    cause: verl asks npu-smi about card 1, which the container may not have.
    functions: [get_npu_versions]
    upstream: https://github.com/verl-project/verl/issues/6773
    required_for: npu-without-card-1
    checked: run
    drop_when: verl asks about a card that it has seen.
  - id: verl-adapter-copy
    package: verl
    diffs: {">=0.7.1,<=0.8.0": verl/0.7.1-0.8.0/adapter-copy.diff}
    symptom: An illegal memory access after the first step, with an adapter
    cause: vLLM is given views of a transfer buffer that is then freed. The adapter must also fit in one bucket.
    functions: [vLLMColocateWorkerExtension._update_weights]
    upstream: https://github.com/verl-project/verl/issues/6454
    fixed_in: 0.9.0
    fixed_by: ".clone() for name, tensor in weights}"
    required_for: adapter
    checked: run
    drop_when: verl before 0.9 is no longer a target.
  - id: verl-trl-value-head
    package: verl
    diffs:
      ">=0.6.0,<=0.7.1": verl/0.6.0-0.7.1/trl-value-head.diff
      ">=0.8.0,<=0.9.1": verl/0.8.0-0.9.1/trl-value-head.diff
    symptom: ImportError on AutoModelForCausalLMWithValueHead when any model is built
    cause: verl imports the class whenever TRL is installed, and newer TRL has dropped it.
    functions: [apply_monkey_patch]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/models/transformers/monkey_patch.py
    required_for: trl-without-value-head
    checked: run
    drop_when: verl no longer needs the class.

  - id: verl-offload-wait
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/offload-wait.diff}
    symptom: Offloading silently damages weights whose first axis does not divide by the number of ranks
    cause: verl does not wait for its copy to the host, where FSDP2 at once reads the shard in order to pad it.
    functions: [offload_fsdp2_model_to_cpu, fsdp2_load_full_state_dict]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/fsdp_utils.py
    required_for: accelerator
    checked: run
    drop_when: verl waits for the copy before FSDP2 pads the shard.
  - id: verl-metrics-append
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/metrics-append.diff}
    symptom: A resumed run erases the earlier metrics
    cause: The file logger opens its file for writing, not appending.
    functions: [FileLogger.__init__]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/tracking.py
    checked: run
    drop_when: verl's file logger appends.
  - id: verl-checkpoint-order
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/checkpoint-order.diff}
    symptom: With max_actor_ckpt_to_keep=1, a kill during a save leaves nothing that resumes
    cause: The old checkpoint is deleted before the tracker file moves to the new one.
    <<: &save-checkpoint
      functions: [PPOTrainer._save_checkpoint]
      upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/trainer/ppo/v1/trainer_base.py
      checked: run
    drop_when: verl deletes after moving the tracker.
  - id: verl-tracker-rename
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/tracker-rename.diff}
    symptom: ValueError on resume, from an empty latest_checkpointed_iteration.txt
    cause: The tracker file is truncated and then written.
    <<: *save-checkpoint
    drop_when: verl replaces the tracker by rename.
  - id: verl-weight-load-hang
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/weight-load-hang.diff}
    symptom: The trainer hangs after vLLM fails to load weights, and a BufferError hides why
    cause: The receiver never answers the sender, and closes shared memory that is still in use.
    functions: [BucketedWeightSender.async_send_weights, BucketedWeightReceiver.receive_weights]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/workers/rollout/vllm_rollout/bucketed_weight_transfer.py
    checked: run
    drop_when: verl's receiver reports its errors.
  - id: verl-separate-logging
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/separate-logging.diff}
    symptom: TypeError on flush when the separate trainer starts with hybrid_engine=False
    cause: An argument of print is passed to logger.info.
    functions: [PPOTrainerSeparateAsync._setup]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/trainer/ppo/v1/trainer_separate_async.py
    required_for: separate-rollout
    checked: run
    drop_when: verl drops the argument.
  - id: verl-value-head-attention
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/value-head-attention.diff}
    symptom: A critic cannot be built without flash-attn
    cause: The value head ignores attn_implementation and asks for flash_attention_2.
    functions: [load_valuehead_model]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/model.py
    required_for: critic-without-flash-attention
    checked: run
    drop_when: verl passes the configured kernel on.

  - id: verl-equal-length-positions
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/equal-length-positions.diff}
    symptom: Qwen-VL's positions are garbled when all rows of a batch are equally long
    cause: Such rows are joined along their axes, and verl then declares them joined along their tokens.
    functions: [maybe_fix_3d_position_ids]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/tensordict_utils.py
    in_memory: true
    checked: run
    drop_when: verl keeps the token axis of equally long positions.
  - id: verl-critic-adapter
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/critic-adapter.diff}
    symptom: With LoRA and a reference policy, the critic gives its values without its own adapter
    cause: The flag no_lora_adapter stays on the batch after the reference's pass.
    functions: [PPOTrainer._compute_ref_log_prob]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/trainer/ppo/v1/trainer_base.py
    in_memory: true
    checked: run
    drop_when: verl clears the flag after the reference's pass.
  - id: verl-engine-seed
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/engine-seed.diff}
    symptom: Two runs with one seed start from different adapters
    cause: The FSDP engine uses its seed only with full_determinism.
    functions: [FSDPEngine.initialize]
    <<: &fsdp-engine
      upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/workers/engine/fsdp/transformer_impl.py
      in_memory: true
      checked: run
    drop_when: verl seeds torch before it builds the model.
  - id: verl-recurrent-packing
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/recurrent-packing.diff}
    symptom: With use_remove_padding, a recurrent model such as Qwen3-Next gives wrong log-probabilities
    cause: verl packs a micro-batch into one row, and tells only Qwen3.5 where each answer ends.
    functions: [FSDPEngine.forward_backward_batch]
    <<: *fsdp-engine
    drop_when: verl resets the state of every recurrent model between packed rows.
  - id: verl-delta-rule-packing
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/delta-rule-packing.diff}
    symptom: With use_remove_padding and without flash-linear-attention, Qwen3.5 gives wrong log-probabilities
    cause: verl tells transformers' own delta rule where each answer ends, and that rule ignores it.
    functions: [_call_accepts_kwarg]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/models/transformers/qwen3_5.py
    in_memory: true
    checked: run
    drop_when: verl passes cu_seqlens only to a kernel that names it.
  - id: verl-sequence-parallel
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/sequence-parallel.diff}
    symptom: Sequence parallelism gives wrong log-probabilities with recurrent layers, or without flash attention
    cause: Only flash attention sees the other ranks' tokens. The patch gathers them for gated delta nets, and refuses the rest.
    functions: [FSDPEngine._build_module]
    <<: *fsdp-engine
    drop_when: verl passes a recurrent state between ranks, and refuses the layers that it cannot split.
  - id: verl-npu-expert-layout
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/npu-expert-layout.diff}
    symptom: On an NPU, the experts of Qwen3-VL-MoE reach the sampler in the wrong shape
    cause: verl builds them as transformers 4 did, transposed, and then splits them as transformers 5 holds them.
    functions: [apply_npu_fsdp_patches]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/models/transformers/npu_patch.py
    in_memory: true
    checked: run
    drop_when: verl keeps transformers' own class for these experts.
  - id: verl-megatron-master-weights
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/megatron-master-weights.diff}
    symptom: With Megatron, a run that resumes from the weights alone goes back to the base model at its first step
    cause: The optimiser keeps the float32 copy that it took of the base model.
    functions: [MegatronCheckpointManager.load_checkpoint]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/checkpoint/megatron_checkpoint_manager.py
    in_memory: true
    checked: run
    drop_when: verl refreshes the optimiser's copy after it has loaded only the weights.
  - id: verl-sft-epoch-end
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/sft-epoch-end.diff}
    symptom: SFT that is resumed at an epoch's end skips the next epoch, and may end before its last step
    cause: The data loader gets back the state of an epoch that is used up, while the trainer begins the next.
    functions: [CheckpointHandler.load_checkpoint]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/checkpoint/checkpoint_handler.py
    in_memory: true
    checked: run
    drop_when: verl's SFT trainer begins a whole epoch after such a checkpoint.
  - id: verl-shard-pickles
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/shard-pickles.diff}
    cause: Weights, the optimiser and the random state are read as unrestricted pickles.
    functions: [FSDPCheckpointManager.load_checkpoint]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/checkpoint/fsdp_checkpoint_manager.py
    <<: &pickles
      symptom: Resuming runs any code that was put into a checkpoint
      in_memory: true
      checked: run
      drop_when: verl reads only data from a checkpoint.
  - id: verl-trainer-pickles
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/trainer-pickles.diff}
    cause: The data loader's state and the queue of a separate rollout are read as unrestricted pickles.
    functions: [PPOTrainer._load_checkpoint]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/trainer/ppo/v1/trainer_base.py
    <<: *pickles
  - id: verl-sft-pickles
    package: verl
    diffs: {"==0.9.1": verl/0.9.1/sft-pickles.diff}
    cause: SFT's data loader's state is read as an unrestricted pickle.
    functions: [CheckpointHandler._load_dataloader_state]
    upstream: https://github.com/verl-project/verl/blob/v0.9.1/verl/utils/checkpoint/checkpoint_handler.py
    <<: *pickles
