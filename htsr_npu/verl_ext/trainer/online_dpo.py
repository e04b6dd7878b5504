"""Online DPO, as advantages under which verl's policy loss has the gradient of DPO's.

That holds for one update a step, summed over tokens and averaged over answers. doctor refuses other settings.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import transfer_queue as tq
from tensordict import TensorDict
from verl.trainer.ppo.v1.trainer_base import register_trainer
from verl.utils import tensordict_utils as tu

from htsr_npu.runs.metrics import DPO_ACCURACY, DPO_LOSS, DPO_PAIRS
from htsr_npu.verl_ext.trainer.adapter import GroupTrainer
from htsr_npu.verl_ext.trainer.groups import real_groups


def ranked_pairs(groups: Iterable[Sequence[int]], rewards: Sequence[float]) -> list[tuple[int, int]]:
    """In each group the best answer with the worst, the second with the second worst, and so on. Ties are no pairs."""
    ranked = (sorted(rows, key=lambda row: -rewards[row]) for rows in groups)
    pairs = ((rows[at], rows[-1 - at]) for rows in ranked for at in range(len(rows) // 2))
    return [(winner, loser) for winner, loser in pairs if rewards[winner] > rewards[loser]]


@register_trainer("online_dpo")
class OnlineDpoTrainer(GroupTrainer):
    # The margins need the policy's log-probabilities before the update.
    may_skip_old_pass = False

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        batch = super()._compute_advantage(batch, metrics)
        fields = ["rm_scores", "response_mask", "old_log_probs", "ref_log_prob"]
        data = tq.kv_batch_get(batch.keys, batch.partition_id, fields)
        rows = data.to_padded_tensor()
        log_ratios = ((rows["old_log_probs"] - rows["ref_log_prob"]) * rows["response_mask"]).sum(-1)
        pairs = ranked_pairs(real_groups(batch), rows["rm_scores"].sum(-1).tolist())
        advantages, beta = torch.zeros(len(batch)), self.options.dpo_beta
        metrics[DPO_PAIRS] = len(pairs)
        if pairs:
            winners, losers = torch.tensor(pairs).T
            margins = beta * (log_ratios[winners] - log_ratios[losers])
            # The loss is the mean over pairs, and verl's over rows.
            pull = beta * torch.sigmoid(-margins) * len(batch) / len(pairs)
            advantages[winners], advantages[losers] = pull, -pull
            metrics[DPO_LOSS] = float(-torch.nn.functional.logsigmoid(margins).mean())
            metrics[DPO_ACCURACY] = float((margins > 0).float().mean())
        tokens = [mask * each for mask, each in zip(data["response_mask"].unbind(), advantages, strict=True)]
        written = {name: tu.nested_tensor_from_tensor_list(tokens) for name in ("advantages", "returns")}
        return tq.kv_batch_put(batch.keys, batch.partition_id, TensorDict(written, len(batch)))
