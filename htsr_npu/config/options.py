"""The settings of recipes that verl's config has no place for. They are its `htsr` section."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, ValidationError

from htsr_npu._base.errors import UsageError
from htsr_npu.config.defaults import MAX_TURNS

SECTION = "htsr"
MAX_REPLACEMENT_ROUNDS = 7

BuiltInTool = Literal["zoom", "analyze_interval", "query_rag"]
BUILT_IN_TOOLS: tuple[str, ...] = get_args(BuiltInTool)
Depth = Annotated[int, Field(ge=0, le=3)]
Weight = Annotated[float, Field(allow_inf_nan=False)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_one_or_more = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class UserReward(BaseModel):
    """A reward function in a user's own file, which is added to the task's reward with `weight`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Location = Field(description="A Python file with a reward function, which is added to the reward.")
    name: str = Field(default="compute_score", description="That function's name.")
    weight: Weight = Field(default=1.0, description="That function's weight in the sum.")


class RecipeOptions(BaseModel):
    """The validated `htsr` section of a run's config. docs/reference.md describes each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    thinking_depth: Depth | None = Field(
        default=None, description="From 0 to 3: an instruction on how much to reason, and a budget for its length."
    )
    task_weight: Weight = Field(default=1.0, description="The weight of the task's own reward.")
    false_alarm_cost: float = Field(
        default=1.0,
        ge=0.01,
        le=100,
        description="What a wrong answer about a normal series costs in training, where a missed fault costs 1.",
    )
    rewards: dict[str, UserReward] = {}
    reward_model_weight: Weight = Field(default=1.0, description="The weight of a reward model's score.")
    tools: Annotated[list[BuiltInTool], _one_or_more] = Field(
        default=[], description="The built-in tools to offer: zoom, analyze_interval and query_rag."
    )
    tool_files: Annotated[list[Location], _one_or_more] = Field(
        default=[], description="Python files whose public functions are offered as tools."
    )
    documents: Location | None = Field(default=None, description="A file or folder of texts for query_rag.")
    retrieval_url: HttpUrl | None = Field(
        default=None, description="A server with Search-R1's protocol, for query_rag."
    )
    turns: int = Field(
        default=3, ge=1, le=MAX_TURNS, description="With tools, the model's turns, counting its final answer."
    )
    turn_tokens: int = Field(default=512, ge=1, description="With tools, the most tokens in one turn.")
    tool_seconds: float = Field(default=30, gt=0, le=3600, description="How long one call of a tool may take.")
    dpo_beta: float = Field(default=0.1, gt=0, allow_inf_nan=False, description="The beta of online DPO.")
    replace_flat_groups: int = Field(
        default=0,
        ge=0,
        le=MAX_REPLACEMENT_ROUNDS,
        description="How many times in a step the questions whose answers all score alike are replaced by new ones. "
        "Above 0, such questions are also asked less often.",
    )
    max_flat_steps: Annotated[int, Field(ge=1)] | None = Field(
        default=10,
        description="After so many steps in a row in which no answer beats its group's usual one, and at least 64 "
        "groups, a run that has not solved its task saves and fails. With null it goes on.",
    )
    record_answers: bool = Field(
        default=False, description="Keep every sampled answer, so that a baseline can replay them."
    )
    replay: Location | None = Field(
        default=None, description="A baseline whose recorded answers are used in place of sampling."
    )
    self_check: bool = Field(
        default=True, description="Stop the run if the rollout's weights or probabilities are not the trainer's."
    )
    max_sampler_kl: Annotated[float, Field(gt=0)] | None = Field(
        default=0.05, description="The limit on the KL between rollout and trainer. With null it is only logged."
    )
    profile_steps: list[Annotated[int, Field(ge=1, strict=True)]] = Field(
        default=[], description="The steps whose traces the device's profiler writes to RUN_DIR/profile, such as [2]."
    )
    # The launcher moves `trainer.max_actor_ckpt_to_keep` here.
    checkpoints_to_keep: int = Field(
        default=0, ge=0, description="How many of the newest checkpoints to keep, besides the best. 0 keeps all."
    )

    @classmethod
    def of(cls, config: Mapping[str, Any] | DictConfig) -> "RecipeOptions":
        """Read the options from verl's whole config, or from its `data` section, which repeats ours."""
        section = config.get(SECTION) or {}
        try:
            return cls.model_validate(
                OmegaConf.to_container(section, resolve=True) if isinstance(section, DictConfig) else section
            )
        except ValidationError as error:
            first = error.errors()[0]
            problem = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            raise UsageError(f"{'.'.join(map(str, [SECTION, *first['loc']]))}: {problem}.") from None

    @property
    def uses_tools(self) -> bool:
        return bool(self.tools or self.tool_files)
