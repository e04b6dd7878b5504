"""What makes one of verl's trainers safe to stop at any moment."""

import numbers
import os
import time
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf, open_dict
from torch.utils.tensorboard import SummaryWriter

from htsr_npu.runs import metrics as names
from htsr_npu.runs.checkpoints import Checkpoints, optimiser_settings
from htsr_npu.runs.folder import RunFolder

RETENTION = ("max_actor_ckpt_to_keep", "max_critic_ckpt_to_keep", "remove_previous_ckpt_in_save")

# verl's trainer, which a subclass names.
_Trainer: Any = object


class Durable(_Trainer):
    global_steps: int

    def __init__(self, config: Any) -> None:
        # verl's workers would remove the best, and never a checkpoint from before a resume.
        self._keep = max(int(config.trainer.get(key) or 0) for key in RETENTION)
        with open_dict(config.trainer):
            config.trainer.update(dict.fromkeys(RETENTION))
        super().__init__(config)
        self._saves = Checkpoints(Path(config.trainer.default_local_dir).absolute())
        self.run = RunFolder(Path(os.environ.get("VERL_FILE_LOGGER_PATH") or self._saves.path).parent)
        self._history = names.MetricsReader(self.run.metrics)
        self._validations: dict[int, float] = {}

    def fit(self, agent_loop_manager: Any) -> None:
        if "tensorboard" in self.config.trainer.logger and any((self.run.path / "tensorboard").glob("events.*")):
            # TensorBoard then drops the steps that are about to be repeated.
            SummaryWriter(self.run.path / "tensorboard", purge_step=self.global_steps + 1).close()
        super().fit(agent_loop_manager)
        self._rotate()

    def on_train_begin(self) -> None:
        """verl saves a step, validates it and only then logs it, so a stop in between has left it unlogged."""
        step = self.global_steps - 1
        entries = self._history.new_entries()
        self._validations |= names.validation_rewards(entries)
        if step and step not in dict(entries) and (seal := self._saves.seal_of(step)):
            self.global_steps, validation = step, {}
            if self._is_due(self.config.trainer.test_freq):
                self.on_validate_begin()
                validation = self._validate()
                self.on_validate_end()
            self.logger.log(data=seal.metrics | validation, step=step)
            self.global_steps = step + 1
        super().on_train_begin()

    def on_step_begin(self) -> None:
        self._started = time.monotonic()
        self._rotate()
        super().on_step_begin()

    def step(self, metrics: dict[str, Any], timing_raw: dict[str, float]) -> Any:
        batch = super().step(metrics, timing_raw)
        self._this_step = batch, metrics
        # In float16 an overflow is routine, and the gradient scaler skips that update.
        precision = OmegaConf.select(self.config, "actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype")
        if precision != "fp16":
            names.require_finite(self.global_steps, _numbers(metrics))
        if self.run.stop_request.exists() and not self._is_due(self.config.trainer.save_freq):
            self._save_checkpoint()
        return batch

    def _save_checkpoint(self) -> None:
        if self.config.actor_rollout_ref.actor.checkpoint.get("async_save"):
            super()._save_checkpoint()
            return
        self._saves.begin(self.global_steps)
        super()._save_checkpoint()
        batch, so_far = self._this_step[0], dict(self._this_step[1])
        timing = self.timing_raw | {"step": time.monotonic() - self._started}
        epoch = (self.global_steps - 1) // self.steps_per_epoch
        self._compute_metrics(batch, so_far, timing, global_steps=self.global_steps, epoch=epoch)
        finite = {name: value for name, value in _numbers(so_far).items() if names.is_finite(value)}
        self._saves.seal(self.global_steps, optimiser_settings(self.config), finite)

    def _is_due(self, frequency: int) -> bool:
        step = self.global_steps
        return frequency > 0 and (step % frequency == 0 or step >= self.total_training_steps)

    def _rotate(self) -> None:
        """Between steps, when the newest checkpoint's validation is known."""
        if self._keep > 0:
            self._validations |= names.validation_rewards(self._history.new_entries())
            self._saves.keep_newest(self._keep, self._validations)


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if isinstance(value, numbers.Real)}
