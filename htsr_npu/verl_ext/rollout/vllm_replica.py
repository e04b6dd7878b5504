"""verl's vLLM server, able to say which weights it holds."""

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from htsr_npu.verl_ext.rollout.checksums import Checksums

EXTENSION = "htsr_npu.verl_ext.rollout.vllm_extension.ChecksumExtension"


class VllmServer(vLLMHttpServer):
    """Starts vLLM's workers with our extension, and passes the trainer's question on to them."""

    def _get_worker_extension_cls(self) -> str:
        return EXTENSION

    async def held_checksums(self) -> list[Checksums]:
        """The checksums of each worker. verl's own `collective_rpc` drops their replies."""
        return await self.engine.collective_rpc("held_checksums")


class VllmReplica(vLLMReplica):
    """Starts `VllmServer`s in place of verl's own servers."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(VllmServer)
