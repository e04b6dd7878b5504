"""Names for the plain dicts and callables that verl passes to our code. Importing this loads nothing else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

# One piece of a message: {"type": "text", "text": ...} or {"type": "image", "image": ...}.
Part = dict[str, object]
# One turn of a chat: its "role", and its "content" as text or as parts.
Message = dict[str, str | list[Part]]
# A prompt's decoded media, under "images" or "videos".
Media = dict[str, list["Image"]]
# What the processor gives beside the tokens, or a key in place of the pixels.
ModelInputs = dict[str, "torch.Tensor | str"]
# A loss, and the metrics that go with it.
LossResult = tuple["torch.Tensor", dict[str, object]]
# verl calls it with `model_output`, `data` and `dp_group`.
Loss = Callable[..., LossResult]


class EngineOutput(TypedDict, total=False):
    """What verl's engine gives for a batch or a micro-batch."""

    model_output: dict[str, "torch.Tensor"]
    loss: float | list[float]
    metrics: dict[str, object]


class SamplingParams(TypedDict, total=False):
    """How verl asks a rollout server to sample."""

    temperature: float
    top_p: float
    top_k: int
    max_tokens: int
    logprobs: bool
