"""Hold the frozen weights under an adapter in the type that they compute in and, if asked, whole on every rank.

verl shards the base in float32, and gathers and casts it again for every pass of every micro-batch. With a whole base,
FSDP manages the adapter alone, so the adapter's and the optimiser's checkpoints are the same either way.
"""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager

import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor
from verl.utils.device import get_device_id, get_device_name
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.config import FSDPEngineConfig

from htsr_npu.config.switches import SHARD_FROZEN_BASE
from htsr_npu.stack.devices import kind_named
from htsr_npu.verl_ext.cpu.kernels import store_narrow, use_cpu_kernels
from htsr_npu.verl_ext.group_engine.lora import plain_layers


def prepare(module: torch.nn.Module, settings: FSDPEngineConfig) -> bool:
    """Cast the frozen weights, and return whether they stay whole on every rank."""
    dtype = PrecisionType.to_dtype((settings.mixed_precision or {}).get("param_dtype", "bf16"))
    for weight in module.parameters():
        if not weight.requires_grad and weight.is_floating_point():
            weight.data = weight.data.to(dtype)
    ranks = torch.distributed.get_world_size()
    # An offload policy streams each layer from the host, which only FSDP can do.
    is_whole = not (settings.wrap_policy.get(SHARD_FROZEN_BASE, ranks > 1) or settings.offload_policy)
    if is_whole and not kind_named(get_device_name()).is_accelerator:
        use_cpu_kernels(model := module.get_base_model())
        # Only the first rank is sure to have the values, which decide what can be narrowed.
        if ranks == 1:
            store_narrow(model, plain_layers(model.get_decoder()))
    return is_whole


@contextmanager
def kept_gathered(units: Sequence[FSDPModule]) -> Iterator[None]:
    """Keep the weights of these FSDP units gathered from a pass's first micro-batch to its last."""
    for unit in units:
        unit.set_reshard_after_forward(False, recurse=False)
        unit.set_reshard_after_backward(False, recurse=False)
    try:
        yield
    finally:
        for unit in units:
            unit.reshard()


@contextmanager
def hidden_from_fsdp(module: torch.nn.Module) -> Iterator[None]:
    """Hide the frozen weights from FSDP, and afterwards give every rank those that the first rank has read."""
    frozen = [
        (owner, name, weight)
        for owner in module.modules()
        for name, weight in owner.named_parameters(recurse=False)
        if not weight.requires_grad
    ]
    device, placed = get_device_id(), dict[torch.Tensor, torch.nn.Parameter]()
    for owner, name, weight in frozen:
        setattr(owner, name, None)
        # A vendor's `Module.to` may convert a layer's weight by its name. It finds this, which is no parameter.
        vars(owner)[name] = torch.empty((1,) * weight.dim(), dtype=weight.dtype, device=device)
    yield
    for owner, name, weight in frozen:
        # Tied weights stay tied.
        if weight not in placed:
            whole = torch.empty_like(weight, device=device) if weight.is_meta else weight.data.to(device, copy=True)
            # The original may be a mapping of the model's file, and holds on to the host's memory.
            weight.data = weight.data.new_empty(0)
            torch.distributed.broadcast(whole := whole.contiguous(), 0)
            placed[weight] = torch.nn.Parameter(whole, requires_grad=False)
        setattr(owner, name, placed[weight])


@torch.no_grad()
def load_from_the_other_layout(module: torch.nn.Module, saved: MutableMapping[str, torch.Tensor], *_: object) -> None:
    """A checkpoint that holds the base may have it sharded where this engine has it whole, or the other way round."""
    weights = module.state_dict()
    mesh = next(weight.device_mesh for weight in weights.values() if isinstance(weight, DTensor))
    for name, ours in weights.items():
        if (theirs := saved.get(name)) is None or isinstance(theirs, DTensor) == isinstance(ours, DTensor):
            continue
        if isinstance(theirs, DTensor):
            shard = theirs.to_local().to(ours.device, ours.dtype)
            sizes = {"shape": theirs.shape, "stride": theirs.stride()}
            ours.copy_(DTensor.from_local(shard, mesh, theirs.placements, **sizes).full_tensor())
        else:
            ours.copy_(distribute_tensor(theirs, mesh, ours.placements, src_data_rank=None))
        saved[name] = ours
