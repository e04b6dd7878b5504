"""Ask each model as its training did, and a base model as the trained one that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from htsr_npu._base.staging import typed_path
from htsr_npu.config.defaults import MIN_PIXELS
from htsr_npu.inference.model import Model
from htsr_npu.runs.folder import RunFolder


@dataclass(frozen=True)
class TrainedWith:
    """What a run or a model's card records of how it was asked. What it does not record is None.

    `chat_template` holds the arguments of the model's chat template.
    """

    max_tokens: int | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    chat_template: dict[str, Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, model: Model) -> "TrainedWith":
        own = cls(None, model.card.min_pixels, model.card.max_pixels)
        run = RunFolder(model.options.card or typed_path(model.name))
        if not run.has_record:
            return own
        config = run.config()
        data = config.get("data", {})
        arguments = data.get("apply_chat_template_kwargs") or {}
        if template := config.get("actor_rollout_ref", config).get("model", {}).get("custom_chat_template"):
            arguments |= {"chat_template": template}
        return replace(own, max_tokens=data.get("max_response_length"), chat_template=arguments)


def trained_with(models: Sequence[Model]) -> dict[str, TrainedWith]:
    """Each model's own settings by its name, and where it has none, those of the first model that has."""
    own = {model.name: TrainedWith.of(model) for model in models}

    def filled(settings: TrainedWith) -> TrainedWith:
        sources = [vars(each) for each in (settings, *own.values())]
        return TrainedWith(
            **{name: next((each[name] for each in sources if each[name] is not None), None) for name in sources[0]}
        )

    return {name: filled(each) for name, each in own.items()}


def within_budget(model: Model, trained: TrainedWith, max_pixels: int | None) -> Model:
    """The model with the pixel budget that it is served with, unless its folder has one. `max_pixels` is the user's."""
    serving = model.options.server
    most = max_pixels or trained.max_pixels or serving.max_pixels
    serving = replace(serving, max_pixels=most, min_pixels=min(trained.min_pixels or MIN_PIXELS, most))
    return replace(model, options=replace(model.options, server=serving))
