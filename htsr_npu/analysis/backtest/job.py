"""The steps of a backtest: read, label and ask about each recording, choose a rule, and count."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting, inform, warn
from htsr_npu._base.staging import require_writable
from htsr_npu.analysis.alarms import THRESHOLD_UNUSED, AlarmRule, is_scaled, place_to_save, save_rule
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.asking import Asker, asking
from htsr_npu.analysis.backtest.outcomes import Outcome, Timeline, figures_of, intervals_of, outcome_of
from htsr_npu.analysis.backtest.page import write_backtest_page
from htsr_npu.analysis.backtest.tuning import Answered, Trial, best_rule, trials
from htsr_npu.analysis.backtest.types import Backtest
from htsr_npu.analysis.job import Method
from htsr_npu.analysis.sources import NamedSource
from htsr_npu.analysis.types import IncompleteAnalysis
from htsr_npu.analysis.windows import NO_READINGS, TOO_SHORT, Window
from htsr_npu.data.sources.causes import Catalogue
from htsr_npu.data.sources.labeller import UNLABELLED, Labeller, Labels, mask_of
from htsr_npu.data.sources.labels import LabelOptions
from htsr_npu.inference.cache import Cache
from htsr_npu.inference.replies import printable
from htsr_npu.series.detector import detect
from htsr_npu.series.marks import has_a_mark
from htsr_npu.series.reader import ReadOptions, read_export
from htsr_npu.series.reader.options import some, warnings_in
from htsr_npu.task.claim import MAX_EVENTS, Claim, Event

FORMAT_VERSION = 1
# With no false alarm in a time that should have had fewer, the true rate may well be the higher one.
FEWEST_EXPECTED_ALARMS = 3
MUCH_UNDER_ALARM = 0.1


@dataclass
class BacktestJob:
    """One call of `backtest`. With a `rate` of false alarms a day it chooses the rule, and may `save` that."""

    sources: Sequence[NamedSource]
    read_options: ReadOptions
    labelling: LabelOptions
    method: Method
    rate: float | None
    save: bool
    page: Path | None
    cache: Path | None
    _baselines: dict[str, list[Outcome]] = field(default_factory=lambda: defaultdict(list))
    # Each thing to warn of, with the recordings that it is true of.
    _doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def run(self, warnings: Sequence[str]) -> Backtest:
        """`warnings` is the list in which the call's warnings are being collected."""
        saved = place_to_save(self.method.model) if self.save else None
        for path in filter(None, (saved, self.cache)):
            require_writable(path)
        recordings, rule = self._answered(), self.method.rule
        _warn_by_kind(self._doubts)
        options = self.method.window_options
        like = AlarmRule(window=options.size, samples=options.samples)
        has_normal_time = any(each.timeline.normal_seconds[-1] for each in recordings)
        tried = trials(recordings, like) if has_normal_time and (self.rate is not None or self.page) else []
        if self.rate is not None:
            rule = self._chosen(tried, recordings, self.rate)
        if any(rule.lacks_a_probability(each.windows) for each in recordings):
            warn(THRESHOLD_UNUSED)
        outcomes = [each.outcome(rule) for each in recordings]
        document = self._document(recordings, outcomes, rule)
        _warn_of_the_figures(document)
        document["warnings"] = list(warnings)
        if self.page:
            write_backtest_page(self.page, document, rule, tried, recordings, outcomes, self._aligned)
        if failed := [each.problem for one in recordings for each in one.windows if _has_failed(each)]:
            problem = (
                f"{len(failed)} windows got no answer, so the figures are incomplete: {printable(str(failed[0]))}."
            )
            raise IncompleteAnalysis(problem, Backtest.of(document, self.page, None))
        if saved:
            save_rule(rule, saved)
            inform(f"Saved the rule in {saved}. `analyze` now uses it.")
        return Backtest.of(document, self.page, saved)

    def _answered(self) -> list[Answered]:
        notes: list[str] = []
        labelling = self.labelling
        labeller = Labeller(
            [each.source for each in self.sources], labelling, self.read_options, Catalogue(labelling.catalogue), notes
        )
        recordings, cache = [], Cache(self.cache) if self.cache else None
        with asking(self.method.model, self.method.window_options) as asker, counting("Backtesting") as advance:
            for source in self.sources:
                if answered := self._answer(source, labeller, asker, cache):
                    recordings.append(answered)
                advance(len(self.sources))
        labeller.finish(notes)
        for warning in warnings_in(notes):
            warn(warning)
        if not recordings:
            raise HtsrError(f"No recording can be scored, for {UNLABELLED}.")
        return recordings

    def _answer(self, source: NamedSource, labeller: Labeller, asker: Asker, cache: Cache | None) -> Answered | None:
        export, notes = read_export(source.source, self.read_options, self.labelling.column), list[str]()
        if (labels := labeller.label(source.source, export, notes)) is None:
            self._doubts[f"left out, for {UNLABELLED}."].append(source.name)
            return None
        if export.clock is None:
            raise HtsrError(f"{source.name} has no times, and a backtest counts hours. See --time-column.")
        aligned, spans = self.method.aligned(export, source.file)
        windows = asker.ask(aligned, spans, cache=cache)
        doubts = [*export.warnings, *warnings_in(notes), *aligned.warnings]
        if has_a_mark(aligned.series, aligned.equipment.trained_on):
            doubts.append("The model was trained on this, so the figures flatter it.")
        if any(each.problem and each.answer for each in windows):
            doubts.append("Some answers are unusable. They find no fault, and their time counts as no normal time.")
        for doubt in dict.fromkeys(doubts):
            self._doubts[doubt].append(source.name)
        timeline = _timeline(aligned, labels, windows)
        for name, answers in _baseline_windows(aligned, spans):
            self._baselines[name].append(outcome_of(timeline, AlarmRule().events(answers)))
        # The answers' prose would be most of a long backtest's memory.
        brief = [replace(each, answer=each.answer[:1]) for each in windows]
        return Answered(source, timeline, brief, is_scaled(aligned))

    def _aligned(self, source: NamedSource) -> AlignedSeries:
        return self.method.aligned(read_export(source.source, self.read_options, self.labelling.column), source.file)[0]

    def _chosen(self, tried: Sequence[Trial], recordings: Sequence[Answered], rate: float) -> AlarmRule:
        if not tried or not tried[0][1]["faults"]:
            raise HtsrError("To choose a rule, the recordings need both a fault and some normal time.")
        if tried[0][0].threshold is None:
            warn("The model gives no probabilities, so only the agreement between windows is chosen. See --samples.")
        if (rule := best_rule(tried, rate, recordings)) is None:
            fewest = min(found["false_alarms_per_day"] for _, found in tried)
            raise HtsrError(
                f"No rule keeps false alarms to {rate:g} a day without staying on for much of the normal time. "
                f"The fewest are {fewest:.3g}. Allow more, or retrain with the false alarms rejected."
            )
        if (days := tried[0][1]["normal_hours"] / 24) * rate < FEWEST_EXPECTED_ALARMS:
            needed = f" That takes {FEWEST_EXPECTED_ALARMS / rate:.3g} days." if rate else ""
            warn(f"{days:.3g} days of normal running are too short to show a rate of {rate:g} a day.{needed}")
        inform("The rule was chosen on these recordings, so backtest it on others to see what it really does.")
        return rule

    def _document(self, recordings: Sequence[Answered], outcomes: Sequence[Outcome], rule: AlarmRule) -> dict[str, Any]:
        confusion: dict[str, dict[str, int]] = defaultdict(dict)
        for (true, claimed), count in sorted(sum((each.causes for each in outcomes), Counter()).items()):
            confusion[true][claimed] = count
        return {
            "format_version": FORMAT_VERSION,
            "model": self.method.model.name,
            "recordings": len(recordings),
            **figures_of(outcomes),
            "intervals": intervals_of(outcomes),
            "confusion": dict(confusion),
            "threshold": rule.threshold,
            "agreement": rule.agreement,
            "promised_false_alarms_per_day": rule.false_alarms_per_day,
            "baselines": {name: figures_of(each) for name, each in self._baselines.items()},
            "files": [
                {"name": recording.source.name, **figures_of([outcome])}
                for recording, outcome in zip(recordings, outcomes, strict=True)
            ],
        }


def _has_failed(window: Window) -> bool:
    return window.problem not in (None, NO_READINGS, TOO_SHORT) and not window.answer


def _timeline(aligned: AlignedSeries, labels: Labels, windows: Sequence[Window]) -> Timeline:
    """The labels count the file's rows, and the windows the steps that those were averaged into."""
    steps, length = aligned.steps, len(aligned.series)

    def moved(start: int, end: int) -> tuple[int, int]:
        return int(steps[start:end].min()), int(steps[start:end].max()) + 1

    spans = [replace(span, start=(own := moved(span.start, span.end))[0], end=own[1]) for span in labels.spans]
    is_judged = mask_of([(each.start, each.end) for each in windows if each.claim], length)
    is_unknown = mask_of([moved(*each) for each in labels.unknown], length)
    return Timeline.of(aligned.series, spans, is_unknown, is_judged)


def _baseline_windows(aligned: AlignedSeries, spans: Sequence[tuple[int, int]]) -> Iterator[tuple[str, list[Window]]]:
    yield "always alarms", [Window(*span, claim=Claim(verdict="fault")) for span in spans]
    found = [[Event(start=each.start, end=each.end) for each in detect(aligned.series.window(*span))] for span in spans]
    claims = [Claim(verdict="fault" if events else "normal", events=events[:MAX_EVENTS]) for events in found]
    yield "classical detector", [Window(*span, claim=claim) for span, claim in zip(spans, claims, strict=True)]


def _warn_by_kind(doubts: Mapping[str, Sequence[str]]) -> None:
    """One warning for all that differ only in their numbers, or a hundred recordings would give a hundred."""
    kinds = defaultdict(list)
    for doubt in doubts:
        kinds[re.sub(r"(?<= )-?\d[\d.,e+-]*", "", doubt)].append(doubt)
    for first, *others in kinds.values():
        alike = [name for doubt in others for name in doubts[doubt]]
        warn(printable(f"{some(doubts[first], 3)}: {first}" + (f" Likewise {some(alike, 3)}." if alike else "")))


def _warn_of_the_figures(document: dict[str, Any]) -> None:
    if not document["faults"]:
        warn("The recordings have no fault, so misses go unseen.")
    if not document["normal_hours"]:
        warn("The recordings have no normal time, so false alarms go unseen.")
    elif (share := document["normal_share_under_alarm"]) > MUCH_UNDER_ALARM:
        warn(f"The alarm is on for {share:.0%} of the normal time, which the count of false alarms does not show.")
