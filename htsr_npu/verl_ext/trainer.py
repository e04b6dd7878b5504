"""verl's synchronous trainer, aware that answers come in groups."""

from collections import defaultdict
from typing import Any

import transfer_queue as tq
from verl.trainer.ppo.v1.trainer_base import register_trainer
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

from htsr_npu.runs.metrics import SPREAD

POLL_SECONDS = 0.1


@register_trainer("htsr_sync")
class GroupTrainer(PPOTrainerSync):
    def __init__(self, config: Any) -> None:
        # verl takes any other name for an asynchronous trainer.
        config.trainer.v1.trainer_mode = "sync"
        super().__init__(config)
        self.replay_buffer.poll_interval = POLL_SECONDS

    def _balance_batch(self, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Keep each group on one rank, so that one rank encodes its plot."""
        batch = super()._balance_batch(batch, {}, *args, **kwargs)
        ranks = max(self.actor_rollout_wg._dispatch_info["actor"]) + 1
        groups = list(_groups(batch.keys).values())
        costs = [sum(batch.tags[row]["seq_len"] for row in rows) for rows in groups]
        batch.reorder([row for index in deal(costs, ranks) for row in groups[index]])
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        scores = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=["rm_scores"])
        rewards = [float(row.sum()) for row in scores["rm_scores"].unbind()]
        real = [rows for rows in _groups(batch.keys).values() if not batch.tags[rows[0]].get("is_padding")]
        metrics[SPREAD] = sum(len({rewards[row] for row in rows}) > 1 for rows in real) / len(real)
        return super()._compute_advantage(batch, metrics)


def _groups(keys: list[str]) -> dict[str, list[int]]:
    """The rows of each prompt. A key is `{uid}_{answer}_{turn}`."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key.rsplit("_", 2)[0]].append(row)
    return rows


def deal(costs: list[int], ranks: int) -> list[int]:
    """An order of the groups that, cut into `ranks` equal parts, gives parts of similar cost."""
    hands: list[list[int]] = [[] for _ in range(ranks)]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        min(hands, key=lambda hand: (len(hand), sum(costs[held] for held in hand))).append(index)
    # Within a rank, back in arrival order: sorted by cost, mini-batches would differ in answer length.
    return [index for hand in hands for index in sorted(hand)]
