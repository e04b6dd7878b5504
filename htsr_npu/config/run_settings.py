"""What a run's settings amount to: how many ranks it has, what it trains, and how it samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))


class RunSettings:
    """Answers questions about verl's config. A subclass says where the settings come from."""

    def get(self, key: str, default: Any = None) -> Any:
        """A setting by its dotted key, or `default` if it is absent or null."""
        raise NotImplementedError

    @property
    def ranks(self) -> int:
        return self.get("trainer.n_gpus_per_node", 1)

    @property
    def world(self) -> int:
        return self.ranks * self.get("trainer.nnodes", 1)

    @property
    def is_separate(self) -> bool:
        return self.get("actor_rollout_ref.hybrid_engine") is False

    @property
    def rollout_world(self) -> int:
        own = self.get(f"{ROLLOUT}.nnodes", 0) * self.get(f"{ROLLOUT}.n_gpus_per_node", 0)
        return own if self.is_separate else self.world

    @property
    def has_critic(self) -> bool:
        return self.get("critic.enable", self.get("algorithm.adv_estimator") == "gae")

    @property
    def uses_megatron(self) -> bool:
        return self.get(f"{ACTOR}.strategy", self.get("model_engine")) == "megatron"

    @property
    def sequence_parallel(self) -> int:
        return max(self.get(f"{ACTOR}.{part}ulysses_sequence_parallel_size", 1) for part in ("", "fsdp_config."))

    @property
    def uses_vllm(self) -> bool:
        return self.get(f"{ROLLOUT}.name") == "vllm"

    @property
    def lora_rank(self) -> int:
        return self.get(f"{MODEL}.lora_rank", 0)

    @property
    def sends_adapter(self) -> bool:
        """vLLM gets the adapter itself, and not merged weights."""
        return self.uses_vllm and self.lora_rank > 0 and not self.get(f"{MODEL}.lora.merge")

    @property
    def tensor_parallel(self) -> int:
        return self.get(f"{ROLLOUT}.tensor_model_parallel_size", 2)


@dataclass(frozen=True)
class TrialSettings(RunSettings):
    """A composed config as it would be with some `changes`, which is far quicker than changing a copy."""

    config: DictConfig
    changes: Mapping[str, Any] = field(default_factory=dict)
    # OmegaConf takes a tenth of a millisecond to look a key up. `dataclasses.replace` shares this with the new trial.
    selected: dict[str, Any] = field(default_factory=dict, repr=False)

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self.selected:
            self.selected[key] = OmegaConf.select(self.config, key, throw_on_resolution_failure=False)
        value = self.changes.get(key, self.selected[key])
        return default if value is None else value
