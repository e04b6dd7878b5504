"""Record a run's answers, and give them to another run in place of sampled ones."""

from collections.abc import Sequence
from typing import Any

import transfer_queue as tq
import xxhash
from verl.workers.rollout.replica import TokenOutput

from htsr_npu._base.errors import HtsrError
from htsr_npu.runs.baseline import RecordedGroup
from htsr_npu.verl_ext.trainer.groups import real_groups

# The column in which a question takes its recorded answers to the agent loop.
COLUMN = "recorded_answers"


def recorded_groups(batch: Any, with_log_probs: bool) -> list[RecordedGroup]:
    fields = ["prompts", "responses", *(["rollout_log_probs"] if with_log_probs else [])]
    data = tq.kv_batch_get(batch.keys, batch.partition_id, fields)
    prompts, answers, *sampled = ([row.tolist() for row in data[name].unbind()] for name in fields)
    return [
        RecordedGroup(
            prompt=_digest(prompts[rows[0]]),
            tokens=[answers[row] for row in rows],
            log_probs=[[round(each, 5) for each in sampled[0][row]] for row in rows] if sampled else None,
        )
        for rows in real_groups(batch)
    ]


class Replayer:
    """Stands where a rollout server's client would."""

    def __init__(self, sample: dict[str, Any]) -> None:
        self.group, self.answer = RecordedGroup.model_validate_json(sample[COLUMN]), sample["session_id"]
        self.step = sample["global_steps"]

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        if _digest(prompt_ids) != self.group.prompt:
            raise HtsrError(
                f"Step {self.step} asks another question than the baseline did. A replay needs the same data, "
                "SEED, MAX_PIXELS and tokenizer."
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
