"""Settings that only some services take: those that a user adds, and those that a service refuses."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from htsr_npu._base.errors import UsageError

Settings = dict[str, Any]
_OURS = ("model", "messages", "stream", "n")
_UNSUPPORTED = r"(?=.*(unsupported|not support|only|deprecated|not allowed))"


@dataclass(frozen=True)
class RequestAdjustment:
    """A change to every later request, once a refusal has asked for it. `notice` is for one that changes answers."""

    refusal: str
    change: Callable[[Settings], Settings]
    notice: str = ""

    def settles(self, refusal: str, sent: Settings) -> bool:
        """Whether the refusal asks for this change, and it has not been made yet."""
        return bool(re.match(self.refusal, refusal, re.IGNORECASE | re.DOTALL)) and self.change(sent) != sent


def _renamed_limit(settings: Settings) -> Settings:
    others = {name: value for name, value in settings.items() if name != "max_tokens"}
    return {"max_completion_tokens": settings["max_tokens"]} | others if "max_tokens" in settings else others


ADJUSTMENTS = (
    # OpenAI's reasoning models.
    RequestAdjustment(f"{_UNSUPPORTED}.*max_(completion_)?tokens", _renamed_limit),
    RequestAdjustment(
        f"{_UNSUPPORTED}.*temperature",
        lambda settings: {name: value for name, value in settings.items() if name != "temperature"},
        "The service refuses the temperature, so it sampled at its own, and another run may differ.",
    ),
    RequestAdjustment(
        ".*logprob",
        lambda settings: {name: value for name, value in settings.items() if "logprobs" not in name},
    ),
    # DashScope's open Qwen3 models think only in a stream.
    RequestAdjustment(
        ".*enable_thinking",
        lambda settings: {"enable_thinking": False} | settings,
        "The service asked for enable_thinking=false, so the model did not think.",
    ),
)


def read_extra_body(given: str | Mapping[str, Any] | None, option: str) -> Settings:
    """Check the settings that a user adds to each request, given as JSON or as a mapping."""
    try:
        text = json.dumps(dict(given)) if isinstance(given, Mapping) else given or ""
        body = json.loads(text.strip() or "{}")
        json.dumps(body, allow_nan=False)
    except (ValueError, TypeError, AttributeError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise UsageError(f"""{option} takes a JSON object, such as '{{"enable_thinking": false}}'.""")
    if taken := [name for name in _OURS if body.get(name)]:
        raise UsageError(f"{option} cannot set {taken[0]!r}: each request asks for one whole answer.")
    return body


def with_extra_body(settings: Settings, extra_body: Settings) -> Settings:
    """Lay a user's settings over ours. A null leaves one out, and a limit under its newer name replaces ours."""
    replaced = {"max_tokens": None} if "max_completion_tokens" in extra_body else {}
    return {name: value for name, value in (settings | replaced | extra_body).items() if value is not None}
