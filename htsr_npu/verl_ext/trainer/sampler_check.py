"""Stop a run whose sampler does not hold the policy that is being trained."""

from collections.abc import Callable, Sequence

import torch
from omegaconf import DictConfig, OmegaConf
from tensordict import TensorDict
from verl.workers.utils.padding import response_from_nested

from htsr_npu.config.options import RecipeOptions
from htsr_npu.runs import events
from htsr_npu.runs import metrics as names
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.group_engine.weight_sender import SamplerFormat, SyncReport
from htsr_npu.verl_ext.rollout import checksums, drift, transformers_rollout
from htsr_npu.verl_ext.rollout.checksums import Checksums

# The KL may be over its limit for fewer steps in a row than this, but never so many times over it.
STEPS_OVER_LIMIT, TIMES_OVER_LIMIT = 3, 10
SYNC_REMEDY = (
    "The weight sync is broken. Check that `htsr-npu apply-patches --check` and `htsr-npu doctor` pass, and run "
    "`htsr-npu selftest`. htsr.self_check=False goes on regardless."
)


def weights_obstacle(sampling: DictConfig) -> str | None:
    """Why a sampler with these rollout settings cannot say whether it holds what it was sent."""
    if sampling.name not in ("vllm", transformers_rollout.NAME):
        return f"it samples with {sampling.name}"
    if sampling.checkpoint_engine.backend == "delta_sharded":
        return "only their changes are sent"
    for key in ("quantization", "qat.enable", "disaggregation.enabled", "engine_kwargs.vllm.worker_extension_cls"):
        if OmegaConf.select(sampling, key):
            return f"actor_rollout_ref.rollout.{key} is set"
    return None


def log_probs_obstacle(sampling: DictConfig, replayed: bool) -> str | None:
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


class SamplerCheck:
    """Compares checksums after each weight sync. What they cannot see, such as a wrong kernel, shows in the KL."""

    def __init__(self, config: DictConfig) -> None:
        self._options, self._sampling = RecipeOptions.of(config), config.actor_rollout_ref.rollout
        self._answers_are_replayed = bool(self._options.replay or config.skip.rollout_tq.enable)
        self._sent: Checksums = {}
        self._comparable: set[str] = set()
        self._kl: float | None = None
        self._steps_over_limit = 0
        self._metrics: dict[str, float] = {}
        self._said: set[str] = set()

    @property
    def sampler_format(self) -> SamplerFormat:
        """How the sampler takes its weights."""
        # vLLM's `auto` is the checkpoint's type, which verl too takes for bfloat16.
        dtype = getattr(torch, self._sampling.dtype, torch.bfloat16)
        return SamplerFormat(dtype)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the KL has yet to be measured, or was over its limit the last time."""
        return self._kl is None or self._steps_over_limit > 0

    def take_metrics(self) -> dict[str, float]:
        """What the checks have found since the last call."""
        metrics, self._metrics = self._metrics, {}
        return metrics

    def check_weights(
        self,
        step: int,
        ask_ranks: Callable[[], Sequence[SyncReport | None]],
        ask_samplers: Callable[[], Sequence[Sequence[Checksums]]],
    ) -> None:
        """After a sync, compare what each rank has sent with what each worker of each sampler holds."""
        if not self._options.self_check:
            self._cannot_check("itself", "htsr.self_check is off")
            return
        replies = ask_ranks()
        if len(reports := [report for report in replies if report]) < len(replies):
            self._cannot_check("its weights or the sampler's", "it does not train with FSDP2")
            return
        if reports[0].intact is not None:
            self._metrics[names.WEIGHTS_INTACT] = reports[0].intact
        if obstacle := weights_obstacle(self._sampling):
            self._cannot_check("the sampler's weights", obstacle)
            return
        if len(senders := [report.sent for report in reports if report.sent is not None]) < len(reports):
            raise _sync_failure(step, "the trainer had not sent all of its weights")
        self._compare_weights(step, senders, ask_samplers())

    def _compare_weights(self, step: int, senders: list[Checksums], samplers: Sequence[Sequence[Checksums]]) -> None:
        sent, held = senders[0], set(senders[0])
        for number, workers in enumerate(samplers):
            if not workers:
                raise _sync_failure(step, f"sampler {number} had been given no weights")
            found = checksums.compare(senders, workers, self._comparable)
            if found.differing:
                stale = self._sent and found.differing <= checksums.compare([self._sent], workers).held
                raise _sync_failure(
                    step,
                    f"sampler {number} holds {'its old' if stale else 'other'} values in {len(found.differing)} "
                    f"of the trainer's {len(sent)} matrices, such as {min(found.differing)}",
                )
            held &= found.held
        if not held:
            self._cannot_check("the sampler's weights", "it gave none in a form that can be compared")
        # Zeros agree in any layout.
        self._comparable |= {name for name in held if sent[name][0]}
        self._metrics[names.SAMPLER_HOLDS] = len(held) / max(len(sent), 1)
        self._metrics[names.SAMPLER_CHANGED] = len(checksums.changed(self._sent, sent) & held) / max(len(held), 1)
        self._sent = sent

    def can_check_log_probs(self, fresh_answers: int) -> bool:
        """Whether a step with so many answers from the newest weights can be checked. It says once why not."""
        if not self._options.self_check:
            return False
        if not fresh_answers:
            if self._kl is None:
                self._cannot_check("the sampler's log-probabilities yet", "no answers are from the newest weights")
            return False
        if obstacle := log_probs_obstacle(self._sampling, self._answers_are_replayed):
            self._cannot_check("the sampler's log-probabilities", obstacle)
        return not obstacle

    def check_log_probs(self, step: int, read: Callable[[list[str]], TensorDict], field: str, vocabulary: int) -> None:
        """Compare the sampler's log-probabilities with the trainer's, which `read` gives under the name `field`."""
        rows = read([field, "entropy", "rollout_log_probs", "response_mask"])
        masks, ours, entropy = rows["response_mask"], rows[field], rows["entropy"]
        # Straight from a pass, they still cover the prompt too.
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
            allowance = drift.truncation_allowance(sampling.top_p, sampling.top_k, vocabulary)
        self._judge(step, drift.sampler_kl(ours[counted], theirs[counted], sampling.temperature, allowance))

    def _judge(self, step: int, kl: float) -> None:
        self._kl = self._metrics[names.SAMPLER_KL] = kl
        limit = self._options.max_sampler_kl or float("inf")
        self._steps_over_limit = self._steps_over_limit + 1 if kl > limit else 0
        if self._steps_over_limit >= STEPS_OVER_LIMIT or kl > TIMES_OVER_LIMIT * limit:
            raise events.recorded_failure(
                EventKind.SAMPLER_DRIFT,
                f"At step {step}, the sampler has drifted from the trainer: "
                f"their KL is {kl:.2g} a token, and the limit is {limit:g}.\n"
                "They do not compute the same model. Run `htsr-npu selftest`, and try "
                "actor_rollout_ref.rollout.enforce_eager=True. If the gap is expected, raise htsr.max_sampler_kl.",
            )

    def _cannot_check(self, what: str, reason: str) -> None:
        if what not in self._said:
            self._said.add(what)
            events.record(EventKind.CHECK_SKIPPED, f"This run cannot check {what}, because {reason}.")


def _sync_failure(step: int, problem: str) -> events.WorkerFailure:
    message = f"After the weight sync of step {step}, {problem}.\n{SYNC_REMEDY}"
    return events.recorded_failure(EventKind.SAMPLER_STALE, message)
