"""verl's vLLM server, able to say which weights it holds."""

from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from htsr_npu.verl_ext.rollout.checksums import Checksums

EXTENSION = "htsr_npu.verl_ext.rollout.vllm_extension.ChecksumExtension"


class VllmServer(vLLMHttpServer):
    def _get_worker_extension_cls(self) -> str:
        return EXTENSION

    async def held_checksums(self) -> list[Checksums]:
        """One for each worker. verl's own `collective_rpc` drops their replies."""
        return await self.engine.collective_rpc("held_checksums")


class VllmReplica(vLLMReplica):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(VllmServer)
