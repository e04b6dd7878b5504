"""Weights from the trainer to a separate rollout over gloo, where there is no NCCL or HCCL."""

import pickle
from collections.abc import AsyncIterator, Iterable
from datetime import timedelta
from typing import TypedDict

import ray
import torch
import torch.distributed as dist
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry

from htsr_npu.stack.torch_store import bound_store

TIMEOUT = timedelta(minutes=10)
# The trainer's other ranks only help to gather each tensor.
BYSTANDER = -1


class StoreAddress(TypedDict, total=False):
    """Where the trainer's first rank waits for the others. Theirs is empty."""

    host: str
    port: int


# For each argument of `init_process_group`, its value on each rank of one side.
Topology = dict[str, object]


@CheckpointEngineRegistry.register("gloo")
class GlooTransport(CheckpointEngine):
    """Broadcasts each weight from the trainer's first rank to the rollout's ranks, as verl's `gloo` backend."""

    def __init__(self, bucket_size: int, is_master: bool = False) -> None:
        self.is_master = is_master
        self._store: dist.TCPStore | None = None
        self._group: dist.ProcessGroupGloo | None = None

    def prepare(self) -> StoreAddress:
        if not self.is_master:
            return {}
        host = ray.util.get_node_ip_address()
        self._store = self._store or bound_store(host, 0, TIMEOUT)
        return {"host": host, "port": self._store.port}

    @classmethod
    def build_topology(cls, trainers: int, rollouts: int, metadata: list[StoreAddress]) -> tuple[Topology, Topology]:
        sides = [0, *[BYSTANDER] * (trainers - 1)], list(range(1, rollouts + 1))
        trainer, rollout = (
            {"rank": ranks, "size": [rollouts + 1] * len(ranks), "master": [metadata[0]] * len(ranks)}
            for ranks in sides
        )
        return trainer, rollout

    def init_process_group(self, rank: int, size: int, master: StoreAddress) -> None:
        if self._group is None and rank != BYSTANDER:
            self._store = self._store or dist.TCPStore(master["host"], master["port"], timeout=TIMEOUT)
            self._group = dist.ProcessGroupGloo(self._store, rank, size, TIMEOUT)

    def finalize(self) -> None:
        """The group serves the next step too."""

    async def send_weights(self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None) -> None:
        for name, tensor in weights:
            if self._group:
                self._announce((name, tensor.shape, tensor.dtype))
                self._broadcast(tensor.detach().cpu().contiguous())
        if self._group:
            self._announce(None)

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[tuple[str, torch.Tensor]]:
        while True:
            size = self._broadcast(torch.zeros(1, dtype=torch.int64))
            header = pickle.loads(self._broadcast(torch.empty(int(size), dtype=torch.uint8)).numpy())
            if header is None:
                return
            name, shape, dtype = header
            yield name, self._broadcast(torch.empty(shape, dtype=dtype))

    def _announce(self, header: tuple[str, torch.Size, torch.dtype] | None) -> None:
        encoded = torch.frombuffer(bytearray(pickle.dumps(header)), dtype=torch.uint8)
        self._broadcast(torch.tensor([len(encoded)]))
        self._broadcast(encoded)

    def _broadcast(self, tensor: torch.Tensor) -> torch.Tensor:
        assert self._group, "a bystander neither sends nor receives"
        self._group.broadcast(tensor.view(-1).view(torch.uint8), 0).wait()
        return tensor
