"""Record a run's answers, and give them to another run in place of sampled ones."""

from collections.abc import Mapping, Sequence
from typing import cast

import transfer_queue as tq
import xxhash
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.utils import tensordict_utils as tu
from verl.workers.rollout.replica import TokenOutput

from htsr_npu.runs import events
from htsr_npu.runs.baseline import RecordedGroup
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.trainer.groups import ReadRows, real_groups

# The column in which a question takes its recorded answers to the agent loop.
COLUMN = "recorded_answers"


def recorded_groups(batch: KVBatchMeta, with_log_probs: bool, read: ReadRows = tq.kv_batch_get) -> list[RecordedGroup]:
    """A batch's answers, as a baseline stores them."""
    fields = ["prompts", "responses", *(["rollout_log_probs"] if with_log_probs else [])]
    data = read(batch.keys, batch.partition_id, fields)
    prompts, answers, *sampled = ([row.tolist() for row in data[name].unbind()] for name in fields)
    return [
        RecordedGroup(
            prompt=_digest(prompts[rows[0]]),
            tokens=[answers[row] for row in rows],
            log_probs=[[round(each, 5) for each in sampled[0][row]] for row in rows] if sampled else None,
        )
        for rows in real_groups(batch)
    ]


def attach_answers(prompts: TensorDict, groups: Sequence[RecordedGroup]) -> None:
    """Give each of a step's questions the answers that were recorded for it."""
    tu.assign_non_tensor_stack(prompts, COLUMN, [group.model_dump_json() for group in groups])


class Replayer:
    """Gives one recorded answer, where a rollout server's client would sample one."""

    def __init__(self, sample: Mapping[str, object]) -> None:
        self.group = RecordedGroup.model_validate_json(str(sample[COLUMN]))
        self.answer, self.step = cast(int, sample["session_id"]), cast(int, sample["global_steps"])

    async def generate(self, prompt_ids: list[int], sampling_params: Mapping[str, object], **_: object) -> TokenOutput:
        if _digest(prompt_ids) != self.group.prompt:
            raise events.recorded_failure(
                EventKind.BAD_INPUT,
                f"Step {self.step} asks another question than the baseline did. A replay needs the same data, "
                "SEED, MAX_PIXELS and tokenizer.",
            )
        log_probs = self.group.log_probs if sampling_params.get("logprobs") else None
        return TokenOutput(
            token_ids=self.group.tokens[self.answer],
            log_probs=log_probs[self.answer] if log_probs else None,
            stop_reason="completed",
            extra_fields=dict.fromkeys(("global_steps", "min_global_steps", "max_global_steps"), self.step - 1),
        )


def _digest(tokens: Sequence[int]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(list(map(int, tokens))).encode())
