"""The one frozen object that says how a run is started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from htsr_npu._base.errors import HtsrError
from htsr_npu.config.compose import with_overrides
from htsr_npu.config.overrides import join
from htsr_npu.config.supervisor import SupervisorSettings
from htsr_npu.stack.devices import Hardware, Profile


@dataclass(frozen=True)
class Unresolved:
    """A part of the settings that could not be made final here, with the error that a real launch would end in."""

    what: str
    error: HtsrError

    def __str__(self) -> str:
        return f"{self.what}: {' '.join(str(self.error).split())}"


@dataclass(frozen=True)
class ResolvedConfig:
    """What the script, the profile, the recipes, the environment and the user's overrides come to.

    The dry run prints it, doctor checks it, the run folder records it and the job starts from it. `overrides` are
    exactly what `program` is given, and `settings` is the read-only config that Hydra makes of them, or None if verl's
    own could not be composed. `variables` are those that the launcher sets, and hold no secret. Whatever is named in
    `unresolved` keeps the value that the user gave, and stops a real launch.
    """

    script: str
    profile: Profile = field(repr=False)
    hardware: Hardware
    run_dir: Path
    overrides: tuple[str, ...] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    settings: DictConfig | None = field(repr=False)
    model: str
    nodes: int = 1
    devices_per_node: int = 1
    program: str = "verl.trainer.main_ppo"
    model_folder: Path | None = None
    train_files: tuple[Path, ...] = ()
    val_files: tuple[Path, ...] = ()
    questions: int = 0
    steps: int = 0
    supervisor: SupervisorSettings = field(default_factory=SupervisorSettings)
    # On several nodes, Ray takes a node's sizes where the node starts, and refuses them from the driver.
    node_sizes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    unresolved: tuple[Unresolved, ...] = ()
    # What was chosen for an accelerator's memory, in a sentence or two.
    memory_plan: str = ""

    @property
    def final_settings(self) -> DictConfig:
        """`settings`, for what needs all of them final. Raises the first reason why they are not."""
        if self.unresolved:
            raise self.unresolved[0].error
        assert self.settings is not None
        return self.settings

    @property
    def size(self) -> str:
        """The steps, and the most tokens that they train on, in a sentence. It needs the data to have been counted."""
        assert self.settings is not None
        data, answers = self.settings.data, self.settings.actor_rollout_ref.rollout.n
        steps = f"{'At most ' * bool(data.filter_overlong_prompts)}{self.steps:,} steps"
        if not all(isinstance(each, int) for each in (answers, data.max_prompt_length, data.max_response_length)):
            return f"{steps}."
        questions = self.steps * data.train_batch_size
        return (
            f"{steps} of {data.train_batch_size} questions with {answers} answers each. They train on at most "
            f"{questions * data.max_prompt_length:,} tokens of prompts and "
            f"{questions * answers * data.max_response_length:,} of answers."
        )

    def extended(self, overrides: Sequence[str]) -> "ResolvedConfig":
        """The same with more `key=value` overrides, such as those that resume from a checkpoint."""
        settings = None if self.settings is None else with_overrides(self.settings, overrides)
        return replace(self, overrides=tuple(join(self.overrides, overrides)), settings=settings)
