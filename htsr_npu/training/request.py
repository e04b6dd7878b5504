"""What a user asks of a launch: a script's settings, the environment's, and their own overrides."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from htsr_npu.config.overrides import join, text, under
from htsr_npu.config.switches import BOUND_RENDEZVOUS
from htsr_npu.models.families import tower_pattern
from htsr_npu.runs.folder import RunFolder
from htsr_npu.stack.devices import Profile

# Stands in for DATA_DIR in a dry run.
NO_DATA = Path("/DATA_DIR")
MEGATRON = "model_engine=megatron"
# Its config has no such keys.
_NOT_MEGATRONS = re.compile(r"[^=]*\.(fsdp_config\.|fsdp\.|strategy=|save_lora_only=)")


@dataclass(frozen=True)
class LaunchRequest:
    """A launch before anything is looked up. `training.resolve` makes it final.

    `settings` are the script's arrays with its recipes, and `trailing` the user's own overrides, which win. `environ`
    is the user's environment, which the launcher reads nowhere else.
    """

    script: str
    profile: Profile
    settings: list[str]
    trailing: list[str]
    model: str
    data: Path | None
    run: RunFolder
    nodes: int
    ranks: int
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False, compare=False)

    def overrides(self, variables: Mapping[str, str]) -> list[str]:
        """The layers joined, with the last word on each key: the profile, our own, the script, and the user."""
        data = self.data or NO_DATA
        ours = join(
            under("actor_rollout_ref.model", self.profile.model_settings),
            under("actor_rollout_ref.actor.fsdp_config", self.profile.engine_settings),
            under("actor_rollout_ref.ref.fsdp_config", self.profile.engine_settings),
            self.profile.overrides,
            [
                f"actor_rollout_ref.rollout.dtype={self.profile.dtype}",
                f"actor_rollout_ref.model.path={text(self.model)}",
                # vLLM ignores adapters on the vision tower, and verl's freeze_vision_tower does nothing.
                f"actor_rollout_ref.model.exclude_modules={text(tower_pattern(None))}",
                f"data.train_files={text(data / 'train.parquet')}",
                f"data.val_files={text(data / 'val.parquet')}",
                f"trainer.nnodes={self.nodes}",
                f"trainer.n_gpus_per_node={self.ranks}",
                f"trainer.experiment_name={text(self.run.path.name)}",
                f"trainer.default_local_dir={text(self.run.checkpoints)}",
                f"trainer.validation_data_dir={text(self.run.path / 'validation')}",
                f"hydra.run.dir={text(self.run.path)}",
                "hydra.output_subdir=null",
                "hydra/job_logging=stdout",
                # On one node, never join a cluster that someone else has started on it.
                f"++ray_kwargs.ray_init.address={'local' if self.nodes == 1 else 'auto'}",
            ],
            ["++ray_kwargs.ray_init.include_dashboard=False"] if self.nodes == 1 else [],
            self._forwarded(variables),
            self.settings,
        )
        if MEGATRON in (*ours, *self.trailing):
            ours = [each for each in ours if not _NOT_MEGATRONS.match(each)]
        return join(ours, self.trailing)

    @property
    def has_data(self) -> bool:
        return self.data is not None or any(each.lstrip("+").startswith("data.train_files=") for each in self.trailing)

    def _forwarded(self, variables: Mapping[str, str]) -> list[str]:
        """Overrides that pass these variables to Ray's workers, which on other nodes inherit nothing from this one."""
        forwarded = dict(variables)
        if self.nodes == 1:
            forwarded["DIST_INIT_METHOD"] = self.environ.get("DIST_INIT_METHOD") or f"{BOUND_RENDEZVOUS}://"
        return under("ray_kwargs.ray_init.runtime_env.env_vars", {name: text(v) for name, v in forwarded.items()})
