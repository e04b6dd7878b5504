"""Load a checkpoint's weights on another number of ranks than wrote them."""

from pathlib import Path

import torch
from torch.distributed.tensor import DTensor, distribute_tensor

from htsr_npu.models.merge_weights import read_weights
from htsr_npu.verl_ext.group_engine.sending_engine import WeightSyncEngine


class ReshardingEngine(WeightSyncEngine):
    """Adds loading a checkpoint of any number of ranks, where only its weights are asked for.

    It computes as verl's own engine does. The critic builds on it, and so does the group engine.
    """

    @torch.no_grad()
    def load_checkpoint(self, local_path: str, *args: object, **kwargs: object) -> None:
        manager = self.checkpoint_manager
        if manager.should_load_optimizer or manager.should_load_extra or not manager.should_load_model:
            super().load_checkpoint(local_path, *args, **kwargs)
        else:
            self._load_weights_alone(Path(local_path))
        self.note_trained_weights()

    def _load_weights_alone(self, folder: Path) -> None:
        weights = self.module.state_dict()
        for name, whole in read_weights(folder):
            ours = weights[name]
            if isinstance(ours, DTensor):
                shard = distribute_tensor(whole, ours.device_mesh, ours.placements, src_data_rank=None)
                ours.to_local().copy_(shard.to_local())
            else:
                ours.copy_(whole)
        # The optimiser is fresh, and the schedule goes on.
        for _ in range(int(folder.parent.name.partition("global_step_")[2] or 0)):
            self.lr_scheduler.step()
        torch.distributed.barrier()
