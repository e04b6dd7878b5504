"""The rollout named `transformers`: it needs no vLLM, so it runs on a CPU."""

import os
from collections.abc import Iterable

import ray
import safetensors.torch
import torch
from omegaconf import DictConfig
from ray.actor import ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.base import _ROLLOUT_REGISTRY, BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry
from verl.workers.rollout.utils import ensure_async_iterator

from htsr_npu.models.families.tower import Features

NAME = "transformers"


def _server_name(rank: int) -> str:
    return f"htsr_rollout_{rank}"


def start_servers_early(config: DictConfig) -> list[ActorHandle]:
    """Let a run's servers load the model while the trainer does, if it is known that they go on this node.

    They live as long as the result is kept.
    """
    settings = config.actor_rollout_ref
    if settings.rollout.name != NAME or config.trainer.nnodes != 1 or len(ray.nodes()) != 1:
        return []
    node, ranks = ray.get_runtime_context().get_node_id(), range(config.trainer.n_gpus_per_node)
    return [TransformersReplica(rank, settings.rollout, settings.model).server_on(node) for rank in ranks]


class TransformersReplica(RolloutReplica):
    """Starts one `RolloutServer` for each rank of the trainer, on that rank's node."""

    def server_on(self, node: str) -> ActorHandle:
        """This rank's server, which is started on that node unless it runs already."""
        from htsr_npu.verl_ext.rollout.transformers_server import RolloutServer

        if self.world_size != 1:
            raise ValueError(f"The {NAME} rollout needs actor_rollout_ref.rollout.tensor_model_parallel_size=1.")
        actor = ray.remote(RolloutServer).options(
            name=_server_name(self.replica_rank),
            get_if_exists=True,
            num_cpus=0,
            max_concurrency=self.max_concurrency,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        return actor.remote(self.config, self.model_config, self.replica_rank)

    async def launch_servers(self) -> None:
        node = await self.workers[0].__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        server = self.server_on(node)
        await server.wake_up.remote()
        self.servers, self._server_handle, self._server_address = [server], server, _server_name(self.replica_rank)


class TransformersRollout(BaseRollout):
    """Sends a trainer rank's weights to that rank's server."""

    # Whether this process is a rank of a run that samples with these servers.
    _serving = False

    def __init__(self, *args: object, replica_rank: int | None = None, **kwargs: object) -> None:
        """A separate rollout is told its replica. A colocated one is the trainer's rank."""
        super().__init__(*args, **kwargs)
        self.replica_rank = int(os.environ["RANK"]) if replica_rank is None else replica_rank

    @classmethod
    def features(cls, keys: list[str], dtype: torch.dtype) -> dict[str, Features]:
        """What the servers' towers made of these images while sampling, if they computed in the same type."""
        if not cls._serving:
            return {}
        servers = [ray.get_actor(_server_name(rank)) for rank in range(torch.distributed.get_world_size())]
        replies = ray.get([server.features.remote(keys, dtype) for server in servers])
        return {key: parts for reply in replies for key, parts in reply.items()}

    async def resume(self, tags: list[str]) -> None:
        """The server never gives up its memory."""

    async def release(self) -> None:
        """The server never gives up its memory."""

    async def update_weights(
        self,
        weights: Iterable[tuple[str, torch.Tensor]],
        peft_config: dict[str, object] | None = None,
        base_sync_done: bool = True,
        global_steps: int | None = None,
        **_: object,
    ) -> None:
        # Every rank drains the iterator, which gathers shards as it goes.
        state = {name: tensor.detach().to("cpu", copy=True) async for name, tensor in ensure_async_iterator(weights)}
        server = ray.get_actor(_server_name(self.replica_rank))
        TransformersRollout._serving = True
        if peft_config is None:
            await server.load_weights.remote(state, global_steps)
        elif base_sync_done:
            # Ray would pickle hundreds of small tensors one by one.
            adapter = safetensors.torch.save({name: factor.contiguous() for name, factor in state.items()})
            await server.load_adapter.remote(adapter, peft_config["lora_alpha"], global_steps)
        # What is left is the frozen base of an adapter, which the server has read from the model's folder.


RolloutReplicaRegistry.register(NAME, lambda: TransformersReplica)
_ROLLOUT_REGISTRY[(NAME, "async")] = f"{__name__}.{TransformersRollout.__name__}"
