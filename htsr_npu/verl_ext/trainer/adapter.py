"""The one place that overrides verl's trainer. The work is done by this package's plain objects.

tests/contract/verl_pins.json pins every private name of verl that is used here.
"""

import copy
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ray
import transfer_queue as tq
from omegaconf import DictConfig, OmegaConf
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.experimental.agent_loop import AgentLoopManager
from verl.trainer.ppo.v1.trainer_base import PPOTrainer, register_trainer
from verl.trainer.ppo.v1.trainer_separate_async import PPOTrainerSeparateAsync
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils import tensordict_utils as tu
from verl.workers.rollout.replica import RolloutReplica

from htsr_npu.config import trainer_settings
from htsr_npu.config.options import RecipeOptions
from htsr_npu.config.switches import group_engine_is_on
from htsr_npu.runs import events
from htsr_npu.runs.baseline import read_baseline, write_answers
from htsr_npu.runs.events import EventKind
from htsr_npu.runs.folder import RunFolder
from htsr_npu.verl_ext.group_engine import engine, images, on_policy
from htsr_npu.verl_ext.group_engine.agent_worker import GroupManager
from htsr_npu.verl_ext.rollout.transformers_rollout import start_servers_early
from htsr_npu.verl_ext.trainer import groups, online_dpo, replay
from htsr_npu.verl_ext.trainer.checkpointing import Checkpointing
from htsr_npu.verl_ext.trainer.flat_groups import GroupReplacer
from htsr_npu.verl_ext.trainer.sampler_check import SamplerCheck
from htsr_npu.verl_ext.trainer.step_report import StepReport

POLL_SECONDS = 0.1


def uses_group_engine(config: DictConfig) -> bool:
    """Whether the group engine trains the actor of this process's run."""
    return trainer_settings.uses_group_engine(config, group_engine_is_on())


class TrainerAdapter(PPOTrainer):
    """Adds checkpointing, the step report and the sampler's checks to the trainer of verl that follows it as a base."""

    # verl's own name for that trainer.
    verl_mode: str | None = None
    global_steps: int
    _skips_old_pass = False

    @events.recording_errors()
    def __init__(self, config: DictConfig) -> None:
        # The launcher has set these. They are missing only where verl is started by hand, or with a user's subclass.
        group_engine = self.verl_mode == "sync" and group_engine_is_on()
        for key, value in trainer_settings.missing_settings(config, group_engine).items():
            OmegaConf.update(config, key, value, force_add=True)
        # This key cannot be final: verl finds our class by it, and then takes any value but "sync" for asynchronous.
        for_verl = copy.deepcopy(config)
        for_verl.trainer.v1.trainer_mode = self.verl_mode or config.trainer.v1.trainer_mode
        super().__init__(for_verl)
        self.replay_buffer.poll_interval = POLL_SECONDS

        self.options = RecipeOptions.of(config)
        in_run_folder = os.environ.get(events.METRICS_VARIABLE) or config.trainer.default_local_dir
        self.run = RunFolder(Path(in_run_folder).absolute().parent)
        self.checkpointing = Checkpointing(config, self.run, self.options.checkpoints_to_keep)
        self.step_report = StepReport(config, self.run, tq.kv_batch_get, self._decode)
        self.sampler_check = SamplerCheck(config)

    @events.recording_errors()
    def init(self) -> None:
        events.record(EventKind.STAGE, "Ray is up. Loading the data and the model.")
        super().init()

    def on_init_end(self) -> None:
        events.record(EventKind.STAGE, "The workers have loaded the model.")
        self._on_every_rank(engine.configure, self.sampler_check.sampler_format, self.options.self_check)
        super().on_init_end()
        self._check_weights()

    @events.recording_errors()
    def fit(self, agent_loop_manager: AgentLoopManager) -> None:
        if self.config.trainer.val_before_train:
            events.record(EventKind.STAGE, "Validating before training.")
        self.checkpointing.drop_later_charts(self.global_steps)
        super().fit(agent_loop_manager)
        self.checkpointing.remove_old()

    def on_train_begin(self) -> None:
        """verl saves a step, validates it and only then logs it, so a stop in between has left it unlogged."""
        step = self.global_steps - 1
        if (metrics := self.checkpointing.unlogged_metrics(step)) is not None:
            self.global_steps = step
            if self._is_due(self.config.trainer.test_freq):
                self.on_validate_begin()
                metrics |= self._validate()
                self.on_validate_end()
            self.logger.log(data=metrics, step=step)
            self.global_steps = step + 1
        super().on_train_begin()

    def on_step_begin(self) -> None:
        self._step_started = time.monotonic()
        self.checkpointing.remove_old()
        super().on_step_begin()

    def step(self, metrics: dict[str, Any], timing_raw: dict[str, float]) -> KVBatchMeta:
        self._step_batch, self._step_metrics = super().step(metrics, timing_raw), metrics
        self.checkpointing.require_finite(self.global_steps, metrics)
        if self.checkpointing.stop_is_requested and not self._is_due(self.config.trainer.save_freq):
            self._save_checkpoint()
        return self._step_batch

    def on_step_end(self) -> None:
        super().on_step_end()
        self._check_weights()
        self._step_metrics.update(self.sampler_check.take_metrics())

    def _submit_batch_to_rollout(self, batch: TensorDict) -> int:
        self.step_report.note_questions(batch)
        return super()._submit_batch_to_rollout(batch)

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        self.observe(batch, metrics)
        # verl's metrics here are about the old log-probabilities, which the update may have yet to give.
        return super()._compute_advantage(batch, {} if self._skips_old_pass else metrics)

    def _update_actor(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        fresh = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if self._is_from_newest_weights(tag)]
        if not self.sampler_check.can_check_log_probs(len(fresh)):
            return super()._update_actor(batch, metrics)
        read = partial(tq.kv_batch_get, fresh, batch.partition_id)
        if not OmegaConf.select(self.config, "algorithm.rollout_correction.bypass_mode"):
            # The update itself may be what gives the old log-probabilities.
            batch = super()._update_actor(batch, metrics)
            self.sampler_check.check_log_probs(self.global_steps, read, "old_log_probs", len(self.tokenizer))
            return batch
        # This mode has no pass of the trainer to compare with, so make one, and more only while the sampler is off.
        if not self.local_trigger_step and self.sampler_check.is_in_doubt:
            temperature = self.config.actor_rollout_ref.rollout.temperature
            batch.extra_info.update(calculate_entropy=True, compute_loss=False, temperature=temperature)
            self.actor_rollout_wg.compute_log_prob(batch)
            del batch.extra_info["compute_loss"]
            self.sampler_check.check_log_probs(self.global_steps, read, "log_probs", len(self.tokenizer))
        return super()._update_actor(batch, metrics)

    def _save_checkpoint(self) -> None:
        if self.config.actor_rollout_ref.actor.checkpoint.get("async_save"):
            super()._save_checkpoint()
            self.save_own_state(self._checkpoint_of(self.global_steps))
            return
        step, metrics = self.global_steps, dict(self._step_metrics)
        self.checkpointing.begin(step)
        super()._save_checkpoint()
        timing = self.timing_raw | {"step": time.monotonic() - self._step_started}
        epoch = (step - 1) // self.steps_per_epoch
        self._compute_metrics(self._step_batch, metrics, timing, global_steps=step, epoch=epoch)
        self.save_own_state(self._checkpoint_of(step))
        self.checkpointing.finish(step, metrics)

    def save_own_state(self, checkpoint: Path) -> None:
        """Add to a checkpoint, which verl has just written, whatever else a resumed run needs."""

    def _checkpoint_of(self, step: int) -> Path:
        return Path(self.config.trainer.default_local_dir).absolute() / f"global_step_{step}"

    def observe(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> None:
        """Add our own metrics of a scored batch to `metrics`."""
        metrics |= self.step_report.report(self.global_steps, batch, self.global_steps >= self.total_training_steps)

    def samplers(self) -> list[RolloutReplica]:
        """The replicas that are given new weights after each step."""
        return self.checkpoint_manager.replicas

    def _is_from_newest_weights(self, tag: dict[str, Any]) -> bool:
        is_fresh = self.trainer_mode == "sync" or tag.get("min_global_steps") == self.global_steps - 1
        return is_fresh and not tag.get("is_padding")

    def _check_weights(self) -> None:
        self.sampler_check.check_weights(
            self.global_steps,
            lambda: self._on_every_rank(engine.take_report),
            lambda: ray.get([replica.server_handle.held_checksums.remote() for replica in self.samplers()]),
        )

    def _on_every_rank(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return ray.get([worker.__ray_call__.remote(function, *arguments) for worker in self.actor_rollout_wg.workers])

    def _is_due(self, frequency: int) -> bool:
        step = self.global_steps
        return frequency > 0 and (step % frequency == 0 or step >= self.total_training_steps)

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)


@register_trainer(trainer_settings.SEPARATE)
class SeparateTrainer(TrainerAdapter, PPOTrainerSeparateAsync):
    """Trains while a rollout on devices of its own samples the next batch."""

    verl_mode = "separate_async"

    def samplers(self) -> list[RolloutReplica]:
        return self.standalone_checkpoint_manager.replicas


@register_trainer(trainer_settings.SYNC)
class GroupTrainer(TrainerAdapter, PPOTrainerSync):
    """Samples and trains in turn, on the same devices. It keeps a question's answers together, and can replay them."""

    verl_mode = "sync"
    # Whether a step of one update may take the old log-probabilities from that update.
    may_skip_old_pass = True

    @events.recording_errors()
    def __init__(self, config: DictConfig) -> None:
        super().__init__(config)
        self.row_order = groups.RowOrder(tq.kv_batch_get)
        self._recorded = read_baseline(self.options.replay).answers if self.options.replay else {}
        rounds = self.options.replace_flat_groups
        self.replacer = GroupReplacer(rounds, tq.kv_batch_get) if rounds else None
        self.replay_buffer.sample = partial(self._sample, self.replay_buffer.sample)

    @events.recording_errors()
    def init(self) -> None:
        self._early_servers = start_servers_early(self.config)
        super().init()

    def _fetch_one_gen_batch(self) -> TensorDict:
        fetch = super()._fetch_one_gen_batch
        return self.replacer.next_question(fetch) if self.replacer else fetch()

    def _sample(
        self, sample: Callable[..., Any], global_steps: int, partition_id: str, batch_size: int
    ) -> tuple[KVBatchMeta, dict[str, Any]]:
        is_filtered = OmegaConf.select(self.config, "algorithm.filter_groups.enable")

        def answered(count: int) -> tuple[KVBatchMeta, dict[str, Any]]:
            # verl's own filter asks new questions while it polls.
            if isinstance(self.agent_loop_manager, GroupManager) and not is_filtered:
                self.agent_loop_manager.wait_for_answers()
            return sample(global_steps=global_steps, partition_id=partition_id, batch_size=count)

        batch, metrics = answered(batch_size)
        if self.replacer is None or partition_id != "train":
            return batch, metrics
        batch, replaced, ours = self.replacer.fill(
            batch, lambda count: answered(self._add_prompts_to_generate(count))[0]
        )
        if replaced:
            tq.kv_clear(replaced, partition_id)
            self.row_order.forget(replaced)
            self.step_report.forget(replaced)
        return batch, metrics | ours

    def save_own_state(self, checkpoint: Path) -> None:
        if self.replacer:
            self.replacer.save(checkpoint)

    def _load_checkpoint(self) -> None:
        super()._load_checkpoint()
        if self.replacer and self.global_steps:
            trainer = self.config.trainer
            is_named = trainer.resume_mode == "resume_path"
            self.replacer.load(Path(trainer.resume_from_path) if is_named else self._checkpoint_of(self.global_steps))

    def _submit_batch_to_rollout(self, batch: TensorDict) -> int:
        self.row_order.note_questions(tu.get(batch, "uid"))
        if self._recorded:
            replay.attach_answers(batch, self._recorded[self.global_steps])
        return super()._submit_batch_to_rollout(batch)

    def _balance_batch(self, batch: KVBatchMeta, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> KVBatchMeta:
        settings = self.config.actor_rollout_ref
        self.row_order.sort(batch)
        if self.options.record_answers:
            answers = replay.recorded_groups(batch, settings.rollout.calculate_log_probs)
            write_answers(self.run, self.global_steps, answers)
        if not uses_group_engine(self.config):
            return super()._balance_batch(batch, metrics, *args, **kwargs)
        keys_in_order = list(batch.keys)
        # For its padding. Its metrics would be about an order that does not stay.
        batch = super()._balance_batch(batch, {}, *args, **kwargs)
        ranks = max(self.actor_rollout_wg._dispatch_info["actor"]) + 1
        groups.balance_groups(batch, keys_in_order, ranks, settings.actor.ppo_mini_batch_size)
        return batch

    def _compute_old_log_prob(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        config = self.config
        # An agent loop may give more rows than answers, and so more than one mini-batch.
        rows = config.data.train_batch_size * config.actor_rollout_ref.rollout.n
        updates = self.may_skip_old_pass and len(batch) == rows and config.trainer.critic_warmup <= self.global_steps
        self._skips_old_pass = updates and uses_group_engine(config) and on_policy.old_pass_is_redundant(config)
        if not self._skips_old_pass:
            return super()._compute_old_log_prob(batch, metrics)
        on_policy.reserve_fields(batch)
        return batch

    def _update_actor(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        batch.extra_info[on_policy.SKIP_FLAT_ROWS] = on_policy.flat_rows_add_nothing(self.config)
        batch.extra_info[on_policy.ON_POLICY] = batch.partition_id if self._skips_old_pass else ""
        batch = super()._update_actor(batch, metrics)
        if self._skips_old_pass:
            metrics.update(on_policy.old_pass_metrics(batch, self.config))
        return batch

    def on_step_end(self) -> None:
        images.clear_store()
        super().on_step_end()


@register_trainer(trainer_settings.ONLINE_DPO)
class OnlineDpoTrainer(GroupTrainer):
    """Trains with online DPO, by giving verl's policy loss other advantages."""

    # The margins need the policy's log-probabilities before the update.
    may_skip_old_pass = False

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        batch = super()._compute_advantage(batch, metrics)
        rows = tq.kv_batch_get(batch.keys, batch.partition_id, list(online_dpo.FIELDS))
        fields, dpo_metrics = online_dpo.dpo_advantages(rows, groups.real_groups(batch), self.options.dpo_beta)
        metrics |= dpo_metrics
        return tq.kv_batch_put(batch.keys, batch.partition_id, fields)
