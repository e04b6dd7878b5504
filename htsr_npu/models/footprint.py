"""Estimates of the memory that a run takes on a device. None was measured on an accelerator.

Doctor checks a run against them, and the launcher chooses sharding, offloading and the micro-batch by them.
"""

import math
from dataclasses import dataclass

from htsr_npu.config.run_settings import ACTOR, MODEL, ROLLOUT, RunSettings
from htsr_npu.config.switches import SHARD_FROZEN_BASE
from htsr_npu.models.shape import ModelShape
from htsr_npu.stack.devices import DeviceKind, Hardware, Profile

GIB = 1 << 30
FSDP = f"{ACTOR}.fsdp_config"
SHARD_BASE = f"{FSDP}.wrap_policy.{SHARD_FROZEN_BASE}"
OFFLOAD_WEIGHTS, OFFLOAD_OPTIMISER = f"{FSDP}.param_offload", f"{FSDP}.optimizer_offload"
MICRO_BATCH = f"{ACTOR}.ppo_micro_batch_size_per_gpu"
REDUCE_ONCE = f"{FSDP}.use_no_sync_for_gradient_accumulation"
VLLM_SHARE, VLLM_SLEEPS = f"{ROLLOUT}.gpu_memory_utilization", f"{ROLLOUT}.free_cache_engine"
HALF_TYPES = ("bf16", "bfloat16", "fp16", "float16")
# A tower's matrices are small, and so share the allocator's blocks of 20 MiB, which are pinned as 32.
SMALL_MATRIX_PINNING = 32 / 20
# What transformers' delta net keeps for its backward pass, for each token and unit of width. Counted on the emulator.
RECURRENT_LAYER_BYTES = 270
# Its activations and graphs.
VLLM_BUFFERS = 2 * GIB


def device_bytes(hardware: Hardware, profile: Profile) -> int:
    """The memory that torch sees of the smallest device here or, where there is none, of the profile's usual one."""
    listed = [chip.memory_mib << 20 for chip in hardware.chips if chip.memory_mib]
    return profile.device_kind.usable_bytes(min(listed, default=profile.memory_gib * GIB))


def pinning_factor(shape: ModelShape, parts: int) -> float:
    """How many times its size one of a model's `parts` takes in pinned memory.

    torch rounds each pinned block up to a power of two. A block is a matrix, and vLLM joins those with the same input.
    """
    feed_forward, queries = shape.expert_width or shape.feed_forward, shape.heads * shape.head_size
    layer = [queries + 2 * shape.kv_heads * shape.head_size, queries, 2 * feed_forward, feed_forward]
    matrices = [rows * shape.width / parts for rows in [*layer * shape.layers, shape.vocabulary, shape.vocabulary]]
    rounded = sum(2 ** math.ceil(math.log2(size)) for size in matrices if size)
    tower = shape.parameters / parts - sum(matrices)
    return (rounded + SMALL_MATRIX_PINNING * tower) / (shape.parameters / parts)


def bucket_bytes(run: RunSettings) -> int:
    """The size of the buffer through which weights go to vLLM."""
    return run.get(f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes", 2048) << 20


def manages_base(run: RunSettings, group_engine: bool) -> bool:
    """Whether there is a frozen base, in the engine that can hold it in its compute type and whole."""
    return group_engine and run.lora_rank > 0 and run.get(f"{ACTOR}.strategy") == "fsdp2"


def base_is_whole(run: RunSettings, group_engine: bool) -> bool:
    """Whether each rank holds all of a frozen base."""
    sharded = run.get(SHARD_BASE, run.world > 1) or run.get(f"{FSDP}.offload_policy")
    return manages_base(run, group_engine) and not sharded


@dataclass(frozen=True)
class Footprint:
    """The bytes that a run of this model needs. `group_engine` says whether that engine is switched on."""

    run: RunSettings
    shape: ModelShape
    group_engine: bool = True

    def trained(self, model: str = MODEL) -> int:
        """How many weights of the policy, or of another `model`, are trained."""
        shape = self.shape
        adapters = self.run.get(f"{model}.lora_rank", 0) * shape.layers * (11 * shape.width + 3 * shape.feed_forward)
        return adapters or shape.parameters

    @property
    def manages_base(self) -> bool:
        return manages_base(self.run, self.group_engine)

    @property
    def base_is_whole(self) -> bool:
        return base_is_whole(self.run, self.group_engine)

    @property
    def stored_bytes(self) -> int:
        """Of one trained weight."""
        return 2 if self.run.get(f"{FSDP}.model_dtype") in HALF_TYPES else 4

    @property
    def computed_bytes(self) -> int:
        """Of one number in a pass."""
        return 2 if self.run.get(f"{FSDP}.mixed_precision.param_dtype", "bf16") in HALF_TYPES else 4

    @property
    def _shards(self) -> int:
        size = self.run.get(f"{FSDP}.fsdp_size", -1)
        return max(1, size if 0 < size < self.run.world else self.run.world)

    @property
    def _models(self) -> list[str]:
        return [MODEL, "critic.model"] if self.run.has_critic else [MODEL]

    @property
    def _base_bytes(self) -> int:
        return self.computed_bytes if self.manages_base else self.stored_bytes

    @property
    def weights(self) -> float:
        """A rank's part of the policy's weights, and of the critic's."""
        policy = self._base_bytes * self.shape.parameters / (1 if self.base_is_whole else self._shards)
        adapter = self.trained() if self.run.lora_rank else 0
        critic = self.shape.parameters if self.run.has_critic else 0
        return policy + self.stored_bytes * (adapter + critic) / self._shards

    @property
    def moments(self) -> float:
        """A rank's part of the optimisers' state."""
        return 2 * self.stored_bytes * sum(map(self.trained, self._models)) / self._shards

    @property
    def state(self) -> float:
        """A rank's weights, moments and gradients."""
        return self.weights + 1.5 * self.moments

    @property
    def longest_row(self) -> int:
        """The most tokens of a prompt and its answer."""
        return self.run.get("data.max_prompt_length", 0) + self.run.get("data.max_response_length", 0)

    @property
    def activations(self) -> float:
        """Of the largest micro-batch. They include all its logits, since a batch may have to take verl's own path."""
        run, shape = self.run, self.shape
        tokens = unsplit = self.longest_row * run.get(MICRO_BATCH, 1)
        if run.get(f"{ACTOR}.use_dynamic_bsz"):
            tokens = run.get(f"{ACTOR}.ppo_max_token_len_per_gpu", tokens)
            unsplit = tokens * run.sequence_parallel
        layer = 10 * shape.width + 4 * shape.feed_forward
        checkpointed = run.get(f"{MODEL}.enable_gradient_checkpointing", True)
        on_device = 1 if run.get(f"{MODEL}.enable_activation_offload") else shape.layers
        kept = on_device * shape.width + layer if checkpointed else shape.layers * layer
        # Sequence parallelism does not split a recurrent layer's tokens.
        recurrent = RECURRENT_LAYER_BYTES * shape.width * (1 if checkpointed else shape.layers) * shape.recurrent
        return tokens * (self.computed_bytes * kept + 10 * shape.vocabulary) + unsplit * recurrent

    @property
    def _vllm_parts(self) -> int:
        return max(1, self.run.tensor_parallel, self.run.get(f"{ROLLOUT}.expert_parallel_size", 1))

    @property
    def vllm_weights(self) -> float:
        return 2 * self.shape.parameters / self._vllm_parts

    def vllm_sleeps_on_host(self, kind: DeviceKind) -> bool:
        """Whether vLLM copies its weights to the host and back in each step."""
        keeps_weights = self.run.sends_adapter or (self.run.uses_vllm and kind.keeps_sleeping_weights)
        return keeps_weights and not self.vllm_is_awake

    @property
    def sleeping_vllm(self) -> float:
        """The host's memory that a device's vLLM takes, if it keeps its weights there while it sleeps."""
        return self.vllm_weights * pinning_factor(self.shape, self._vllm_parts)

    def vllm_share(self, device: int) -> float:
        return self.run.get(VLLM_SHARE, 0.5) * device

    def vllm_cache(self, tokens: float) -> float:
        """The keys and values of so many tokens, on all of a replica's devices together."""
        return 4 * self.shape.layers * self.shape.kv_heads * self.shape.head_size * tokens

    def vllm_needs(self, whole_step: bool) -> float:
        """vLLM's weights and buffers, with a cache for the longest sequence or for all of a step's answers at once."""
        run, parallel = self.run, max(1, self.run.tensor_parallel)
        tokens = run.get(f"{ROLLOUT}.max_model_len", self.longest_row)
        if whole_step:
            answers = run.get(f"{ROLLOUT}.n")
            prompts = 1 if run.get(f"{ROLLOUT}.enable_prefix_caching") else answers
            group = prompts * run.get("data.max_prompt_length", 0) + answers * run.get("data.max_response_length", 0)
            tokens = max(tokens, group * math.ceil(run.get("data.train_batch_size") * parallel / run.rollout_world))
        return self.vllm_weights + self.vllm_cache(tokens) / parallel + VLLM_BUFFERS

    @property
    def vllm_is_awake(self) -> bool:
        """Whether vLLM shares the trainer's devices, and keeps all its memory through a step."""
        return self.run.uses_vllm and not self.run.is_separate and not self.run.get(VLLM_SLEEPS, True)

    @property
    def _rounding(self) -> float:
        """The draws that round an adapter into the weights that are sent: four bytes for each of a layer's."""
        shape, merged = self.shape, self.run.lora_rank and self.run.get(f"{MODEL}.lora.merge")
        rows = shape.head_size * (shape.heads + shape.kv_heads) + 2 * shape.feed_forward
        return 4 * shape.width * rows if merged else 0

    def _offloads(self, part: str) -> bool:
        return any(self.run.get(f"{ACTOR}.{engine}.{part}_offload") for engine in ("fsdp_config", "megatron"))

    @property
    def resident(self) -> float:
        """What the trainer leaves on the device between its passes."""
        weights = 0 if self._offloads("param") else self.weights + self._rounding
        return weights + (0 if self._offloads("optimizer") else self.moments)

    @property
    def offloaded(self) -> float:
        """The host's memory that the rest of a rank's state takes. The moments are pinned there."""
        pinned = self.moments if self._offloads("optimizer") else 0
        return self.state - self.resident + pinned * (pinning_factor(self.shape, self._shards) - 1)

    def training(self, device: int) -> float:
        """The peak of an update, on a device with so many bytes."""
        # The embedding is the largest of the parts that are gathered in turn.
        gathered = self.trained() if self.base_is_whole else self.shape.vocabulary * self.shape.width
        unreduced = 4 * self.trained() if self.run.get(REDUCE_ONCE) else 0
        vllm = self.vllm_share(device) if self.vllm_is_awake else 0
        return self.state + self._rounding + self.computed_bytes * gathered + unreduced + self.activations + vllm

    def sampling(self, device: int) -> float:
        """The peak while vLLM samples, on a device with so many bytes."""
        return self.vllm_share(device) + bucket_bytes(self.run) + (0 if self.run.is_separate else self.resident)

    def sync(self, device: int) -> float:
        """The peak of a colocated weight sync. A vLLM that sleeps has woken its weights, and not yet its cache."""
        vllm = self.vllm_share(device) if self.vllm_is_awake else self.vllm_weights
        # verl brings an offloaded model with an adapter back.
        staged = self.weights + self._rounding if self.run.lora_rank else 0
        # One weight at a time is gathered and rounded, and the embedding is the largest.
        gathered = 0 if self.run.sends_adapter else (self._base_bytes + 2) * self.shape.vocabulary * self.shape.width
        return vllm + max(self.resident, staged) + gathered + bucket_bytes(self.run)

    def peak(self, device: int) -> float:
        """The most that a device of the trainer holds in any phase of a step."""
        shares_it = self.run.uses_vllm and not self.run.is_separate
        update = self.training(device)
        return max(update, self.sampling(device), self.sync(device)) if shares_it else update
