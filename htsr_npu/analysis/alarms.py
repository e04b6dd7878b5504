"""The rule by which windows' answers become alarms, which a backtest can save with a model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.migrations import read_stored
from htsr_npu._base.progress import inform
from htsr_npu._base.staging import Output, file_name, replace_text, typed_path
from htsr_npu._base.wording import counted
from htsr_npu.analysis.events import MergedEvent, join_events
from htsr_npu.analysis.windows import Window
from htsr_npu.inference.cache import key_of
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import Token
from htsr_npu.inference.serving import default_name
from htsr_npu.inference.weights import differ, digest_of, has_weights, weights_under
from htsr_npu.runs.folder import RunFolder
from htsr_npu.task.claim import Claim

# JSON, under a suffix that no loader of models and no digest of their weights looks at.
RULE_SUFFIX = ".alarm"
RULE_FILE = f"model{RULE_SUFFIX}"
RULE = Output("rule", rb'\s*\{\s*"(format_version|threshold|agreement)"')
NO_PROBABILITY = "the answer has no probability, which the saved threshold needs; see --samples"
_CHOOSE_ANEW = "Choose one anew with `backtest --false-alarms-per-day N --save`, or remove that file."


class AlarmRule(BaseModel):
    """A window is faulty from this `threshold` of probability, and an event needs so many windows in `agreement`.

    Without a threshold, the model's own verdict counts. `window` and `samples` are the options that the rule was
    chosen with, and `false_alarms_per_day` is the rate that it was chosen for.
    """

    format_version: int = Field(default=2, le=2)
    threshold: float | None = Field(default=None, ge=0, le=1)
    agreement: int = Field(default=1, ge=1)
    window: int | None = Field(default=None, ge=1)
    samples: int = Field(default=0, ge=0, le=100)
    false_alarms_per_day: float | None = None

    def judged(self, windows: Sequence[Window]) -> list[Window]:
        """The windows with this rule's verdicts. One that it cannot be applied to gets a problem."""
        return [self._judged(each) for each in windows]

    def events(self, judged: Sequence[Window]) -> list[MergedEvent]:
        """A file that is too short for so many windows needs only all of its own."""
        return [each for each in join_events(judged) if each.claimed_by >= min(self.agreement, len(judged))]

    def _judged(self, window: Window) -> Window:
        if self.threshold is None or window.claim is None:
            return window
        if window.probability is None:
            # A fault is still reported.
            claim = window.claim if window.claim.verdict == "fault" else None
            return replace(window, claim=claim, problem=window.problem or NO_PROBABILITY)
        if (is_faulty := window.probability >= self.threshold) == (window.claim.verdict == "fault"):
            return window
        claim = Claim(verdict="fault", events=list(window.suspected) or None) if is_faulty else Claim(verdict="normal")
        return replace(window, claim=claim)

    def __str__(self) -> str:
        threshold = self.threshold
        verdict = "a verdict of fault" if threshold is None else f"a fault probability of {threshold:.6g} or more"
        return f"{verdict}, in {counted(self.agreement, 'window')}"


class _SavedRule(AlarmRule):
    """A rule with what tells the weights that it was chosen for. One of version 1 has none of that.

    That is the digest of local `weights`. For an endpoint, it is the user's name for them, or the answer to the probe.
    """

    model: str | None = None
    weights: str | None = None
    weights_name: str | None = None
    probed: list[Token] = []

    def is_for_other_weights(self, model: Model) -> bool:
        if self.weights:
            return self.weights != (_local_weights(model) or self.weights)
        if self.weights_name and model.options.weights:
            return self.weights_name != model.options.weights
        return bool(self.probed) and differ(self.probed, model.probed)


def _local_weights(model: Model) -> str | None:
    if not isinstance(model.location, Path):
        return None
    return weights_under(model.name, model.options.step) or digest_of(model.location)


def _folder_of(model: Model) -> Path | None:
    # A name at an endpoint may be too long for a path, which `Path.is_dir` would raise on.
    return named if os.path.isdir(named := typed_path(model.name)) else None  # noqa: PTH112


def _own_path(model: Model) -> Path | None:
    """Where a model's rule is kept. That of a run's step is beside the run, whose merged folders may be made anew.

    A model without a folder uses the card's. Where that has or may get another's rule, its file has its own name.
    """
    if folder := _folder_of(model):
        if isinstance(model.location, Path) and model.location != folder and RunFolder(folder).has_record:
            return folder / f"{model.location.name}{RULE_SUFFIX}"
        return folder / RULE_FILE
    if (card := model.options.card) is None:
        return None
    apart, shared = card / f"{file_name(model.name)}-{key_of(model.name)[:8]}{RULE_SUFFIX}", card / RULE_FILE
    is_taken = has_weights(card) or (
        shared.is_file() and read_stored(_SavedRule, shared).model not in (None, model.name)
    )
    return apart if is_taken or apart.is_file() else shared


def saved_rule(model: Model, window: int | None = None) -> AlarmRule:
    """The model's rule, for the `window` that the user asks for. Without one, any faulty window is an alarm."""
    own = _own_path(model)
    if (path := own if own and own.is_file() else _cards_rule(model)) is None:
        return AlarmRule()
    rule = read_stored(_SavedRule, path)
    if rule.is_for_other_weights(model):
        raise HtsrError(f"The rule in {path} was chosen for other weights than {model.name} has now. {_CHOOSE_ANEW}")
    usual = [max(each.windows or each.lengths or [0]) for each in model.card.equipment.values()]
    if window not in (None, *([rule.window] if rule.window else usual)):
        raise HtsrError(f"The rule in {path} was chosen for another --window than {window}. {_CHOOSE_ANEW}")
    return AlarmRule(**rule.model_dump(include=set(AlarmRule.model_fields) - {"format_version"}))


def _cards_rule(model: Model) -> Path | None:
    """The rule of the `--card` folder, if that has these same weights, or is what an endpoint serves by its name.

    Version 1 kept the rule of any model that was asked with the card there, without saying whose.
    """
    if (card := model.options.card) is None or not (path := card / RULE_FILE).is_file():
        return None
    rule = read_stored(_SavedRule, path)
    if isinstance(model.location, Path):
        if rule.model is None and not has_weights(card):
            raise HtsrError(f"{path} does not say whose rule it is. Move it into its model's folder.")
        return path if has_weights(card) and (rule.weights or digest_of(card)) == digest_of(model.location) else None
    if rule.model is None or (has_weights(card) and default_name(model.name) == default_name(str(card))):
        return path
    inform(f"{path} is the rule of {rule.model}, so {model.name} goes by its own verdicts.")
    return None


def place_to_save(model: Model) -> Path:
    if (path := _own_path(model)) is None:
        raise UsageError(f"--save needs a folder, and {model.name} is none. For an endpoint, pass its --card.")
    return path


def save_rule(rule: AlarmRule, model: Model, path: Path) -> None:
    saved = _SavedRule(
        **rule.model_dump(),
        model=model.name,
        weights=_local_weights(model),
        weights_name=model.options.weights,
        probed=model.probed,
    )
    replace_text(path, saved.model_dump_json(indent=2) + "\n")
