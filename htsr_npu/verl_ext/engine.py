"""verl's FSDP2 engine, without the work that a group of answers would repeat."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils.device import get_device_id
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from htsr_npu.models.tower import TOWERS, TowerCache

logger = logging.getLogger(__name__)


# An entry for a device and its vendor is preferred to verl's own, which names only the device.
@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu", vendor="cpu")
@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor="nvidia")
@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="npu", vendor="huawei")
class GroupEngine(FSDPEngineWithLMHead):
    """Runs a frozen vision tower once a plot, however many answers, passes and steps show it."""

    tower: TowerCache | None = None

    def initialize(self) -> None:
        super().initialize()
        model = self.module.get_base_model() if hasattr(self.module, "peft_config") else self.module
        if model.config.model_type in TOWERS and (tower := TowerCache(model)).frozen:
            self.tower = tower
        elif self.rank == 0 and hasattr(model.config, "vision_config"):
            logger.warning("The vision tower runs for every answer: it is being trained, or is of an unknown family.")

    def forward_step(self, micro_batch: TensorDict, loss_function: Callable[..., Any], forward_only: bool) -> Any:
        if self.tower is None:
            return super().forward_step(micro_batch, loss_function, forward_only)
        inputs = [getattr(each, "data", each) or {} for each in micro_batch.get("multi_modal_inputs", [])]
        batch = [each for each in inputs if "pixel_values" in each]
        keys = [self.tower.key(pictures) for pictures in batch]
        unserved = not batch or any("pixel_values_videos" in each for each in inputs)
        # The tower is sharded, so every rank runs it or none does.
        on_any_rank = torch.tensor([unserved, not self.tower.knows(keys)], dtype=torch.int32, device=get_device_id())
        torch.distributed.all_reduce(on_any_rank, op=torch.distributed.ReduceOp.MAX)
        unserved, must_run = on_any_rank.tolist()
        if unserved:
            return super().forward_step(micro_batch, loss_function, forward_only)
        with self.tower.serving(batch, keys, must_run=bool(must_run)):
            return super().forward_step(micro_batch, loss_function, forward_only)

    def train_batch(self, data: TensorDict, loss_function: Callable[..., Any]) -> Any:
        output = super().train_batch(data, loss_function)
        # Only GRPO's rows have a uid. The SFT trainer cannot log a metric that is gathered from the ranks.
        if self.tower is not None and "uid" in data and self.is_mp_src_rank_with_outputs():
            output["metrics"]["plots_encoded"] = [self.tower.encoded]
        return output
