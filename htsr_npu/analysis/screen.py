"""Find the model, and the detector that screens for it if there is one, and make the analyzer that has both."""

from dataclasses import replace
from pathlib import Path

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.keywords import PathLike, name_of
from htsr_npu._base.wording import short_list
from htsr_npu.analysis.alarms import AlarmRule
from htsr_npu.analysis.alignment import AlignOptions
from htsr_npu.analysis.job import Analyzer
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.datasets.card import Card
from htsr_npu.inference.model import find_model
from htsr_npu.inference.options import ModelOptions
from htsr_npu.series.learned.detector import DETECTOR_FILE
from htsr_npu.series.reader import names


def find_analyzer(
    model: PathLike,
    screen: Path | None,
    access: ModelOptions,
    alignment: AlignOptions,
    windows: WindowOptions,
    follows_saved_rule: bool = True,
) -> Analyzer:
    """With a `screen`, the rule and the windows' size are the detector's."""
    if screen and not (screen / DETECTOR_FILE).is_file():
        raise UsageError(f"--screen is {screen}, which holds no detector. `htsr-npu detector fit` makes one.")
    if screen and windows.samples:
        raise UsageError("With --screen the probabilities are the detector's, so there is no use for --samples.")
    judging = named = find_model(name_of("--model", model), access)
    explainer = None
    if screen:
        if named.detector:
            raise UsageError(f"With --screen, --model is the language model, and {named.name} is a detector.")
        # These options describe the language model.
        judging = find_model(str(screen), replace(access, card=None, weights=None, step="last", extra_body={}))
        _require_a_shared_channel(judging.card, named.card)
        explainer = Analyzer(named, _known_to(named.card, alignment), replace(windows, size=None), AlarmRule())
    if follows_saved_rule:
        return replace(Analyzer.of(judging, alignment, windows), explainer=explainer)
    return Analyzer(judging, alignment, windows, AlarmRule(), explainer=explainer)


def _channels(card: Card) -> dict[str, str]:
    every = [*card.channels, *(name for each in card.equipment.values() for name in each.channels)]
    return {names.key(name): name for name in every}


def _require_a_shared_channel(detector: Card, model: Card) -> None:
    """Refuse at once what would otherwise show only at the first fault."""
    screened, known = _channels(detector), _channels(model)
    if screened and known and screened.keys().isdisjoint(known):
        raise HtsrError(
            f"The detector was fitted on {short_list(screened.values(), 10)}, and the model was trained with none of "
            f"those, but with {short_list(known.values(), 10)}. Fit the detector on the model's dataset."
        )


def _known_to(card: Card, options: AlignOptions) -> AlignOptions:
    """The options without the machine and the channels that only the detector has."""
    has_machine = names.key(options.machine or "") in map(names.key, card.equipment)
    without = [name for name in options.without if names.key(name) in _channels(card)]
    return replace(options, machine=options.machine if has_machine else None, without=without)
