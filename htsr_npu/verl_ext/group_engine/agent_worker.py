"""verl's agent-loop worker, which makes a group's pixels once and keeps them out of its answers' rows."""

import asyncio
from typing import Any, cast

import ray
import torch
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput
from verl.trainer.ppo.utils import need_critic
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ

from htsr_npu.verl_ext.group_engine import images
from htsr_npu.verl_ext.group_engine.agent_loop import SHARED, GroupPrompt
from htsr_npu.verl_ext.verl_types import Message, ModelInputs

_VerlWorker: Any = AgentLoopWorkerTQ.__ray_actor_class__


class GroupWorker(_VerlWorker):
    """Runs the agent loops of a prompt's answers, and gives them one `GroupPrompt` to share."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        """Ray would send a copy of the inherited one, whose `super()` belongs to a copy of verl's class."""
        super().__init__(*args, **kwargs)

    async def finish(self) -> None:
        """Return once every prompt that this worker was given has its answers, or has failed."""
        if self.background_tasks:
            await asyncio.wait(list(self.background_tasks))

    async def _run_prompt(self, *args: object, **kwargs: object) -> None:
        SHARED.set(GroupPrompt())
        await super()._run_prompt(*args, **kwargs)

    def _compute_multi_modal_inputs(self, output: AgentLoopOutput, input_ids: torch.Tensor) -> ModelInputs:
        shared = SHARED.get()
        if shared is None or shared.images is None or output.multi_modal_data.get("images") is not shared.images:
            return super()._compute_multi_modal_inputs(output, input_ids)
        if shared.model_inputs is None:
            shared.model_inputs = super()._compute_multi_modal_inputs(output, input_ids)
            # A critic runs in verl's own engine, which wants pixels in every row.
            if not need_critic(self.config):
                shared.model_inputs, shared.pixels = images.with_key_for_pixels(shared.model_inputs)
        return dict(shared.model_inputs)

    async def _agent_loop_postprocess(self, output: AgentLoopOutput, validate: bool, **sample: object) -> None:
        await super()._agent_loop_postprocess(output, validate, **self._without_images(sample))
        # The trainer takes a group only when all of its loops have returned, so this is in time.
        shared = SHARED.get()
        if shared and shared.model_inputs and shared.pixels and not validate:
            pixels, shared.pixels = shared.pixels, {}
            await images.store(str(shared.model_inputs[images.KEY]), pixels)

    def _without_images(self, sample: dict[str, object]) -> dict[str, object]:
        """The messages go with each row to the reward and to every pass, where only a reward model reads images."""
        if self.config.reward.reward_model.enable:
            return sample
        messages = [
            message
            if isinstance(message["content"], str)
            else message | {"content": [{"type": "image"} if p["type"] == "image" else p for p in message["content"]]}
            for message in cast(list[Message], sample["raw_prompt"])
        ]
        return sample | {"raw_prompt": messages}


class GroupManager(AgentLoopManagerTQ):
    """Starts `GroupWorker`s in place of verl's own workers."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.agent_loop_workers_class = ray.remote(GroupWorker)

    def wait_for_answers(self) -> None:
        """Block until all prompts are answered. verl would poll its queue, which takes a CPU's sampler's time."""
        ray.get([worker.finish.remote() for worker in self.agent_loop_workers])
