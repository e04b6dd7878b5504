"""The reward of a run: the task's, plus the user's own and a reward model's, each with its weight."""

import asyncio
import inspect
import math
from collections.abc import Callable
from typing import cast

from omegaconf import DictConfig
from transformers import PreTrainedTokenizerBase
from verl import DataProto
from verl.experimental.reward_loop.reward_manager import register
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager

from htsr_npu._base.user_code import load_file
from htsr_npu.config.options import RecipeOptions
from htsr_npu.rewards.htsr import false_alarm_surcharge
from htsr_npu.runs import events
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.task.reward_model import LocalRewardModel, ServedRewardModel

REWARD_MODEL = "reward_model"
# Where an agent loop with several turns leaves the last, which alone is scored.
FINAL_ANSWER = "final_answer"
_MESSAGES = "messages"

# A reward, plain or async. It gives a number, or a dict with "score" and its parts.
RewardFunction = Callable[..., object]


@register("htsr")
class WeightedRewards(NaiveRewardManager):
    """Scores each answer for verl with the weighted sum of the run's rewards, and reports each part."""

    @events.recording_errors()
    def __init__(
        self, config: DictConfig, tokenizer: PreTrainedTokenizerBase, compute_score: RewardFunction, **served: object
    ) -> None:
        super().__init__(config, tokenizer, self._score, **served)
        self.options, self._task, model = RecipeOptions.of(config), compute_score, config.reward.reward_model
        self._own = {name: getattr(load_file(each.path), each.name) for name, each in self.options.rewards.items()}
        self._model: Callable[..., float] | None = None
        if self.reward_router_address:
            self._model = ServedRewardModel(self.reward_router_address, model.model_path, self.reward_model_tokenizer)
        elif model.model_path:
            self._model = LocalRewardModel(model.model_path)

    async def run_single(self, data: DataProto) -> dict[str, object]:
        if self._model:
            fields = data.non_tensor_batch
            fields["extra_info"][-1] = fields["extra_info"][-1] | {_MESSAGES: list(fields["raw_prompt"][-1])}
        with events.recording_errors():
            return await super().run_single(data)

    async def _score(self, solution_str: str, extra_info: dict[str, object], **given: object) -> dict[str, float]:
        """What tools returned is in `solution_str`, and is never scored."""
        answer = extra_info.get(FINAL_ANSWER, solution_str)
        sample = {"solution_str": answer, "extra_info": extra_info}
        sample |= {name: given[name] for name in ("data_source", "ground_truth")}
        # As verl does, for a task reward that asks the reward model itself.
        wants_router = not getattr(self._task, "args", [self._task])[0].__module__.startswith("htsr_npu.")
        parts = await _call(self._task, sample | given if wants_router else sample)
        surcharge = false_alarm_surcharge(parts["score"], given["ground_truth"], self.options.false_alarm_cost)
        total = self.options.task_weight * (parts["score"] - surcharge)
        for name, function in self._own.items():
            parts[name] = (await _call(function, sample))["score"]
            total += self.options.rewards[name].weight * parts[name]
        if self._model and self.options.reward_model_weight:
            parts[REWARD_MODEL] = await asyncio.to_thread(self._model, extra_info[_MESSAGES], answer)
            total += self.options.reward_model_weight * parts[REWARD_MODEL]
        if not math.isfinite(total):
            raise events.recorded_failure(EventKind.REWARD_NOT_FINITE, f"A reward is not finite: {parts}")
        return parts | {"score": total}


async def _call(function: RewardFunction, sample: dict[str, object]) -> dict[str, float]:
    result = await (
        function(**sample) if inspect.iscoroutinefunction(function) else asyncio.to_thread(function, **sample)
    )
    return dict(result) if isinstance(result, dict) else dict.fromkeys(("score", "acc"), float(cast(float, result)))
