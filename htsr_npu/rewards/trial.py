"""Try a user's reward before a run needs it. Doctor calls this in a child."""

from collections.abc import Mapping
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.rewards.user import SERVED_KEYWORDS, VERL_KEYWORDS, Answer, load_reward


def try_reward(
    path: str, name: str, kwargs: Mapping[str, Any], answer: Answer | None, served: bool, by_verl: bool
) -> str:
    """Load a reward, score `answer` if there is one, and say what was found.

    `served` says that verl serves a reward model, and `by_verl` that one of verl's own managers calls the reward.
    """
    reward = load_reward(path, name, kwargs, dict.fromkeys(SERVED_KEYWORDS) if served else {})
    if by_verl and reward.keywords != VERL_KEYWORDS:
        raise HtsrError(f"{reward.label} does not take verl's four keywords. Set reward.reward_manager.name=htsr")
    if answer is None:
        return f"{reward.label} loads, and a launch calls it once"
    try:
        return f"{reward.label} gives {reward.score([answer])[0]['score']:.3g} for {answer.text!r}"
    except HtsrError as error:
        raise HtsrError(f"Tried on the first row with the answer {answer.text!r}, {error}") from error
