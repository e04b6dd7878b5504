"""Stop a run if anything but the optimiser changes a weight, such as a faulty offload or device."""

from collections.abc import Collection

import torch
from tensordict import TensorDict
from torch.distributed.tensor import DTensor
from verl.utils.device import get_device_id, get_torch_device

from htsr_npu.runs import events
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.group_engine.frozen_base_engine import FrozenBaseEngine
from htsr_npu.verl_ext.rollout.checksums import checksum, each_checksum
from htsr_npu.verl_ext.verl_types import EngineOutput, Loss


class WeightGuardEngine(FrozenBaseEngine):
    """Adds comparing the weights with their checksums.

    It checks before the first update and, where weights go to the host and back, before every update.
    """

    checking = True
    # How many tensors the latest check found intact, until the trainer has asked.
    intact: int | None = None
    _check_is_due = True

    def _build_fsdp_module(self, module: torch.nn.Module) -> torch.nn.Module:
        """Only the first rank is sure to have read the model's files. Its sums vouch for the sharding too."""
        weights = dict(module.named_parameters())
        self._trained = [name for name, weight in weights.items() if weight.requires_grad]
        whole = {name: 0 if self.rank else checksum(weights[name]) for name in sorted(weights)}
        module = super()._build_fsdp_module(module)
        shards = dict(module.named_parameters())
        # Summed over the ranks, these equal the shards' checksums.
        self._expected = {name: total * _copies(shards[name]) for name, total in whole.items()}
        return module

    def train_batch(self, data: TensorDict, loss_function: Loss) -> EngineOutput:
        self.check_weights()
        self._check_is_due = self.is_param_offload_enabled
        output = super().train_batch(data, loss_function)
        self.note_trained_weights()
        return output

    def infer_batch(self, data: TensorDict, loss_function: Loss | None = None) -> EngineOutput:
        if self.engine_config.forward_only:
            self.check_weights()
            self._check_is_due = False
        return super().infer_batch(data, loss_function)

    def note_trained_weights(self) -> None:
        """Take new checksums of the trained weights, after they have been changed on purpose."""
        if self.checking and self._check_is_due:
            self._expected |= self._checksums(self._trained)

    def check_weights(self) -> None:
        """Fail if a check is due and a weight has changed. All ranks have to call this together."""
        if not (self.checking and self._check_is_due):
            return
        found = self._checksums(self._expected)
        gaps = torch.tensor([found[name] - total for name, total in self._expected.items()], device=get_device_id())
        torch.distributed.all_reduce(gaps)
        if damaged := [name for name, gap in zip(self._expected, gaps.tolist(), strict=True) if gap]:
            raise events.recorded_failure(EventKind.WEIGHTS_DAMAGED, self._complaint(damaged))
        self.intact = len(found)

    def _checksums(self, names: Collection[str]) -> dict[str, int]:
        # An offload may still be under way.
        get_torch_device().synchronize()
        # Unlike `named_parameters`, this gives the shards even while a layer is gathered.
        weights = self.module.state_dict()
        return dict(zip(names, each_checksum(_local(weights[name]) for name in names), strict=True))

    def _complaint(self, damaged: list[str]) -> str:
        frozen = [name for name in damaged if self.engine_config.forward_only or name not in self._trained]
        kind, names = ("frozen", frozen) if frozen else ("trained", damaged)
        role = "critic" if self.model_config.model_type == "value_model" else "policy"
        role = "reference" if self.engine_config.forward_only else role
        remedy = "Check the devices' health with `htsr-npu selftest`."
        if self.is_param_offload_enabled or self._uses_fsdp2_cpu_offload_policy:
            remedy = (
                "Offloading can damage weights: run `htsr-npu apply-patches`, or set param_offload=False. If that "
                "does not help, check the devices with `htsr-npu selftest`."
            )
        return (
            f"{len(names)} of the {role}'s {kind} weights changed outside an update, "
            f"such as {names[0].removeprefix('base_model.model.')}.\n{remedy}"
        )


def _local(weight: torch.Tensor) -> torch.Tensor:
    return weight.to_local() if isinstance(weight, DTensor) else weight


def _copies(weight: torch.Tensor) -> int:
    """How often the ranks hold it between them."""
    shards = weight.device_mesh.shape[-1] if isinstance(weight, DTensor) else 1
    return torch.distributed.get_world_size() // shards
