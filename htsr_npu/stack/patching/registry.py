"""Read and validate the patch registry, patch_summary.yaml, and the diffs that it names."""

from functools import cache
from typing import Annotated, Literal

import yaml
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from htsr_npu._base.resources import bundled
from htsr_npu.stack.patching.diff import Diff

PackageName = Literal["verl", "easyr1", "vllm", "vllm-ascend"]
Need = Literal[
    "any",
    "accelerator",
    "adapter",
    "npu",
    "npu-without-card-1",
    "trl-without-value-head",
    "separate-rollout",
    "critic-without-flash-attention",
]


def _valid_range(versions: str) -> str:
    SpecifierSet(versions)
    return versions


Range = Annotated[str, AfterValidator(_valid_range)]


class Patch(BaseModel):
    """One fix for an installed package. The head of patch_summary.yaml describes the fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    package: PackageName
    diffs: dict[Range, str] = Field(min_length=1)
    partners: dict[PackageName, Range] = {}
    symptom: str
    cause: str
    functions: list[str] = Field(min_length=1)
    upstream: str = Field(pattern="^https://")
    drop_when: str
    checked: Literal["run", "source"]
    fixed_in: str | None = None
    fixed_by: str | None = None
    required_for: Need | None = None
    in_memory: bool = False


class Registry(BaseModel):
    """The whole of patch_summary.yaml."""

    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1, 2]
    patches: list[Patch]
    newest_known: dict[PackageName, str] = {}

    @model_validator(mode="after")
    def _ids_differ(self) -> "Registry":
        if len({patch.id for patch in self.patches}) != len(self.patches):
            raise ValueError("two patches share an id")
        return self


@cache
def load_registry() -> Registry:
    return Registry.model_validate(yaml.safe_load(bundled("patch_summary.yaml").read_bytes()))


def load_patches() -> list[Patch]:
    return load_registry().patches


def load_diff(name: str) -> Diff:
    return Diff.parse((bundled("patches") / name).read_text(encoding="utf-8"))
