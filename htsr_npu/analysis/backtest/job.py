"""The steps of a backtest: read, label and ask about each recording, choose a rule, and count."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting, inform, warn
from htsr_npu._base.staging import CACHE, require_replaceable
from htsr_npu._base.wording import short_list
from htsr_npu.analysis.alarms import NO_PROBABILITY, RULE, AlarmRule, place_to_save, save_rule
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.asking import WindowClient
from htsr_npu.analysis.backtest import tuning
from htsr_npu.analysis.backtest.outcomes import Outcome, figures_of, intervals_of, outcomes_of, right_causes
from htsr_npu.analysis.backtest.page import write_backtest_page
from htsr_npu.analysis.backtest.timelines import Labelled, timelines_of
from htsr_npu.analysis.backtest.tuning import LEAST_JUDGED, AnsweredRecording, Trial, best_rule
from htsr_npu.analysis.backtest.types import Backtest, Figures
from htsr_npu.analysis.events import MergedEvent
from htsr_npu.analysis.job import NO_NORMAL_PERIOD, Analyzer, not_explained
from htsr_npu.analysis.judging import Judgement
from htsr_npu.analysis.levels import Levels
from htsr_npu.analysis.sources import NamedSource
from htsr_npu.analysis.types import IncompleteAnalysis
from htsr_npu.analysis.windows import Window
from htsr_npu.data.training_content import TrainingContent
from htsr_npu.inference.cache import Cache
from htsr_npu.inference.replies import printable
from htsr_npu.inference.trained import INCLUDE
from htsr_npu.labels.causes import Catalogue
from htsr_npu.labels.labeller import UNLABELLED, Labeller
from htsr_npu.labels.options import LabelOptions
from htsr_npu.series.detector import detect
from htsr_npu.series.reader import Export, ReadOptions, read_export
from htsr_npu.series.reader.options import warnings_in
from htsr_npu.series.repeats import RowNumbers
from htsr_npu.task.claim import MAX_EVENTS, Claim, Event

# With no false alarm in a time that should have had fewer, the true rate may well be the higher one.
FEWEST_EXPECTED_ALARMS = 3
MUCH_UNDER_ALARM = 0.1


@dataclass(frozen=True)
class _Recording:
    """A recording with the model's answers, and the events of each baseline."""

    source: NamedSource
    labelled: Labelled
    windows: Sequence[Window]
    levels: Levels
    baselines: Mapping[str, Sequence[MergedEvent]]


@dataclass
class BacktestJob:
    """One call of `backtest`. With a `rate` of false alarms a day it chooses the rule, and may `save` that."""

    sources: Sequence[NamedSource]
    read_options: ReadOptions
    labelling: LabelOptions
    analyzer: Analyzer
    rate: float | None
    save: bool
    page: Path | None
    cache: Path | None
    trained: TrainingContent
    include_trained: bool
    _rows: RowNumbers = field(default_factory=RowNumbers)
    _has_left_trained_out: bool = False
    # Why each of a screen's events got no answer from the model.
    _unexplained: list[str] = field(default_factory=list)
    # Each thing to warn of, with the recordings that it is true of.
    _doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def run(self, warnings: Sequence[str]) -> Backtest:
        """`warnings` is the list in which the call's warnings are being collected."""
        saved = place_to_save(self.analyzer.model) if self.save else None
        if self.cache:
            require_replaceable(self.cache, CACHE, [self.page, saved])
        if saved:
            require_replaceable(saved, RULE, [self.page])
        cache = Cache(self.cache) if self.cache else None
        with self.analyzer.asking() as (judging, named):
            result, rule = self._run(self._asked(judging, cache), named, cache, warnings)
        if saved:
            save_rule(rule, self.analyzer.model, saved)
            inform(f"Saved the rule in {saved}. `analyze` now uses it.")
        result = replace(result, saved=saved)
        if self._unexplained:
            raise IncompleteAnalysis(not_explained(self._unexplained), result)
        return result

    def _run(
        self, asked: Sequence[_Recording], named: WindowClient, cache: Cache | None, warnings: Sequence[str]
    ) -> tuple[Backtest, AlarmRule]:
        timelines = timelines_of([each.labelled for each in asked], self._rows.count)
        self._require_something_new(asked, any(each.faults for each in timelines))
        recordings = [
            AnsweredRecording(each.source, timeline, each.windows, each.levels)
            for each, timeline in zip(asked, timelines, strict=True)
        ]
        options, rule = self.analyzer.window_options, self.analyzer.rule
        like = AlarmRule(window=options.size, samples=options.samples)
        has_normal_time = any(each.seen_seconds[-1] for each in timelines)
        tried = tuning.trials(recordings, like) if has_normal_time and (self.rate is not None or self.page) else []
        if self.rate is not None:
            rule = self._chosen(tried, recordings, self.rate)
        judgements = tuning.judgements_of(recordings, rule)
        outcomes = tuning.outcomes_under(recordings, judgements, rule)
        seams = tuning.seams_of(recordings, judgements)
        baselines = {
            name: outcomes_of(timelines, [(each.baselines[name], []) for each in asked], seams)
            for name in asked[0].baselines
        }
        _warn_of_the_figures(figures_of(outcomes))
        screened = None
        if self.analyzer.screen:
            causes = self._explained_causes(recordings, judgements, named, cache)
            screened, outcomes = outcomes, [each.with_causes(causes) for each in outcomes]
        result = self._result(recordings, outcomes, screened, baselines, rule, named, warnings)
        if self.page:
            write_backtest_page(self.page, result, rule, tried, recordings, judgements, outcomes, self._aligned)
        if failed := [each.problem for one in recordings for each in rule.judged(one.windows) if _has_failed(each)]:
            problem = (
                f"{len(failed)} windows got no verdict, so the figures are incomplete: {printable(str(failed[0]))}."
            )
            raise IncompleteAnalysis(problem, result)
        return result, rule

    def _explained_causes(
        self,
        recordings: Sequence[AnsweredRecording],
        judgements: Sequence[Judgement],
        client: WindowClient,
        cache: Cache | None,
    ) -> dict[int, str | None]:
        """The cause that the model names for each of the screen's events, by the event's `id`."""
        causes, doubts = dict[int, str | None](), defaultdict(list)
        eventful = [(one.source, each.events) for one, each in zip(recordings, judgements, strict=True) if each.events]
        with counting("Explaining") as advance:
            for source, events in eventful:
                export = self._read(source)
                explanations = self.analyzer.explanations(export, self.analyzer.aligned(export, source.file)[0], events)
                explanations.ask(client, cache)
                found = explanations.found
                causes |= {id(event): said.cause for event, said in zip(events, found, strict=True)}
                self._unexplained += explanations.failures
                unknown = [f"An event's cause is unknown: {each.problem}." for each in found if each.problem]
                for doubt in dict.fromkeys([*explanations.warnings, *unknown]):
                    if source.name not in self._doubts.get(doubt, ()):
                        doubts[doubt].append(source.name)
                advance(len(eventful))
        _warn_by_kind(doubts)
        return causes

    def _asked(self, client: WindowClient, cache: Cache | None) -> list[_Recording]:
        notes: list[str] = []
        labelling = self.labelling
        labeller = Labeller(
            [each.source for each in self.sources], labelling, self.read_options, Catalogue(labelling.catalogue), notes
        )
        wanted = set(map(id, labeller.files))
        sources = [each for each in self.sources if id(each.source) in wanted]
        recordings = []
        with counting("Backtesting") as advance:
            for source in sources:
                if answered := self._ask(source, labeller, client, cache):
                    recordings.append(answered)
                advance(len(sources))
        labeller.finish(notes)
        for warning in warnings_in(notes):
            warn(warning)
        _warn_by_kind(self._doubts)
        return recordings

    def _ask(
        self, source: NamedSource, labeller: Labeller, client: WindowClient, cache: Cache | None
    ) -> _Recording | None:
        export = self._read(source)
        notes: list[str] = []
        if (labels := labeller.label(source.source, export, notes)) is None:
            self._doubts[f"left out, for {UNLABELLED}."].append(source.name)
            return None
        if export.clock is None:
            raise HtsrError(f"{source.name} has no times, and a backtest counts hours. See --time-column.")
        aligned, spans = self.analyzer.aligned(export, source.file)
        if (is_left_out := self._trained_steps(source, export, aligned)).all():
            return None
        windows = client.ask(aligned, spans, cache=cache)
        doubts = [*warnings_in(notes), *aligned.warnings]
        if any(each.problem and each.answer for each in windows):
            doubts.append("Some answers are unusable. They find no fault, and their time is not judged.")
        for doubt in dict.fromkeys(doubts):
            self._doubts[doubt].append(source.name)
        coverage = self.analyzer.coverage(aligned, windows)
        labelled = Labelled.of(aligned, labels, windows, coverage, self._rows.add(aligned.series), is_left_out)
        baselines = {name: AlarmRule().events(answers) for name, answers in _baseline_windows(aligned, spans)}
        # The answers' prose would be most of a long backtest's memory.
        brief = [replace(each, answer=each.answer[:1]) for each in windows]
        return _Recording(source, labelled, brief, self.analyzer.levels(export, aligned, windows), baselines)

    def _trained_steps(self, source: NamedSource, export: Export, aligned: AlignedSeries) -> np.ndarray:
        """The steps that are left out because the model was trained on them."""
        is_trained = self.trained.steps_in(aligned.series)
        # Training may have averaged the rows otherwise than this call does.
        if len(export.series) != len(aligned.series):
            is_trained[aligned.steps[self.trained.steps_in(export.series)]] = True
        if self.analyzer.screen:
            # An export that the model cannot be shown is reported with its events.
            with suppress(HtsrError):
                shown = self.analyzer.shown_to_explainer(export)
                is_trained[aligned.steps[self.trained.steps_in(shown.series)[shown.steps]]] = True
        if not is_trained.any():
            return is_trained
        if self.include_trained:
            self._doubts["The model was trained on this, so the figures flatter it."].append(source.name)
            return np.zeros_like(is_trained)
        said = "left out, for the model was trained on it."
        if self.trained.has_a_lone_row(aligned.series):
            said += " To score a part that was held out, give the model's dataset as --card."
        elif not is_trained.all():
            said = f"the model was trained on {is_trained.sum()} of its {len(is_trained)} steps, which are left out."
        self._doubts[said].append(source.name)
        self._has_left_trained_out = True
        return is_trained

    def _require_something_new(self, asked: Sequence[_Recording], has_faults: bool) -> None:
        lost_its_faults = not has_faults and any(each.labelled.faults for each in asked)
        if self._has_left_trained_out and (not asked or lost_its_faults):
            what = "every fault in these recordings" if asked else "these recordings"
            raise HtsrError(
                f"The model was trained on {what}, so the figures would flatter it. "
                f"Backtest on others, or pass {INCLUDE}."
            )
        if not asked:
            raise HtsrError(f"No recording can be scored, for {UNLABELLED}.")
        if self.analyzer.align_options.normal_period and not any(each.levels.accepted for each in asked):
            raise HtsrError(NO_NORMAL_PERIOD)

    def _read(self, source: NamedSource) -> Export:
        return read_export(source.source, self.read_options, self.labelling.column)

    def _aligned(self, source: NamedSource) -> AlignedSeries:
        return self.analyzer.aligned(self._read(source), source.file)[0]

    def _chosen(self, tried: Sequence[Trial], recordings: Sequence[AnsweredRecording], rate: float) -> AlarmRule:
        seen = sum(each.timeline.seen_seconds[-1] for each in recordings)
        if seen < LEAST_JUDGED * sum(each.timeline.normal_seconds[-1] for each in recordings):
            raise HtsrError(
                "Most of the normal time is not judged, so it cannot choose a rule. `analyze` says why. "
                "If the recordings lack a channel, pass --without CHANNEL."
            )
        if not tried or not tried[0][1].faults:
            raise HtsrError("To choose a rule, the recordings need both a fault and some normal time.")
        if tried[0][0].threshold is None:
            warn("The model gives no probabilities, so only the agreement between windows is chosen. See --samples.")
        if (rule := best_rule(tried, rate, recordings)) is None:
            fewest = min((found.false_alarms_per_day or 0 for _, found in tried if found.normal_hours), default=0)
            raise HtsrError(
                f"No rule keeps false alarms to {rate:g} a day without staying on for much of the normal time. "
                f"The fewest are {fewest:.3g}. Allow more, or retrain with the false alarms rejected."
            )
        if (days := tried[0][1].normal_hours / 24) * rate < FEWEST_EXPECTED_ALARMS:
            needed = f" That takes {FEWEST_EXPECTED_ALARMS / rate:.3g} days." if rate else ""
            warn(f"{days:.3g} days of normal running are too short to show a rate of {rate:g} a day.{needed}")
        inform("The rule was chosen on these recordings, so backtest it on others to see what it really does.")
        return rule

    def _result(
        self,
        recordings: Sequence[AnsweredRecording],
        outcomes: Sequence[Outcome],
        screened: Sequence[Outcome] | None,
        baselines: Mapping[str, Sequence[Outcome]],
        rule: AlarmRule,
        named: WindowClient,
        warnings: Sequence[str],
    ) -> Backtest:
        """`screened` are the outcomes with a screen's own causes."""
        # A recording that only repeats others is no further evidence.
        pairs = list(zip(recordings, outcomes, strict=True))
        pairs = [pair for pair in pairs if not pair[0].timeline.is_empty] or pairs
        outcomes = [outcome for _, outcome in pairs]
        confusion: dict[str, dict[str, int]] = defaultdict(dict)
        for (true, claimed), count in sorted(sum((each.causes for each in outcomes), Counter()).items()):
            confusion[true][claimed] = count
        return Backtest(
            **asdict(figures_of(outcomes)),
            recordings=len(pairs),
            windows=sum(len(each.windows) for each in recordings),
            screen=self.analyzer.screen,
            model_calls=named.calls,
            reused_answers=named.reused,
            causes_labelled=len(right_causes(outcomes)),
            causes_right=sum(right_causes(outcomes)),
            screen_causes_right=None if screened is None else sum(right_causes(screened)),
            intervals=intervals_of(outcomes),
            confusion=dict(confusion),
            threshold=rule.threshold,
            agreement=rule.agreement,
            promised_false_alarms_per_day=rule.false_alarms_per_day,
            baselines={name: asdict(figures_of(each)) for name, each in baselines.items()},
            page=self.page,
            saved=None,
            warnings=tuple(warnings),
            _model=named.model.name,
            _files=[(recording.source.name, figures_of([outcome])) for recording, outcome in pairs],
        )


def _has_failed(window: Window) -> bool:
    return window.problem == NO_PROBABILITY or window.has_failed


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
        likewise = f" Likewise {short_list(alike, 3)}." if alike else ""
        warn(printable(f"{short_list(doubts[first], 3)}: {first}{likewise}"))


def _warn_of_the_figures(figures: Figures) -> None:
    if not figures.faults:
        warn("The recordings have no fault, so misses go unseen.")
    if not figures.normal_hours:
        warn("The recordings have no normal time that was judged, so false alarms go unseen.")
    elif (share := figures.normal_share_under_alarm or 0) > MUCH_UNDER_ALARM:
        warn(f"The alarm is on for {share:.0%} of the normal time, which the count of false alarms does not show.")
