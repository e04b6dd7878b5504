"""verl's single-turn loop, with all of a group's requests sent to one server, which then prefills once."""

from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop


class _GroupClient:
    """verl's load balancer keeps the requests that share an id on one server."""

    def __init__(self, client: Any, group: str) -> None:
        self.client, self.group = client, group

    async def generate(self, request_id: str, **request: Any) -> Any:
        return await self.client.generate(self.group, **request)


@register("htsr_group")
class GroupAgentLoop(SingleTurnAgentLoop):
    server_manager: Any

    async def run(self, sampling_params: dict[str, Any], **sample: Any) -> AgentLoopOutput:
        # With full determinism the id reaches vLLM, where it has to be unique.
        if not self.rollout_config.full_determinism:
            self.server_manager = _GroupClient(self.server_manager, sample["uid"])
        return await super().run(sampling_params, **sample)
