"""verl's single-turn loop, with a group's prompt prepared once, and all its requests sent to one server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from htsr_npu.verl_ext.trainer import replay


class GroupPrompt:
    """What the loops of one group's answers compute once."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Future[Any]] = {}
        self.images: list[Any] | None = None
        self.images_in_ray: Any = None
        # As the trainer's rows carry them, and the pixels that they leave out.
        self.model_inputs: dict[str, Any] | None = None
        self.pixels: dict[str, Any] = {}

    async def once(self, name: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        if name not in self._tasks:
            self._tasks[name] = asyncio.ensure_future(compute())
        return await self._tasks[name]


# Set by our worker, and inherited by the tasks that it starts for a prompt.
SHARED: ContextVar[GroupPrompt | None] = ContextVar("shared", default=None)


class _GroupClient:
    """verl's load balancer keeps the requests that share an id on one server, whose caches then serve the group."""

    def __init__(self, client: Any, group: str | None, shared: GroupPrompt) -> None:
        self.client, self.group, self.shared = client, group, shared

    async def generate(self, request_id: str, image_data: list[Any] | None, **request: Any) -> Any:
        if image_data and self.shared.images_in_ray is None:
            # Ray hands the server the images in place of the reference.
            self.shared.images_in_ray = ray.put(image_data)
        return await self.client.generate(self.group or request_id, image_data=self.shared.images_in_ray, **request)


@register("htsr_group")
class GroupAgentLoop(SingleTurnAgentLoop):
    server_manager: Any

    async def run(self, sampling_params: dict[str, Any], **sample: Any) -> AgentLoopOutput:
        self._shared = SHARED.get() or GroupPrompt()
        # With full determinism the id reaches vLLM, where it has to be unique.
        group = None if self.rollout_config.full_determinism else sample["uid"]
        live = _GroupClient(self.server_manager, group, self._shared)
        self.server_manager = replay.Replayer(sample) if replay.COLUMN in sample else live
        return await super().run(sampling_params, **sample)

    async def process_multi_modal_info(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        decode = super().process_multi_modal_info
        media = await self._shared.once("media", lambda: decode(messages))
        if list(media) == ["images"]:
            self._shared.images = media["images"]
        return media

    async def ct_build_initial_tokens(self, messages: list[dict[str, Any]], **media: Any) -> list[int]:
        build = super().ct_build_initial_tokens
        # For a video, the call also fills in an argument.
        if media.get("videos"):
            return await build(messages, **media)
        return list(await self._shared.once("tokens", lambda: build(messages, **media)))
