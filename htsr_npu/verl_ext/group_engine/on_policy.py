"""Skip verl's pass for the old log-probabilities where a step makes one update, whose own are then the same."""

import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl import DataProto
from verl.trainer.ppo.core_algos import agg_loss
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils import tensordict_utils as tu
from verl.utils.debug.metrics import calculate_debug_metrics
from verl.workers.utils.padding import no_padding_2_padding

from htsr_npu.verl_ext.group_engine.transfer import to_host
from htsr_npu.verl_ext.verl_types import Loss, LossResult

# What the trainer tells the engine with a batch. The first holds the batch's partition.
ON_POLICY, SKIP_FLAT_ROWS = "on_policy", "skip_flat_rows"
ROW_KEY = "row_key"
# These need no log-probabilities to give advantages.
ESTIMATORS = ("grpo", "grpo_vectorized", "grpo_passk", "rloo", "rloo_vectorized", "gae", "reinforce_plus_plus")
# In these, a row whose advantages are 0 adds nothing, and changes nothing for the others.
ROW_BY_ROW_LOSSES = ("vanilla", "gspo", "gpg")


def old_pass_is_redundant(config: DictConfig) -> bool:
    """Whether the update's own log-probabilities can stand for the old policy's."""
    actor, algorithm = config.actor_rollout_ref.actor, config.algorithm
    correction = algorithm.get("rollout_correction") or {}
    return (
        actor.ppo_epochs == 1
        and actor.ppo_mini_batch_size == config.data.train_batch_size
        and algorithm.adv_estimator in ESTIMATORS
        and not algorithm.use_kl_in_reward
        and not any(correction.get(name) for name in ("rollout_is", "rollout_rs", "bypass_mode"))
        and not config.distillation.enabled
    )


def flat_rows_add_nothing(config: DictConfig) -> bool:
    """Whether rows whose advantages are all 0 can be left out of the update.

    A KL or an entropy term has a gradient where the advantages have none.
    """
    actor = config.actor_rollout_ref.actor
    return (
        not (actor.use_kl_loss and actor.kl_loss_coef)
        and not actor.entropy_coeff
        and actor.policy_loss.loss_mode in ROW_BY_ROW_LOSSES
        and not config.distillation.enabled
    )


def reserve_fields(batch: KVBatchMeta) -> None:
    """Give the rows the fields that the old pass would, for the update to fill in. NaN marks a row that it skips."""
    masks = tq.kv_batch_get(batch.keys, batch.partition_id, ["response_mask"])["response_mask"].unbind()
    fields = {
        name: tu.nested_tensor_from_tensor_list([torch.full(mask.shape, value) for mask in masks])
        for name, value in (("old_log_probs", 0.0), ("entropy", torch.nan))
    }
    tq.kv_batch_put(batch.keys, batch.partition_id, tu.get_tensordict(fields | {ROW_KEY: list(batch.keys)}))


class OnPolicyLoss:
    """Wraps verl's loss so that it takes the update's log-probabilities for the old ones, and keeps them."""

    def __init__(self, loss: Loss, data: TensorDict) -> None:
        self.__wrapped__, self._wants_entropy = loss, tu.get(data, "calculate_entropy")
        self._keys: list[str] = []
        self._lengths: list[int] = []
        # Padded rows, which stay on the device until they are published.
        self._rows: dict[str, list[torch.Tensor]] = {"old_log_probs": [], "entropy": []}

    def __call__(self, model_output: dict[str, torch.Tensor], data: TensorDict, **options: object) -> LossResult:
        for field, name in (("old_log_probs", "log_probs"), ("entropy", "entropy")):
            data[field] = no_padding_2_padding(model_output[name].detach(), data)
            self._rows[field].append(data[field].float())
        self._keys += tu.get(data, ROW_KEY)
        self._lengths += data["responses"].offsets().diff().tolist()
        if not self._wants_entropy:
            del model_output["entropy"]
        return self.__wrapped__(model_output=model_output, data=data, **options)

    def publish(self, partition: str) -> None:
        """Write the kept log-probabilities and entropies to the rows in the transfer queue."""
        fields = {}
        for name, blocks in self._rows.items():
            rows = zip((row for block in to_host(blocks) for row in block), self._lengths, strict=True)
            fields[name] = tu.nested_tensor_from_tensor_list([row[:length] for row, length in rows])
        tq.kv_batch_put(self._keys, partition, TensorDict(fields, len(self._keys)))


def old_pass_metrics(batch: KVBatchMeta, config: DictConfig) -> dict[str, float]:
    """The entropy, and how far the sampler was from the trainer, as verl reports them."""
    actor, sampled = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout.calculate_log_probs
    fields = ["old_log_probs", "entropy", "responses", "response_mask", *(["rollout_log_probs"] if sampled else [])]
    rows = tq.kv_batch_get(batch.keys, batch.partition_id, fields).to_padded_tensor()
    data = DataProto(batch=rows[~rows["entropy"][:, 0].isnan()])
    entropy = agg_loss(
        data.batch["entropy"],
        data.batch["response_mask"],
        actor.loss_agg_mode,
        loss_scale_factor=actor.loss_scale_factor,
    )
    metrics = {"actor/entropy": entropy.item()}
    if sampled and data.batch["response_mask"].any():
        metrics |= calculate_debug_metrics(data) | compute_rollout_correction_and_add_to_batch(data, {})[1]
    return metrics
