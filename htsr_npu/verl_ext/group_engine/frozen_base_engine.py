"""Hold the frozen weights under an adapter in the type that they compute in and, if asked, whole on every rank."""

from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager

import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor
from verl.utils.device import get_device_id, get_device_name
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from htsr_npu.config.switches import SHARD_FROZEN_BASE
from htsr_npu.stack.devices import kind_named
from htsr_npu.verl_ext.cpu.kernels import store_narrow, use_cpu_kernels
from htsr_npu.verl_ext.group_engine.lora import add_before_rounding, has_variants, plain_layers


class FrozenBaseEngine(FSDPEngineWithLMHead):
    """verl's FSDP2 engine, with a choice of how it holds a frozen base. Our other engines build on it.

    verl shards the base in float32, and gathers and casts it again for every pass of every micro-batch. With a whole
    base, FSDP manages the adapter alone, so the adapter's and the optimiser's checkpoints are the same either way.
    """

    # Without this, the base is held as verl holds it.
    manages_frozen_base = False
    base_is_whole = False

    def _build_lora_module(self, module: torch.nn.Module) -> torch.nn.Module:
        module = super()._build_lora_module(module)
        add_before_rounding(plain_layers(module))
        # verl's own merge has to serve such an adapter, and it needs verl's own layout.
        if not self.manages_frozen_base or has_variants(module):
            return module
        settings = self.engine_config
        dtype = PrecisionType.to_dtype((settings.mixed_precision or {}).get("param_dtype", "bf16"))
        for weight in module.parameters():
            if not weight.requires_grad and weight.is_floating_point():
                weight.data = weight.data.to(dtype)
        ranks = torch.distributed.get_world_size()
        # That policy streams each layer from the host, which only FSDP can do.
        self.base_is_whole = not (settings.wrap_policy.get(SHARD_FROZEN_BASE, ranks > 1) or settings.offload_policy)
        if self.base_is_whole and not kind_named(get_device_name()).is_accelerator:
            use_cpu_kernels(model := module.get_base_model())
            # Only the first rank is sure to have the values, which decide what can be narrowed.
            if ranks == 1:
                store_narrow(model, plain_layers(model.get_decoder()))
        return module

    def _build_fsdp_module(self, module: torch.nn.Module) -> torch.nn.Module:
        if not self._is_lora:
            return super()._build_fsdp_module(module)
        if self.base_is_whole:
            with _frozen_weights_set_aside(module):
                module = super()._build_fsdp_module(module)
        else:
            module = super()._build_fsdp_module(module)
        self._gathered = [unit for unit in module.modules() if self.base_is_whole and isinstance(unit, FSDPModule)]
        module.register_load_state_dict_pre_hook(_load_from_the_other_layout)
        return module

    def _build_optimizer(self, module: torch.nn.Module) -> torch.optim.Optimizer:
        optimizer = super()._build_optimizer(module)
        for group in optimizer.param_groups:
            # An adapter is hundreds of small tensors, which torch updates one by one on some devices.
            if self.base_is_whole and group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = True
        return optimizer

    def disable_adapter(self) -> AbstractContextManager[None]:
        # FSDP takes the gradients' type from the weights that are trained in its first pass, which may be this one.
        self.module._get_fsdp_state()._lazy_init()
        return super().disable_adapter()

    @contextmanager
    def adapter_gathered_once(self) -> Iterator[None]:
        """Beside a whole base, keep the adapter gathered from a pass's first micro-batch to its last."""
        units = self._gathered if self.base_is_whole else []
        for unit in units:
            unit.set_reshard_after_forward(False, recurse=False)
            unit.set_reshard_after_backward(False, recurse=False)
        try:
            yield
        finally:
            for unit in units:
                unit.reshard()


@contextmanager
def _frozen_weights_set_aside(module: torch.nn.Module) -> Iterator[None]:
    """Hide the frozen weights from FSDP, and afterwards give every rank those that the first rank has read."""
    frozen = [
        (owner, name, weight)
        for owner in module.modules()
        for name, weight in owner.named_parameters(recurse=False)
        if not weight.requires_grad
    ]
    for owner, name, _ in frozen:
        setattr(owner, name, None)
    yield
    device, placed = get_device_id(), dict[torch.Tensor, torch.nn.Parameter]()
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
def _load_from_the_other_layout(module: torch.nn.Module, saved: MutableMapping[str, torch.Tensor], *_: object) -> None:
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
