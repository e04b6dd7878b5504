"""Checks that a run fits in memory and on disk. They are estimates, and none was measured on an accelerator."""

import math
import shutil
from pathlib import Path

from htsr_npu._base.finding import Finding, Findings, error, ok, warning
from htsr_npu.doctor.context import ACTOR, MODEL, ROLLOUT, CheckContext
from htsr_npu.doctor.shape import ModelShape
from htsr_npu.stack.devices.limits import usable_cores, usable_memory

GIB = 1 << 30
PROCESS_BYTES, FORK_BYTES = 0.6 * GIB, 0.25 * GIB
SHARED_PROCESSES = 6
CPUS_BOOKED_BY_A_RANK = 3
SHARED_MEMORY = Path("/dev/shm")
SMALLEST_SHARED_MEMORY = GIB


def _trained(run: CheckContext, shape: ModelShape, model: str = MODEL) -> int:
    adapters = run.get(f"{model}.lora_rank", 0) * shape.layers * (11 * shape.width + 3 * shape.feed_forward)
    return adapters or shape.parameters


def _weight_bytes(run: CheckContext) -> int:
    return 2 if run.get(f"{ACTOR}.fsdp_config.model_dtype") in ("bf16", "bfloat16") else 4


def _state(run: CheckContext, shape: ModelShape) -> float:
    """Over all ranks: the weights and, for those that are trained, a gradient and two moments. A critic has its own."""
    models = [MODEL, "critic.model"] if run.has_critic else [MODEL]
    return _weight_bytes(run) * sum(shape.parameters + 3 * _trained(run, shape, model) for model in models)


def _activations(run: CheckContext, shape: ModelShape, width: int) -> float:
    length = run.get("data.max_prompt_length", 0) + run.get("data.max_response_length", 0)
    tokens = length * run.get(f"{ACTOR}.ppo_micro_batch_size_per_gpu", 1)
    if run.get(f"{ACTOR}.use_dynamic_bsz"):
        tokens = run.get(f"{ACTOR}.ppo_max_token_len_per_gpu", tokens)
    layer = 10 * shape.width + 4 * shape.feed_forward
    checkpointed = run.get(f"{MODEL}.enable_gradient_checkpointing", True)
    on_device = 1 if run.get(f"{MODEL}.enable_activation_offload") else shape.layers
    kept = on_device * shape.width + layer if checkpointed else shape.layers * layer
    return tokens * (width * kept + 10 * shape.vocabulary)


def _bucket(run: CheckContext) -> int:
    return run.get(f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes", 2048) << 20


def _compare(id: str, what: str, needed: float, available: float, remedy: str) -> Finding:
    message = f"{what} needs an estimated {needed / GIB:.1f} of {available / GIB:.0f} GiB"
    return ok(id, message) if needed <= available else warning(id, f"{message}.", remedy)


def device_memory(run: CheckContext) -> Findings:
    """Estimate a device's peak memory in training, in the rollout and in the weight sync."""
    if (shape := run.shape) is None or run.profile.ranks_share_device:
        return
    total = min(
        (chip.memory_mib << 20 for chip in run.hardware.chips if chip.memory_mib), default=run.profile.memory_gib * GIB
    )
    state = _state(run, shape) / max(1, run.world)
    needed = state + 2 * shape.vocabulary * shape.width + _activations(run, shape, 2)
    yield _compare(
        "memory-training",
        "Training on a device",
        needed,
        total,
        f"Lower {ACTOR}.ppo_micro_batch_size_per_gpu, or use more devices.",
    )
    if not run.uses_vllm:
        return
    share = run.get(f"{ROLLOUT}.gpu_memory_utilization", 0.5) * total
    yield _vllm_memory(run, shape, share)
    offloaded = any(run.get(f"{ACTOR}.{engine}.param_offload") for engine in ("fsdp_config", "megatron"))
    resident = 0 if offloaded or run.is_separate else state
    yield _compare(
        "memory-sampling",
        "Sampling on a device",
        share + resident + _bucket(run),
        total,
        f"Set {ACTOR}.fsdp_config.param_offload=True, or lower vLLM's share.",
    )
    if not run.is_separate:
        # vLLM has woken its weights, and not yet its cache. verl brings an offloaded model with an adapter back.
        staged = _weight_bytes(run) * shape.parameters / max(1, run.world) if run.lora_rank else 0
        # One weight at a time is gathered and rounded, and the embedding is the largest.
        gathered = 0 if run.sends_adapter else (_weight_bytes(run) + 2) * shape.vocabulary * shape.width
        yield _compare(
            "memory-sync",
            "The weight sync on a device",
            _vllm_weights(run, shape) + max(resident, staged) + gathered + _bucket(run),
            total,
            f"Use more devices, or raise {ROLLOUT}.tensor_model_parallel_size.",
        )


def _vllm_weights(run: CheckContext, shape: ModelShape) -> float:
    return 2 * shape.parameters / max(1, run.tensor_parallel, run.get(f"{ROLLOUT}.expert_parallel_size", 1))


def _vllm_memory(run: CheckContext, shape: ModelShape, share: float) -> Finding:
    """An error only where it is no estimate: the device is here, and the weights alone do not fit."""
    cache = 4 * shape.layers * shape.kv_heads * shape.head_size * run.get(f"{ROLLOUT}.max_model_len", 0)

    def needed(parallel: int) -> float:
        return (2 * shape.parameters + cache) / parallel + 2 * GIB

    sizes = (size for size in range(1, run.rollout_world + 1) if run.rollout_world % size == shape.heads % size == 0)
    if enough := next((size for size in sizes if needed(size) <= share), None):
        remedy = f"Set {ROLLOUT}.tensor_model_parallel_size={enough}, or raise gpu_memory_utilization."
    else:
        remedy = f"Raise {ROLLOUT}.gpu_memory_utilization, or use more devices and tensor_model_parallel_size."
    if (weights := _vllm_weights(run, shape)) > share and any(chip.memory_mib for chip in run.hardware.chips):
        message = f"vLLM's weights take {weights / GIB:.1f} GiB of a device, and its share is {share / GIB:.1f}."
        return error("memory-vllm", message, remedy)
    return _compare("memory-vllm", "vLLM, within its share,", needed(max(1, run.tensor_parallel)), share, remedy)


def host_memory(run: CheckContext) -> Findings:
    """Estimate the host's memory that a node's processes take."""
    if (shape := run.shape) is None or not run.hardware.chips:
        return
    needed = (FORK_BYTES if run.profile.fork_workers else PROCESS_BYTES) * (SHARED_PROCESSES + 2 * run.ranks)
    if run.profile.ranks_share_device:
        needed += _state(run, shape) + run.ranks * (8 * shape.parameters + _activations(run, shape, 4))
    else:
        # The first rank loads the whole model, and a sleeping vLLM keeps its weights on the host.
        needed += _state(run, shape) + 2 * shape.parameters * run.ranks / max(1, run.tensor_parallel)
    remedy = (
        "Use fewer ranks on a node, a smaller micro-batch or more tensor parallelism, or raise a container's limit."
    )
    yield _compare("memory-host", "The host", needed, usable_memory(), remedy)


def ray_cpus(run: CheckContext) -> Findings:
    """Check that Ray has the CPUs that verl books for its ranks and its queue, or verl waits for ever."""
    nodes = max(1, run.get("trainer.nnodes", 1))
    queue = run.get("transfer_queue.backend.SimpleStorage.num_data_storage_units", 0) + 1
    booked = CPUS_BOOKED_BY_A_RANK * run.ranks + math.ceil(queue / nodes)
    if (cpus := run.get("ray_kwargs.ray_init.num_cpus", usable_cores())) < booked:
        yield error(
            "ray-cpus",
            f"verl books {booked} CPUs on a node, and Ray would have {cpus}.",
            f"Set ray_kwargs.ray_init.num_cpus={2 * booked}. It may exceed the number of cores.",
        )


def disk(run: CheckContext) -> Findings:
    """Check that the run's disk has room for several checkpoints."""
    folder = Path(str(run.get("trainer.default_local_dir", "."))).absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if (shape := run.shape) is None:
        return
    whole = 0 if run.lora_rank and run.get(f"{ACTOR}.checkpoint.save_lora_only") else 4 * shape.parameters
    size, free = whole + 12 * _trained(run, shape), shutil.disk_usage(existing).free
    message = f"A checkpoint takes about {size / GIB:.2f} GiB, and {existing} has {free / GIB:.1f} free"
    if free > 5 * size + GIB:
        yield ok("disk", message)
    else:
        level = error if free < size and run.get("trainer.save_freq", -1) > 0 else warning
        yield level("disk", f"{message}.", "Make room, or set RUN_DIR to another disk.")


def shared_memory(run: CheckContext) -> Findings:
    """Check that the weight sync's bucket holds the largest weight, and that /dev/shm is large enough."""
    through_host = run.uses_vllm and run.profile.device_kind.syncs_through_host(run)
    if (
        run.uses_vllm
        and not run.sends_adapter
        and run.shape
        and 4 * run.shape.vocabulary * run.shape.width > _bucket(run)
    ):
        megabytes = 1 << (4 * run.shape.vocabulary * run.shape.width >> 20).bit_length()
        remedy = f"Set {ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes={megabytes}"
        yield (error if through_host else warning)(
            "weight-bucket", "The float32 embedding does not fit in a transfer bucket.", remedy
        )
    free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    needed = _bucket(run) * run.ranks if through_host else SMALLEST_SHARED_MEMORY
    if free < needed:
        message = f"{SHARED_MEMORY} has {free / GIB:.1f} GiB free, and the run needs {needed / GIB:.0f}."
        yield (error if through_host else warning)(
            "shared-memory", message, "Start the container with --ipc=host or a larger --shm-size."
        )
