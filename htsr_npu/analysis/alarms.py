"""The rule by which windows' answers become alarms, which a backtest can save with a model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.staging import replace_text, typed_path
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.events import MergedEvent, join_events
from htsr_npu.analysis.recoveries import without_recoveries
from htsr_npu.analysis.windows import Window
from htsr_npu.inference.model import Model
from htsr_npu.runs.folder import RunFolder
from htsr_npu.task.claim import Claim

# JSON, under a suffix that no loader of models and no digest of their weights looks at.
RULE_SUFFIX = ".alarm"
THRESHOLD_UNUSED = "Some windows have no probability, so the threshold is not applied to them. See --samples."


class AlarmRule(BaseModel):
    """A window is faulty from this `threshold` of probability, and an event needs so many windows in `agreement`.

    Without a threshold, the model's own verdict counts. `window` and `samples` are the options that the rule was
    chosen with, and `false_alarms_per_day` is the rate that it was chosen for.
    """

    format_version: int = Field(default=1, le=1)
    threshold: float | None = Field(default=None, ge=0, le=1)
    agreement: int = Field(default=1, ge=1)
    window: int | None = Field(default=None, ge=1)
    samples: int = Field(default=0, ge=0, le=100)
    false_alarms_per_day: float | None = None

    def judged(self, windows: Sequence[Window], scaled: bool) -> list[Window]:
        """The windows with this rule's verdicts. `scaled` lanes make a recovery look like a fault."""
        windows = [self._judged(each) for each in windows]
        return without_recoveries(windows) if scaled else windows

    def events(self, judged: Sequence[Window]) -> list[MergedEvent]:
        """A file that is too short for so many windows needs only all of its own."""
        return [each for each in join_events(judged) if each.claimed_by >= min(self.agreement, len(judged))]

    def lacks_a_probability(self, windows: Sequence[Window]) -> bool:
        """Whether some window keeps the model's own verdict, though there is a threshold."""
        return self.threshold is not None and any(each.claim and each.probability is None for each in windows)

    def _judged(self, window: Window) -> Window:
        if self.threshold is None or window.probability is None or window.claim is None:
            return window
        if (is_faulty := window.probability >= self.threshold) == (window.claim.verdict == "fault"):
            return window
        claim = Claim(verdict="fault", events=list(window.suspected) or None) if is_faulty else Claim(verdict="normal")
        return replace(window, claim=claim)

    def __str__(self) -> str:
        verdict = "the model's verdict" if self.threshold is None else f"a probability of {self.threshold:.6g} or more"
        return f"{verdict}, in {self.agreement} window{'s' * (self.agreement > 1)}"


def is_scaled(aligned: AlignedSeries) -> bool:
    """Whether lanes are drawn around each window's own level."""
    return bool(aligned.series.variation)


def rule_path(model: Model) -> Path | None:
    """Where a model's rule is kept. That of a run's step is beside the run, whose merged folders may be made anew."""
    named = typed_path(model.name)
    if model.options.card:
        return model.options.card / f"model{RULE_SUFFIX}"
    if isinstance(model.location, Path) and model.location != named and RunFolder(named).has_record:
        return named / f"{model.location.name}{RULE_SUFFIX}"
    return named / f"model{RULE_SUFFIX}" if os.path.isdir(named) else None  # noqa: PTH112


def saved_rule(model: Model) -> AlarmRule:
    """The model's rule. Without one, any window that the model calls faulty is an alarm."""
    if (path := rule_path(model)) is None or not path.is_file():
        return AlarmRule()
    try:
        return AlarmRule.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise HtsrError(f"{path} is damaged or from a newer htsr-npu: {error.errors()[0]['msg']}") from None


def place_to_save(model: Model) -> Path:
    if (path := rule_path(model)) is None:
        raise UsageError(f"--save needs a folder, and {model.name} is none. For an endpoint, pass its --card.")
    return path


def save_rule(rule: AlarmRule, path: Path) -> None:
    replace_text(path, rule.model_dump_json(indent=2) + "\n")
