"""The settings of recipes that verl's config has no place for. They are its `htsr` section."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, ValidationError

from htsr_npu._base.errors import UsageError

SECTION = "htsr"
MAX_TURNS = 20

BuiltInTool = Literal["zoom", "analyze_interval", "query_rag"]
BUILT_IN_TOOLS: tuple[str, ...] = get_args(BuiltInTool)
Depth = Annotated[int, Field(ge=0, le=3)]
Weight = Annotated[float, Field(allow_inf_nan=False)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_one_or_more = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class UserReward(BaseModel):
    """A reward function in a user's own file, which is added to the task's reward with `weight`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Location
    name: str = "compute_score"
    weight: Weight = 1.0


class RecipeOptions(BaseModel):
    """The validated `htsr` section of a run's config. docs/reference.md describes each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    thinking_depth: Depth | None = None
    task_weight: Weight = 1.0
    rewards: dict[str, UserReward] = {}
    reward_model_weight: Weight = 1.0
    tools: Annotated[list[BuiltInTool], _one_or_more] = []
    tool_files: Annotated[list[Location], _one_or_more] = []
    documents: Location | None = None
    retrieval_url: HttpUrl | None = None
    turns: int = Field(default=3, ge=1, le=MAX_TURNS)
    turn_tokens: int = Field(default=512, ge=1)
    tool_seconds: float = Field(default=30, gt=0, le=3600)
    dpo_beta: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    record_answers: bool = False
    replay: Location | None = None
    self_check: bool = True
    max_sampler_kl: Annotated[float, Field(gt=0)] | None = 0.05
    # The newest so many, besides the best; 0 keeps all. `trainer.max_actor_ckpt_to_keep` is moved here.
    checkpoints_to_keep: int = Field(default=0, ge=0)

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
