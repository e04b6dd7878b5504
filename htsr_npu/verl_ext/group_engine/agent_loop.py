"""verl's single-turn loop, with a group's prompt prepared once, and all its requests sent to one server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import ray
from PIL.Image import Image
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.workers.rollout.replica import TokenOutput

from htsr_npu.runs import events
from htsr_npu.verl_ext.trainer import replay
from htsr_npu.verl_ext.verl_types import Media, Message, ModelInputs, SamplingParams

Result = TypeVar("Result")


class RolloutClient(Protocol):
    """Whatever gives an agent loop the model's next turn: verl's client of the rollout servers, or a stand-in."""

    @property
    def generate(self) -> Callable[..., Awaitable[TokenOutput]]: ...


class GroupPrompt:
    """Holds what the loops of one group's answers compute only once: the prompt's images, tokens and pixels."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Future[Any]] = {}
        self.images: list[Image] | None = None
        self.images_in_ray: ray.ObjectRef | None = None
        # As the trainer's rows carry them, and the pixels that they leave out.
        self.model_inputs: ModelInputs | None = None
        self.pixels: ModelInputs = {}

    async def once(self, name: str, compute: Callable[[], Awaitable[Result]]) -> Result:
        """Compute what goes by this name, or wait for the loop that already does."""
        if name not in self._tasks:
            self._tasks[name] = asyncio.ensure_future(compute())
        return await self._tasks[name]


# Set by our worker, and inherited by the tasks that it starts for a prompt.
SHARED: ContextVar[GroupPrompt | None] = ContextVar("shared", default=None)


class _GroupClient:
    """Sends a group's requests under one id, and its images only once.

    verl's load balancer keeps the requests that share an id on one server, whose caches then serve the group.
    """

    def __init__(self, client: RolloutClient, group: str | None, shared: GroupPrompt) -> None:
        self.client, self.group, self.shared = client, group, shared

    async def generate(self, request_id: str, image_data: list[Image] | None, **request: object) -> TokenOutput:
        if image_data and self.shared.images_in_ray is None:
            # Ray hands the server the images in place of the reference.
            self.shared.images_in_ray = ray.put(image_data)
        return await self.client.generate(self.group or request_id, image_data=self.shared.images_in_ray, **request)


@register("htsr_group")
class GroupAgentLoop(SingleTurnAgentLoop):
    """Samples one answer of a group, or takes it from a baseline that is being replayed."""

    server_manager: RolloutClient

    async def run(self, sampling_params: SamplingParams, **sample: object) -> AgentLoopOutput:
        self._shared = SHARED.get() or GroupPrompt()
        # With full determinism the id reaches vLLM, where it has to be unique.
        group = None if self.rollout_config.full_determinism else str(sample["uid"])
        live = _GroupClient(self.server_manager, group, self._shared)
        with events.recording_errors():
            self.server_manager = replay.Replayer(sample) if replay.COLUMN in sample else live
            return await super().run(sampling_params, **sample)

    async def process_multi_modal_info(self, messages: list[Message]) -> Media:
        decode = super().process_multi_modal_info
        media = await self._shared.once("media", lambda: decode(messages))
        if list(media) == ["images"]:
            self._shared.images = media["images"]
        return media

    async def ct_build_initial_tokens(self, messages: list[Message], **media: object) -> list[int]:
        build = super().ct_build_initial_tokens
        # For a video, the call also fills in an argument.
        if media.get("videos"):
            return await build(messages, **media)
        return list(await self._shared.once("tokens", lambda: build(messages, **media)))
