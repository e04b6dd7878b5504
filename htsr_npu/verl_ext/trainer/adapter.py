"""verl's trainers, aware that answers come in groups."""

from typing import Any

import transfer_queue as tq
from omegaconf import open_dict
from verl.trainer.ppo.v1.trainer_base import register_trainer
from verl.trainer.ppo.v1.trainer_separate_async import PPOTrainerSeparateAsync
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils import tensordict_utils as tu

from htsr_npu.config.switches import group_engine_is_on
from htsr_npu.runs.baseline import read_baseline, write_answers
from htsr_npu.verl_ext.group_engine import images, on_policy
from htsr_npu.verl_ext.group_engine.agent_worker import GroupManager
from htsr_npu.verl_ext.group_engine.micro_batches import deal
from htsr_npu.verl_ext.trainer import replay
from htsr_npu.verl_ext.trainer.checked import Checked
from htsr_npu.verl_ext.trainer.groups import all_groups, uid_of

POLL_SECONDS = 0.1


def uses_group_engine(config: Any) -> bool:
    return group_engine_is_on() and config.actor_rollout_ref.actor.strategy == "fsdp2"


class _Common(Checked):
    def _compute_ref_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        batch = super()._compute_ref_log_prob(batch, metrics)
        # verl leaves it set, and the critic would then give its values without its own adapter.
        batch.extra_info.pop("no_lora_adapter", None)
        return batch


@register_trainer("htsr_separate")
class SeparateTrainer(_Common, PPOTrainerSeparateAsync):
    def __init__(self, config: Any) -> None:
        config.trainer.v1.trainer_mode = "separate_async"
        super().__init__(config)
        self.replay_buffer.poll_interval = POLL_SECONDS

    def samplers(self) -> list[Any]:
        return self.standalone_checkpoint_manager.replicas

    def is_from_newest_weights(self, tag: dict[str, Any]) -> bool:
        return tag.get("min_global_steps") == self.global_steps - 1

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        self.observe(batch, metrics)
        return super()._compute_advantage(batch, metrics)


@register_trainer("htsr_sync")
class GroupTrainer(_Common, PPOTrainerSync):
    may_skip_old_pass = True

    def __init__(self, config: Any) -> None:
        # verl takes any other name for an asynchronous trainer.
        config.trainer.v1.trainer_mode = "sync"
        agent = config.actor_rollout_ref.rollout.agent
        if uses_group_engine(config) and not agent.get("agent_loop_manager_class"):
            # Its rows lack their pixels, which only our engine fetches and only this trainer clears away.
            with open_dict(agent):
                agent.agent_loop_manager_class = f"{GroupManager.__module__}.{GroupManager.__name__}"
        super().__init__(config)
        self.replay_buffer.poll_interval = POLL_SECONDS
        self._one_update = False
        self._recorded = read_baseline(self.options.replay).answers if self.options.replay else {}

    def _submit_batch_to_rollout(self, batch: Any) -> int:
        if self._recorded:
            groups = [group.model_dump_json() for group in self._recorded[self.global_steps]]
            tu.assign_non_tensor_stack(batch, replay.COLUMN, groups)
        return super()._submit_batch_to_rollout(batch)

    def _put_in_order(self, batch: Any) -> None:
        """Rows arrive as they finish, and sums in another order would give a repeated run other weights."""
        places = {uid: place for place, uid in enumerate(self.asked)}
        answers = tq.kv_batch_get(batch.keys, batch.partition_id, ["responses"])["responses"].unbind()
        ranks = [
            (places.get(uid_of(key), -1), answer.tolist()) for key, answer in zip(batch.keys, answers, strict=True)
        ]
        batch.reorder(sorted(range(len(ranks)), key=ranks.__getitem__))

    def _balance_batch(self, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Keep each group on one rank and in one mini-batch, and give the ranks like work in each mini-batch."""
        self._put_in_order(batch)
        if self.options.record_answers:
            sampled = self.config.actor_rollout_ref.rollout.calculate_log_probs
            write_answers(self.run, self.global_steps, replay.recorded_groups(batch, sampled))
        if not uses_group_engine(self.config):
            return super()._balance_batch(batch, metrics, *args, **kwargs)
        arrival = {key: place for place, key in enumerate(batch.keys)}
        batch = super()._balance_batch(batch, {}, *args, **kwargs)
        ranks = max(self.actor_rollout_wg._dispatch_info["actor"]) + 1
        groups = sorted(all_groups(batch), key=lambda rows: arrival.get(batch.keys[rows[0]], len(arrival)))
        costs = [
            batch.tags[rows[0]]["prompt_len"] + sum(batch.tags[row]["response_len"] for row in rows) for rows in groups
        ]
        order = deal(costs, ranks, self.config.actor_rollout_ref.actor.ppo_mini_batch_size)
        batch.reorder([row for index in order for row in groups[index]])
        return batch

    def _compute_old_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        config = self.config
        # An agent loop may give more rows than answers, and so more than one mini-batch.
        rows = config.data.train_batch_size * config.actor_rollout_ref.rollout.n
        updates = self.may_skip_old_pass and len(batch) == rows and config.trainer.critic_warmup <= self.global_steps
        self._one_update = updates and uses_group_engine(config) and on_policy.old_pass_is_redundant(config)
        if not self._one_update:
            return super()._compute_old_log_prob(batch, metrics)
        on_policy.reserve_fields(batch)
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        self.observe(batch, metrics)
        # Its metrics are about the old log-probabilities, which the update has yet to give.
        return super()._compute_advantage(batch, {} if self._one_update else metrics)

    def _update_actor(self, batch: Any, metrics: dict[str, Any]) -> Any:
        batch.extra_info[on_policy.SKIP_FLAT_ROWS] = on_policy.flat_rows_add_nothing(self.config)
        batch.extra_info[on_policy.ON_POLICY] = batch.partition_id if self._one_update else ""
        batch = super()._update_actor(batch, metrics)
        if self._one_update:
            metrics.update(on_policy.old_pass_metrics(batch, self.config))
        return batch

    def on_step_end(self) -> None:
        images.clear_store()
        super().on_step_end()
