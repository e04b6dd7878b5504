"""DAPO's penalty for an answer near the length limit, under the settings of verl's own DAPO reward manager."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from htsr_npu._base.errors import HtsrError

SECTION = "reward.reward_kwargs"


class OverlongPenalty(BaseModel):
    """Grows from 0 to `penalty_factor` over the last `len` tokens before `max_resp_len`. `log` reports it as parts."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    max_resp_len: int
    len: int = Field(gt=0)
    penalty_factor: float = Field(ge=0)
    enable: bool
    log: bool = False

    def reward(self, tokens: int) -> float:
        return min(0.0, (self.max_resp_len - self.len - tokens) / self.len * self.penalty_factor)


def overlong_penalty(reward_kwargs: Mapping[str, Any] | None) -> OverlongPenalty | None:
    """The penalty that a run's `reward.reward_kwargs` asks for, if any."""
    given = dict(reward_kwargs or {})
    if not (buffer := given.get("overlong_buffer_cfg")) or not buffer.get("enable", True):
        return None
    try:
        penalty = OverlongPenalty.model_validate({**buffer, "max_resp_len": given.get("max_resp_len")})
    except ValidationError as error:
        first = error.errors()[0]
        key = first["loc"][0] if first["loc"][0] == "max_resp_len" else f"overlong_buffer_cfg.{first['loc'][0]}"
        raise HtsrError(f"{SECTION}.{key}: {first['msg']}. Set it with +{SECTION}.{key}=VALUE") from None
    if penalty.len > penalty.max_resp_len:
        raise HtsrError(
            f"{SECTION}.overlong_buffer_cfg.len is {penalty.len}. Give at most max_resp_len, {penalty.max_resp_len}."
        )
    return penalty
