"""Checks that a run fits in memory and on disk. They are estimates, and none was measured on an accelerator."""

import math
import shutil
from pathlib import Path

from htsr_npu._base.finding import Finding, Findings, error, ok, warning
from htsr_npu.config.switches import GROUP_ENGINE
from htsr_npu.doctor.context import ACTOR, ROLLOUT, CheckContext
from htsr_npu.models.footprint import (
    GIB,
    MICRO_BATCH,
    OFFLOAD_WEIGHTS,
    SHARD_BASE,
    VLLM_BUFFERS,
    VLLM_SLEEPS,
    Footprint,
    bucket_bytes,
    device_bytes,
)
from htsr_npu.models.shape import ModelShape
from htsr_npu.stack.devices.limits import usable_cores, usable_memory

PROCESS_BYTES, FORK_BYTES = 0.6 * GIB, 0.25 * GIB
SHARED_PROCESSES = 6
CPUS_BOOKED_BY_A_RANK = 3
SHARED_MEMORY = Path("/dev/shm")
SMALLEST_SHARED_MEMORY = GIB


def _footprint(run: CheckContext, shape: ModelShape) -> Footprint:
    return Footprint(run, shape, run.variable(GROUP_ENGINE) != "0")


def _compare(id: str, what: str, needed: float, available: float, remedy: str) -> Finding:
    message = f"{what} needs an estimated {needed / GIB:.1f} of {available / GIB:.0f} GiB"
    return ok(id, message) if needed <= available else warning(id, f"{message}.", remedy)


def device_memory(run: CheckContext) -> Findings:
    """Estimate a device's peak memory in training, in the rollout and in the weight sync."""
    if (shape := run.shape) is None or run.profile.ranks_share_device:
        return
    total, needs = device_bytes(run.hardware, run.profile), _footprint(run, shape)
    remedy = f"Set {VLLM_SLEEPS}=True." if needs.vllm_is_awake else f"Lower {MICRO_BATCH}, or use more devices."
    yield _compare("memory-training", "Training on a device", needs.training(total), total, remedy)
    if not run.uses_vllm:
        return
    yield _vllm_memory(run, shape, needs.vllm_share(total))
    yield _compare(
        "memory-sampling",
        "Sampling on a device",
        needs.sampling(total),
        total,
        f"Set {f'++{SHARD_BASE}' if needs.base_is_whole else OFFLOAD_WEIGHTS}=True, or lower vLLM's share.",
    )
    if not run.is_separate:
        yield _compare(
            "memory-sync",
            "The weight sync on a device",
            needs.sync(total),
            total,
            f"Use more devices, or raise {ROLLOUT}.tensor_model_parallel_size.",
        )


def _vllm_memory(run: CheckContext, shape: ModelShape, share: float) -> Finding:
    """An error only where it is no estimate: the device is here, and the weights alone do not fit."""
    cache = _footprint(run, shape).vllm_cache(run.get(f"{ROLLOUT}.max_model_len", 0))

    def needed(parallel: int) -> float:
        return (2 * shape.parameters + cache) / parallel + VLLM_BUFFERS

    sizes = (size for size in range(1, run.rollout_world + 1) if run.rollout_world % size == shape.heads % size == 0)
    if enough := next((size for size in sizes if needed(size) <= share), None):
        remedy = f"Set {ROLLOUT}.tensor_model_parallel_size={enough}, or raise gpu_memory_utilization."
    else:
        remedy = f"Raise {ROLLOUT}.gpu_memory_utilization, or use more devices and tensor_model_parallel_size."
    if (weights := _footprint(run, shape).vllm_weights) > share and any(chip.memory_mib for chip in run.hardware.chips):
        message = f"vLLM's weights take {weights / GIB:.1f} GiB of a device, and its share is {share / GIB:.1f}."
        return error("memory-vllm", message, remedy)
    return _compare("memory-vllm", "vLLM, within its share,", needed(max(1, run.tensor_parallel)), share, remedy)


def host_memory(run: CheckContext) -> Findings:
    """Estimate the host's memory that a node's processes take."""
    if (shape := run.shape) is None or not run.hardware.chips:
        return
    needed = (FORK_BYTES if run.profile.fork_workers else PROCESS_BYTES) * (SHARED_PROCESSES + 2 * run.ranks)
    needs = _footprint(run, shape)
    if run.profile.ranks_share_device:
        needed += run.ranks * (needs.state + 8 * shape.parameters + needs.activations)
    else:
        # The first rank loads the whole model, and later the offloaded parts come here.
        needed += max(needs.stored_bytes * shape.parameters, run.ranks * needs.offloaded)
        if needs.vllm_sleeps_on_host(run.profile.device_kind):
            needed += run.ranks * needs.sleeping_vllm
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
    size, free = whole + 12 * _footprint(run, shape).trained(), shutil.disk_usage(existing).free
    message = f"A checkpoint takes about {size / GIB:.2f} GiB, and {existing} has {free / GIB:.1f} free"
    if free > 5 * size + GIB:
        yield ok("disk", message)
    else:
        level = error if free < size and run.get("trainer.save_freq", -1) > 0 else warning
        yield level("disk", f"{message}.", "Make room, or set RUN_DIR to another disk.")


def shared_memory(run: CheckContext) -> Findings:
    """Check that the weight sync's bucket holds the largest weight, and that /dev/shm is large enough."""
    through_host = run.uses_vllm and run.profile.device_kind.syncs_through_host(run)
    bucket = bucket_bytes(run)
    if run.uses_vllm and not run.sends_adapter and run.shape and 4 * run.shape.vocabulary * run.shape.width > bucket:
        megabytes = 1 << (4 * run.shape.vocabulary * run.shape.width >> 20).bit_length()
        remedy = f"Set {ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes={megabytes}"
        yield (error if through_host else warning)(
            "weight-bucket", "The float32 embedding does not fit in a transfer bucket.", remedy
        )
    free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    needed = bucket * run.ranks if through_host else SMALLEST_SHARED_MEMORY
    if free < needed:
        message = f"{SHARED_MEMORY} has {free / GIB:.1f} GiB free, and the run needs {needed / GIB:.0f}."
        yield (error if through_host else warning)(
            "shared-memory", message, "Start the container with --ipc=host or a larger --shm-size."
        )
