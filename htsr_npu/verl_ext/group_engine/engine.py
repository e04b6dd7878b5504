"""The one adapter to verl's FSDP2 engine. It overrides verl's methods, and leaves the work to plain objects."""

import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import torch
from tensordict import TensorDict
from torch.distributed.fsdp import FSDPModule
from verl.single_controller.base import Worker
from verl.utils import tensordict_utils as tu
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from htsr_npu.config.switches import group_engine_is_on
from htsr_npu.stack.devices import all_kinds
from htsr_npu.verl_ext.group_engine import frozen_base, lora, parity_check, resharding
from htsr_npu.verl_ext.group_engine.group_passes import GroupPasses
from htsr_npu.verl_ext.group_engine.on_policy import ON_POLICY, OnPolicyLoss
from htsr_npu.verl_ext.group_engine.weight_guard import Role, WeightGuard
from htsr_npu.verl_ext.group_engine.weight_sender import Payload, SamplerFormat, SyncReport, WeightSender
from htsr_npu.verl_ext.verl_types import EngineOutput, Loss

# The devices and vendors, as verl names them, for which our engines are registered.
PLATFORMS = tuple((kind.name, kind.verl_vendor) for kind in all_kinds().values())


class GroupEngine(FSDPEngineWithLMHead):
    """verl's engine with a `guard` of its weights, a `sender` of them to the sampler, and `passes` that share prompts.

    Unless it `uses_groups`, it has no `passes`, and holds the model and computes as verl's own engine does.
    """

    base_is_whole = False
    passes: GroupPasses | None = None
    # The start-up check's result, which says whether prompts may be shared.
    parity: parity_check.ParityResult | None = None
    _has_synced = False

    @property
    def uses_groups(self) -> bool:
        return group_engine_is_on()

    @property
    def shares(self) -> bool:
        return self.parity is not None and self.parity.failure is None

    def initialize(self) -> None:
        super().initialize()
        self.sender = WeightSender(self.module, self.model_config, self.is_param_offload_enabled, self._qat_enabled)
        if self.uses_groups:
            self.passes = GroupPasses(self, self._autocast_dtype, self._gradient_sync_context)
            self.parity = parity_check.choose_attention(self, self.passes, self._run_batch)
            if self.parity.failure:
                self.passes.say_once(self.parity.failure)
            self.passes.store_features()

    def _build_lora_module(self, module: torch.nn.Module) -> torch.nn.Module:
        module = super()._build_lora_module(module)
        lora.add_before_rounding(lora.plain_layers(module))
        # verl's own merge has to serve a variant such as DoRA, and it needs verl's own layout.
        if self.uses_groups and not lora.has_variants(module):
            self.base_is_whole = frozen_base.prepare(module, self.engine_config)
        return module

    def _build_fsdp_module(self, module: torch.nn.Module) -> torch.nn.Module:
        role: Role = "critic" if self.model_config.model_type == "value_model" else "policy"
        self.guard = WeightGuard(module, "reference" if self.engine_config.forward_only else role)
        with frozen_base.hidden_from_fsdp(module) if self.base_is_whole else nullcontext():
            module = super()._build_fsdp_module(module)
        self.guard.follow_shards(module, self.is_param_offload_enabled or self._uses_fsdp2_cpu_offload_policy)
        # Beside a whole base, they hold only the adapter, which is small enough to stay gathered.
        self._adapter_units = [unit for unit in module.modules() if self.base_is_whole and isinstance(unit, FSDPModule)]
        if self._is_lora:
            module.register_load_state_dict_pre_hook(frozen_base.load_from_the_other_layout)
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

    def train_batch(self, data: TensorDict, loss_function: Loss) -> EngineOutput:
        self.guard.check()
        self.guard.is_due = self.is_param_offload_enabled
        partition = tu.get(data, ON_POLICY) if self.passes else ""
        loss = OnPolicyLoss(loss_function, data) if partition else loss_function
        started = time.perf_counter()
        # It ends by reading the gradient's norm, and so waits for the device.
        output = super().train_batch(data, loss)
        seconds = time.perf_counter() - started
        self.guard.note_trained_weights()
        if not (self.passes and self.parity and self.is_mp_src_rank_with_outputs()):
            return output
        if isinstance(loss, OnPolicyLoss):
            loss.publish(partition)
        # The SFT trainer cannot log a metric that is gathered from the ranks.
        if "response_mask" in data:
            ours = self.passes.step_metrics(seconds) | self.parity.metrics
            output["metrics"] |= {name.removeprefix("actor/"): [value] for name, value in ours.items()}
        return output

    def infer_batch(self, data: TensorDict, loss_function: Loss | None = None) -> EngineOutput:
        if self.engine_config.forward_only:
            self.guard.check()
            self.guard.is_due = False
        return super().infer_batch(data, loss_function)

    def forward_backward_batch(self, data: TensorDict, loss_function: Loss, forward_only: bool = False) -> EngineOutput:
        return self._run_batch(data, loss_function, forward_only, self.shares and "responses" in data)

    def _run_batch(self, data: TensorDict, loss_function: Loss, forward_only: bool, share: bool) -> EngineOutput:
        if self.passes is None:
            return super().forward_backward_batch(data, loss_function, forward_only)
        with frozen_base.kept_gathered(self._adapter_units):
            return self.passes.run(data, loss_function, forward_only, share, super().forward_backward_batch)

    def forward_step(
        self, micro_batch: TensorDict, loss_function: Loss, forward_only: bool
    ) -> tuple[torch.Tensor, EngineOutput]:
        with self.passes.cached_features(micro_batch) if self.passes else nullcontext():
            return super().forward_step(micro_batch, loss_function, forward_only)

    def get_per_tensor_param(
        self, layered_summon: bool = False, base_sync_done: bool = False, **options: object
    ) -> Payload:
        if not self._has_synced:
            self.guard.check()
            self._has_synced = True
        as_verl_sends = partial(super().get_per_tensor_param, layered_summon, base_sync_done, **options)
        return self.sender.payload(base_sync_done, as_verl_sends)

    @torch.no_grad()
    def load_checkpoint(self, local_path: str, *args: object, **kwargs: object) -> None:
        """Where only the weights are asked for, any number of ranks may have written them."""
        manager = self.checkpoint_manager
        if manager.should_load_optimizer or manager.should_load_extra or not manager.should_load_model:
            super().load_checkpoint(local_path, *args, **kwargs)
        else:
            folder = Path(local_path)
            resharding.load_weights(self.module, folder)
            # The optimiser is fresh, and the schedule goes on.
            for _ in range(int(folder.parent.name.partition("global_step_")[2] or 0)):
                self.lr_scheduler.step()
        self.guard.note_trained_weights()


def configure(worker: Worker, sampler: SamplerFormat, checking: bool) -> None:
    """Tell each of our engines in a worker how the sampler takes its weights, and whether to check them.

    Runs in one of verl's workers, whose process also has the reference and the critic.
    """
    for role in worker.worker_dict.values():
        for holder in (role, getattr(role, "actor", None), getattr(role, "ref", None)):
            if isinstance(engine := getattr(holder, "engine", None), GroupEngine):
                engine.sender.sampler = sampler
                engine.sender.takes_checksums = engine.guard.is_on = checking


def take_report(worker: Worker) -> SyncReport | None:
    """Collect the policy engine's report, once.

    Runs in one of verl's workers. None if the policy is in an engine that is not ours.
    """
    engine = next(role.actor.engine for role in worker.worker_dict.values() if getattr(role, "actor", None))
    if not isinstance(engine, GroupEngine):
        return None
    report = SyncReport(engine.guard.intact, engine.sender.sent)
    engine.guard.intact = engine.sender.sent = None
    return report


# An entry for a device and its vendor is preferred to verl's own, which names only the device.
for _device, _vendor in PLATFORMS:
    EngineRegistry.register(model_type="language_model", backend="fsdp2", device=_device, vendor=_vendor)(GroupEngine)
