"""Online DPO, as advantages under which verl's policy loss has the gradient of DPO's.

That holds for one update a step, summed over tokens and averaged over answers. doctor refuses other settings.
"""

from collections.abc import Iterable, Sequence

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from htsr_npu.runs.metrics import DPO_ACCURACY, DPO_LOSS, DPO_PAIRS

# What `dpo_advantages` needs of each row.
FIELDS = ("rm_scores", "response_mask", "old_log_probs", "ref_log_prob")


def ranked_pairs(groups: Iterable[Sequence[int]], rewards: Sequence[float]) -> list[tuple[int, int]]:
    """Pair each group's best answer with its worst, the second with the second worst, and so on. A tie is no pair."""
    ranked = (sorted(rows, key=lambda row: -rewards[row]) for rows in groups)
    pairs = ((rows[at], rows[-1 - at]) for rows in ranked for at in range(len(rows) // 2))
    return [(winner, loser) for winner, loser in pairs if rewards[winner] > rewards[loser]]


def dpo_advantages(
    data: TensorDict, groups: Iterable[Sequence[int]], beta: float
) -> tuple[TensorDict, dict[str, float]]:
    """The fields to write back to a batch's rows, and DPO's metrics. `groups` has the rows of each question."""
    rows = data.to_padded_tensor()
    log_ratios = ((rows["old_log_probs"] - rows["ref_log_prob"]) * rows["response_mask"]).sum(-1)
    pairs = ranked_pairs(groups, rows["rm_scores"].sum(-1).tolist())
    advantages = torch.zeros(len(data))
    metrics: dict[str, float] = {DPO_PAIRS: len(pairs)}
    if pairs:
        winners, losers = torch.tensor(pairs).T
        margins = beta * (log_ratios[winners] - log_ratios[losers])
        # The loss is the mean over pairs, and verl's over rows.
        pull = beta * torch.sigmoid(-margins) * len(data) / len(pairs)
        advantages[winners], advantages[losers] = pull, -pull
        metrics[DPO_LOSS] = float(-torch.nn.functional.logsigmoid(margins).mean())
        metrics[DPO_ACCURACY] = float((margins > 0).float().mean())
    tokens = [mask * each for mask, each in zip(data["response_mask"].unbind(), advantages, strict=True)]
    fields = {name: tu.nested_tensor_from_tensor_list(tokens) for name in ("advantages", "returns")}
    return TensorDict(fields, len(data)), metrics
