"""A trainer that stops if its sampler does not hold its policy."""

import logging
from collections.abc import Callable
from typing import Any

import ray
import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from verl.workers.rollout.replica import RolloutReplicaRegistry
from verl.workers.utils.padding import response_from_nested

from htsr_npu.runs import events
from htsr_npu.runs import metrics as names
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.group_engine import sending_engine
from htsr_npu.verl_ext.rollout import checksums, drift, transformers_rollout
from htsr_npu.verl_ext.trainer.observed import Observed

logger = logging.getLogger(__name__)

# The KL may be over its limit for fewer steps in a row than this, but never so many times over it.
STEPS_OVER_LIMIT, TIMES_OVER_LIMIT = 3, 10
SYNC_REMEDY = (
    "The weight sync is broken. Check that `htsr-npu apply-patches --check` and `htsr-npu doctor` pass, and run "
    "`htsr-npu selftest`. htsr.self_check=False goes on regardless."
)


def _vllm_replica() -> Any:
    from htsr_npu.verl_ext.rollout.vllm_replica import VllmReplica

    return VllmReplica


RolloutReplicaRegistry.register("vllm", _vllm_replica)


def weights_obstacle(sampling: Any) -> str | None:
    """Why a sampler with these rollout settings cannot say whether it holds what it was sent."""
    if sampling.name not in ("vllm", transformers_rollout.NAME):
        return f"it samples with {sampling.name}"
    if sampling.checkpoint_engine.backend == "delta_sharded":
        return "only their changes are sent"
    for key in ("quantization", "qat.enable", "disaggregation.enabled", "engine_kwargs.vllm.worker_extension_cls"):
        if OmegaConf.select(sampling, key):
            return f"actor_rollout_ref.rollout.{key} is set"
    return None


def log_probs_obstacle(sampling: Any, replayed: bool) -> str | None:
    """Why the answers' log-probabilities say nothing about the sampler."""
    if replayed:
        return "its answers are replayed"
    if not sampling.calculate_log_probs:
        return "actor_rollout_ref.rollout.calculate_log_probs is off"
    if sampling.temperature <= 0:
        return "it samples greedily"
    tempered = sampling.logprobs_mode == "processed_logprobs" or sampling.name == transformers_rollout.NAME
    if not tempered and (sampling.logprobs_mode, sampling.temperature) != ("raw_logprobs", 1):
        return f"actor_rollout_ref.rollout.logprobs_mode is {sampling.logprobs_mode}"
    return None


class Checked(Observed):
    """Compares checksums after each sync. What they cannot see, such as a wrong kernel, shows in the KL."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._sampling = config.actor_rollout_ref.rollout
        self._answers_are_replayed = bool(self.options.replay or config.skip.rollout_tq.enable)
        self._sent: checksums.Checksums = {}
        self._comparable: set[str] = set()
        self._kl: float | None = None
        self._steps_over_limit = 0
        # Since the last step was logged.
        self._checks: dict[str, float] = {}
        self._said: set[str] = set()

    def samplers(self) -> list[Any]:
        """The replicas that are given new weights after each step."""
        return self.checkpoint_manager.replicas

    def is_from_newest_weights(self, tag: dict[str, Any]) -> bool:
        return True

    def on_init_end(self) -> None:
        # vLLM's `auto` is the checkpoint's type, which verl too takes for bfloat16.
        dtype = getattr(torch, self._sampling.dtype, torch.bfloat16)
        sampler = sending_engine.SamplerFormat(dtype, fused_experts=self._sampling.name == transformers_rollout.NAME)
        self._on_every_rank(sending_engine.configure, sampler, self.options.self_check)
        super().on_init_end()
        self._check_sync()

    def step(self, metrics: dict[str, Any], timing_raw: dict[str, float]) -> Any:
        self._step_metrics = metrics
        return super().step(metrics, timing_raw)

    def on_step_end(self) -> None:
        super().on_step_end()
        self._check_sync()
        self._step_metrics.update(self._checks)
        self._checks = {}

    def _cannot_check(self, what: str, reason: str) -> None:
        if what not in self._said:
            self._said.add(what)
            events.record(EventKind.CHECK_SKIPPED, f"This run cannot check {what}, because {reason}.")

    def _on_every_rank(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return ray.get([worker.__ray_call__.remote(function, *arguments) for worker in self.actor_rollout_wg.workers])

    def _check_sync(self) -> None:
        if not self.options.self_check:
            self._cannot_check("itself", "htsr.self_check is off")
            return
        if not all(reports := self._on_every_rank(sending_engine.take_report)):
            self._cannot_check("its weights or the sampler's", "it does not train with FSDP2")
            return
        if reports[0].intact is not None:
            self._checks[names.WEIGHTS_INTACT] = reports[0].intact
        if obstacle := weights_obstacle(self._sampling):
            self._cannot_check("the sampler's weights", obstacle)
        else:
            self._compare_weights([report.sent for report in reports])

    def _compare_weights(self, senders: list[Any]) -> None:
        failed = f"After the weight sync of step {self.global_steps},"
        if None in senders:
            raise events.recorded_failure(
                EventKind.SAMPLER_STALE, f"{failed} the trainer had not sent all of its weights.\n{SYNC_REMEDY}"
            )
        sent, held = senders[0], set(senders[0])
        replies = ray.get([replica.server_handle.held_checksums.remote() for replica in self.samplers()])
        for number, workers in enumerate(replies):
            if not workers:
                raise events.recorded_failure(
                    EventKind.SAMPLER_STALE, f"{failed} sampler {number} had been given no weights.\n{SYNC_REMEDY}"
                )
            found = checksums.compare(senders, workers, self._comparable)
            if found.differing:
                stale = self._sent and found.differing <= checksums.compare([self._sent], workers).held
                raise events.recorded_failure(
                    EventKind.SAMPLER_STALE,
                    f"{failed} sampler {number} holds {'its old' if stale else 'other'} values in "
                    f"{len(found.differing)} of the trainer's {len(sent)} matrices, such as {min(found.differing)}.\n"
                    f"{SYNC_REMEDY}",
                )
            held &= found.held
        if not held:
            self._cannot_check("the sampler's weights", "it gave none in a form that can be compared")
        # Zeros agree in any layout.
        self._comparable |= {name for name in held if sent[name][0]}
        self._checks[names.SAMPLER_HOLDS] = len(held) / max(len(sent), 1)
        self._checks[names.SAMPLER_CHANGED] = len(checksums.changed(self._sent, sent) & held) / max(len(held), 1)
        self._sent = sent

    def _update_actor(self, batch: Any, metrics: dict[str, Any]) -> Any:
        tags = zip(batch.keys, batch.tags, strict=True)
        keys = [key for key, tag in tags if not tag.get("is_padding") and self.is_from_newest_weights(tag)]
        if not keys and self.options.self_check and self._kl is None:
            self._cannot_check("the sampler's log-probabilities yet", "no answers are from the newest weights")
        if not keys or not self.options.self_check:
            return super()._update_actor(batch, metrics)
        if obstacle := log_probs_obstacle(self._sampling, self._answers_are_replayed):
            self._cannot_check("the sampler's log-probabilities", obstacle)
            return super()._update_actor(batch, metrics)
        if not OmegaConf.select(self.config, "algorithm.rollout_correction.bypass_mode"):
            # The update itself may be what gives the old log-probabilities.
            batch = super()._update_actor(batch, metrics)
            self._compare_log_probs(keys, batch.partition_id, "old_log_probs")
            return batch
        # This mode has no pass of the trainer to compare with, so make one, and more only while the sampler is off.
        if not self.local_trigger_step and (self._kl is None or self._steps_over_limit):
            batch.extra_info.update(calculate_entropy=True, compute_loss=False, temperature=self._sampling.temperature)
            self.actor_rollout_wg.compute_log_prob(batch)
            del batch.extra_info["compute_loss"]
            self._compare_log_probs(keys, batch.partition_id, "log_probs")
        return super()._update_actor(batch, metrics)

    def _compare_log_probs(self, keys: list[str], partition: str, field: str) -> None:
        rows = tq.kv_batch_get(keys, partition, [field, "entropy", "rollout_log_probs", "response_mask"])
        masks = rows["response_mask"]
        ours, entropy = rows[field], rows["entropy"]
        if field == "log_probs":
            ours, entropy = (response_from_nested(each, masks) for each in (ours, entropy))
        ours, theirs, entropy, mask = (
            torch.cat(each.unbind()) for each in (ours, rows["rollout_log_probs"], entropy, masks)
        )
        # Without the tools' replies, and the rows that the update skipped.
        if not (counted := mask.bool() & ~entropy.isnan()).any():
            return
        sampling, allowance = self._sampling, 0.0
        # Ours gives a token's probability before it rules any out.
        if sampling.name != transformers_rollout.NAME:
            allowance = drift.truncation_allowance(sampling.top_p, sampling.top_k, len(self.tokenizer))
        self._judge(drift.sampler_kl(ours[counted], theirs[counted], sampling.temperature, allowance))

    def _judge(self, kl: float) -> None:
        self._kl = self._checks[names.SAMPLER_KL] = kl
        limit = self.options.max_sampler_kl or float("inf")
        self._steps_over_limit = self._steps_over_limit + 1 if kl > limit else 0
        if self._steps_over_limit >= STEPS_OVER_LIMIT or kl > TIMES_OVER_LIMIT * limit:
            raise events.recorded_failure(
                EventKind.SAMPLER_DRIFT,
                f"At step {self.global_steps}, the sampler has drifted from the trainer: "
                f"their KL is {kl:.2g} a token, and the limit is {limit:g}.\n"
                "They do not compute the same model. Run `htsr-npu selftest`, and try "
                "actor_rollout_ref.rollout.enforce_eager=True. If the gap is expected, raise htsr.max_sampler_kl.",
            )
