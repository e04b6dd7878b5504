"""Run verl's own loss without the host waiting for the device, and read its metrics back later.

verl's loss waits several times for each row, to learn its length, and once for each metric.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from tensordict import TensorDict
from torch.overrides import TorchFunctionMode
from verl.utils.metric import Metric
from verl.workers.utils.losses import ppo_loss

from htsr_npu.verl_ext.group_engine.packing import Pack
from htsr_npu.verl_ext.group_engine.transfer import to_device, to_host
from htsr_npu.verl_ext.verl_types import EngineOutput, Loss, LossResult

# In these, a number that is read back becomes a metric and decides nothing.
QUEUEABLE_LOSSES = ("vanilla", "gspo", "gpg")
# What the loss takes from a micro-batch for each token of an answer.
TOKEN_FIELDS = ("response_mask", "old_log_probs", "advantages", "rollout_is_weights", "ref_log_prob")


def can_be_queued(loss: Loss | None) -> bool:
    """Whether this is verl's PPO loss, or a wrapper of it, in a mode that `queued_loss` is known to suit."""
    loss = getattr(loss, "__wrapped__", loss)
    if not isinstance(loss, partial) or loss.func is not ppo_loss:
        return False
    config = loss.keywords.get("config") or loss.args[0]
    return config.policy_loss.get("loss_mode", "vanilla") in QUEUEABLE_LOSSES


def queued_loss(loss: Loss, scores: dict[str, torch.Tensor], micro_batch: TensorDict, **options: object) -> LossResult:
    """Compute the loss of flat `scores` on their device. `micro_batch` is on the host, where the lengths stay.

    The metrics have their values only once `MicroBatchResults` has read them.
    """
    data, device = micro_batch.copy().clear_device_(), scores["log_probs"].device
    for name, padded in micro_batch.select(*TOKEN_FIELDS, strict=False).to_padded_tensor().items():
        data[name] = to_device(padded, device)
    with _ReadingLater():
        return loss(model_output=scores, data=data, **options)


class _Unread(float):
    """Stands for a number that is still on the device. It is NaN, so that using it too early cannot go unnoticed."""

    tensor: torch.Tensor


class _ReadingLater(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[torch.Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function is not torch.Tensor.item or not args[0].is_floating_point():
            return function(*args, **kwargs or {})
        number = _Unread("nan")
        # A copy, since verl goes on to add its other terms to the same tensor.
        number.tensor = args[0].detach().clone()
        return number


class MicroBatchResults:
    """Keeps what a pass's micro-batches give on the device, until all of them have been queued."""

    def __init__(self, keep_scores: bool) -> None:
        self._keep_scores = keep_scores
        self._results: list[tuple[torch.Tensor, dict[str, torch.Tensor], torch.Tensor, dict[str, object]]] = []

    def add(
        self, pack: Pack, scores: Mapping[str, torch.Tensor], loss: torch.Tensor, metrics: dict[str, object]
    ) -> None:
        kept = {name: pack.flat(each.detach()) for name, each in scores.items() if self._keep_scores}
        self._results.append((pack.offsets, kept, loss.detach(), metrics))

    def read(self) -> list[EngineOutput]:
        """Each micro-batch's output as verl's engine gives it, but on the host. It waits once."""
        metrics = [each.values for *_, report in self._results for each in report.values() if isinstance(each, Metric)]
        unread = [(values, at) for values in metrics for at, value in enumerate(values) if isinstance(value, _Unread)]
        tensors = [tensor for _, scores, loss, _ in self._results for tensor in (loss, *scores.values())]
        arrived = iter(to_host([*(values[at].tensor for values, at in unread), *tensors]))
        for values, at in unread:
            values[at] = float(next(arrived))
        return [
            {
                "loss": float(next(arrived)),
                "model_output": {
                    name: torch.nested.nested_tensor_from_jagged(next(arrived), offsets) for name in scores
                },
                "metrics": report,
            }
            for offsets, scores, _, report in self._results
        ]
