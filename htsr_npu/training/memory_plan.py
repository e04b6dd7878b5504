"""Choose sharding, offloading, the micro-batch and vLLM's memory from the model's size and the device's memory."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from omegaconf import DictConfig

from htsr_npu.config.run_settings import ACTOR, ROLLOUT, RunSettings, TrialSettings
from htsr_npu.models.footprint import (
    FSDP,
    GIB,
    MICRO_BATCH,
    OFFLOAD_OPTIMISER,
    OFFLOAD_WEIGHTS,
    REDUCE_ONCE,
    SHARD_BASE,
    VLLM_BUFFERS,
    VLLM_SHARE,
    VLLM_SLEEPS,
    Footprint,
)
from htsr_npu.models.shape import ModelShape

# The estimates leave out the libraries' own buffers and the allocator's waste.
USABLE_SHARE = 0.9
# Products of more tokens than this are no faster.
LARGEST_MICRO_BATCH_TOKENS = 16384
# With fewer answers, a group is split and its prompt computed several times. That costs more than sharding does.
SMALLEST_GOOD_MICRO_BATCH = 4
# From the one that moves the fewest bytes to the one that needs the least memory.
LAYOUTS = (
    {VLLM_SLEEPS: False, SHARD_BASE: False, OFFLOAD_WEIGHTS: False, OFFLOAD_OPTIMISER: False},
    {VLLM_SLEEPS: True, SHARD_BASE: False, OFFLOAD_WEIGHTS: False, OFFLOAD_OPTIMISER: False},
    {VLLM_SLEEPS: True, SHARD_BASE: True, OFFLOAD_WEIGHTS: False, OFFLOAD_OPTIMISER: False},
    {VLLM_SLEEPS: True, SHARD_BASE: True, OFFLOAD_WEIGHTS: False, OFFLOAD_OPTIMISER: True},
    {VLLM_SLEEPS: True, SHARD_BASE: True, OFFLOAD_WEIGHTS: True, OFFLOAD_OPTIMISER: True},
)
PLANNED = (*LAYOUTS[0], REDUCE_ONCE, MICRO_BATCH, VLLM_SHARE)
# vLLM's shares of a device, from the best down. It may have less if that keeps it awake.
SHARES_ASLEEP = (0.6, 0.5)
SHARES_AWAKE = tuple(percent / 100 for percent in range(60, 0, -2))

Choices = Mapping[str, bool | int | float]


@dataclass(frozen=True)
class MemoryPlan:
    """The settings that were chosen, by their keys, and a sentence that tells the user what the run will do."""

    choices: Choices
    summary: str


def overrides_of(choices: Choices) -> list[str]:
    """The choices as Hydra's overrides. One key is ours, and so is not in verl's files."""
    return [f"{'++' if key == SHARD_BASE else ''}{key}={value}" for key, value in choices.items()]


def plan_memory(
    config: DictConfig, given: Collection[str], shape: ModelShape | None, device: int, group_engine: bool
) -> MemoryPlan:
    """The fastest plan that leaves a tenth of `device` bytes free or, if none does, the smallest.

    It changes no key that is `given` by the script, a recipe or the user.
    """
    run = TrialSettings(config)
    if shape is None:
        sizes = [size for size in _micro_batches(run, given) if size.get(MICRO_BATCH, 0) <= SMALLEST_GOOD_MICRO_BATCH]
        share = {} if VLLM_SHARE in given else {VLLM_SHARE: SHARES_ASLEEP[0]}
        cautious = {**_free({OFFLOAD_WEIGHTS: True, OFFLOAD_OPTIMISER: True}, given, run), **sizes[0], **share}
        return MemoryPlan(cautious, f"The model's size is not known, so {_describe(replace(run, changes=cautious))}.")

    def needs(choices: Choices) -> Footprint:
        return Footprint(replace(run, changes=choices), shape, group_engine)

    sizes = _micro_batches(run, given, needs({}).longest_row)
    trials = [
        {**layout, **size, **share}
        for layout in _layouts(needs({}), given)
        for size in sizes
        for share in _shares(needs(layout), given, device)
    ]
    fitting = [trial for trial in trials if needs(trial).peak(device) <= USABLE_SHARE * device]
    # Of equals, `max` takes the first.
    choices = max(fitting or trials[-1:], key=lambda trial: min(trial.get(MICRO_BATCH, 0), SMALLEST_GOOD_MICRO_BATCH))
    chosen = needs(choices)
    held = "The weights are sharded"
    if chosen.manages_base:
        held = f"The frozen base is {'whole on each device' if chosen.base_is_whole else 'sharded'}"
    sampler = ""
    if run.uses_vllm and not run.is_separate:
        state = "stays awake in" if chosen.vllm_is_awake else "sleeps during the update, and samples in"
        sampler = f"vLLM {state} {chosen.run.get(VLLM_SHARE):.0%} of the memory. "
    estimate = f"That takes an estimated {chosen.peak(device) / GIB:.0f} of a device's {device / GIB:.0f} GiB."
    return MemoryPlan(choices, f"{held}, {_describe(chosen.run)}. {sampler}{estimate}")


def _layouts(needs: Footprint, given: Collection[str]) -> Iterator[Choices]:
    run = needs.run
    # Each of these is a wish for shards. Whole bases would all be offloaded, or saved.
    wants_shards = (
        run.get(OFFLOAD_WEIGHTS)
        or run.get(f"{FSDP}.offload_policy")
        or run.get(f"{FSDP}.fsdp_size", -1) > 1
        or not run.get(f"{ACTOR}.checkpoint.save_lora_only")
    )
    # The estimates know neither Megatron's memory, nor that of a reward model which needs vLLM's room.
    is_crowded = run.get("reward.reward_model.enable") and not run.get("reward.reward_model.enable_resource_pool")
    may_stay_awake = run.uses_vllm and not (run.is_separate or run.uses_megatron or is_crowded)
    for layout in LAYOUTS[2 if wants_shards else 0 if may_stay_awake else 1 :]:
        # An adapter's gradient is small enough to keep whole until the last micro-batch.
        wanted = layout | {REDUCE_ONCE: run.lora_rank > 0}
        yield _free({key: on for key, on in wanted.items() if needs.manages_base or key != SHARD_BASE}, given, run)


def _shares(needs: Footprint, given: Collection[str], device: int) -> list[dict[str, float]]:
    """vLLM's shares to try with a layout, or one empty choice if the share is not ours to choose."""
    if VLLM_SHARE in given or not needs.run.uses_vllm:
        return [{}]
    if needs.vllm_is_awake:
        # A smaller share must not slow sampling down, or rest on the guess at vLLM's buffers.
        shares = [each for each in SHARES_AWAKE if each * device >= needs.vllm_needs(whole_step=True) + VLLM_BUFFERS]
    else:
        shares = [each for each in SHARES_ASLEEP if each * device >= needs.vllm_needs(whole_step=False)]
    # If none is enough, a vLLM that was to stay awake sleeps instead, unless the user has said otherwise.
    if not shares and (VLLM_SLEEPS in given or not needs.vllm_is_awake):
        shares = [SHARES_ASLEEP[0]]
    return [{VLLM_SHARE: each} for each in shares]


def _free(choices: Choices, given: Collection[str], run: RunSettings) -> Choices:
    """Those of a layout's settings that are ours to choose."""
    return {key: value for key, value in choices.items() if key not in given and not run.uses_megatron}


def _micro_batches(run: RunSettings, given: Collection[str], longest_row: int = 1) -> list[dict[str, int]]:
    """The sizes that verl accepts, from the largest down, or one empty choice if the size is not ours to choose."""
    if MICRO_BATCH in given or run.get(f"{ACTOR}.use_dynamic_bsz") or run.get(f"{ACTOR}.ppo_micro_batch_size"):
        return [{}]
    replicas = max(1, run.world // run.sequence_parallel)
    rows = run.get(f"{ACTOR}.ppo_mini_batch_size") * run.get(f"{ROLLOUT}.n") // replicas
    largest = max(1, min(rows, LARGEST_MICRO_BATCH_TOKENS // longest_row))
    return [{MICRO_BATCH: size} for size in range(largest, 0, -1) if rows % size == 0]


def _describe(run: RunSettings) -> str:
    engine = f"{ACTOR}.megatron" if run.uses_megatron else FSDP
    names = {"param": "weights", "optimizer": "optimiser"}
    offloaded = " and the ".join(name for key, name in names.items() if run.get(f"{engine}.{key}_offload"))
    answers = run.get(MICRO_BATCH) or run.get(f"{ACTOR}.ppo_micro_batch_size")
    size = "one answer" if answers == 1 else f"{answers} answers"
    if run.get(f"{ACTOR}.use_dynamic_bsz"):
        size = f"{run.get(f'{ACTOR}.ppo_max_token_len_per_gpu')} tokens"
    offloading = f"the host holds the {offloaded} between passes" if offloaded else "nothing is offloaded"
    return f"{offloading}, and a micro-batch has room for {size}"
