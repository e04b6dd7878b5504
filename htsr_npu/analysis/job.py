"""The steps of an analysis: align the export, ask about each window, and report what was found."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import inform, warn
from htsr_npu.analysis.alarms import AlarmRule, saved_rule
from htsr_npu.analysis.alignment import AlignedSeries, AlignOptions, align
from htsr_npu.analysis.asking import WindowClient, asking
from htsr_npu.analysis.coverage import Coverage, stretches
from htsr_npu.analysis.diagnosis import Diagnosis
from htsr_npu.analysis.events import MergedEvent
from htsr_npu.analysis.explaining import Explanations
from htsr_npu.analysis.judging import ACCEPTING, is_a_doubt, judge
from htsr_npu.analysis.levels import Levels, period_of
from htsr_npu.analysis.memory import Memory
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.analysis.page import write_report
from htsr_npu.analysis.types import Analysis, AnalysisInterrupted, IncompleteAnalysis
from htsr_npu.analysis.windows import Window, window_spans
from htsr_npu.data.equipment import bands_of
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import printable
from htsr_npu.series.reader import Export
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.series.reader.times import Clock

PLOTTED_WINDOWS = 40
# Plots take time, and Ctrl-C must be quick.
PLOTTED_WHEN_STOPPED = 2
NO_NORMAL_PERIOD = "No readings lie within --normal-period."
LOWERING_COVERAGE = "To judge what there is, pass --without CHANNEL or a lower --min-coverage."


@dataclass(frozen=True)
class Analyzer:
    """How exports are analyzed: with which model, mapped and cut how, and by which rule for an alarm.

    `remembered` are the normal periods that earlier runs were given for the machine, in seconds since 1970.
    With a screen, `model` is that detector, and the `explainer` has the language model.
    """

    model: Model
    align_options: AlignOptions
    window_options: WindowOptions
    rule: AlarmRule
    remembered: Sequence[tuple[float, float]] = ()
    explainer: "Analyzer | None" = None

    @classmethod
    def of(cls, model: Model, align_options: AlignOptions, window_options: WindowOptions) -> "Analyzer":
        """An analyzer with the model's saved rule, and the windows that the rule was chosen for."""
        rule = saved_rule(model, window_options.size)
        if rule != AlarmRule():
            inform(f"An alarm takes {rule}, as a backtest saved with the model.")
        size = window_options.size or rule.window
        samples = window_options.samples or rule.samples
        return cls(model, align_options, replace(window_options, size=size, samples=samples), rule)

    def aligned(self, export: Export, file: Path | None) -> tuple[AlignedSeries, list[tuple[int, int]]]:
        """An export as the model is to see it, and its windows' steps."""
        aligned = self._aligned(export, file)
        return aligned, window_spans(aligned, self.window_options.size)

    @property
    def named_model(self) -> Model:
        """The one that was given as `--model`."""
        return (self.explainer or self).model

    @property
    def screen(self) -> str | None:
        return self.model.name if self.explainer else None

    @contextmanager
    def asking(self) -> Iterator[tuple[WindowClient, WindowClient]]:
        """The clients of the model that judges the windows, and of the `named_model`. Without a screen they are one."""
        with asking(self.model, self.window_options) as judging:
            if self.explainer is None:
                yield judging, judging
            else:
                with asking(self.explainer.model, self.explainer.window_options) as explaining:
                    yield judging, explaining

    def shown_to_explainer(self, export: Export) -> AlignedSeries:
        assert self.explainer
        return replace(self.explainer, remembered=self.remembered)._aligned(export, None)

    def explanations(self, export: Export, aligned: AlignedSeries, events: Sequence[MergedEvent]) -> Explanations:
        """The questions about a screen's events, which are yet to be asked."""
        if not events:
            return Explanations.without_the_model(events)
        try:
            return Explanations.of(events, aligned, self.shown_to_explainer(export))
        except HtsrError as error:
            reason = " ".join(str(error).split()).rstrip(".")
            return Explanations.without_the_model(events, f"the model cannot be shown the export: {reason}")

    def _aligned(self, export: Export, file: Path | None) -> AlignedSeries:
        options = replace(self.align_options, normal_period=next(iter(self._periods()), None))
        try:
            aligned = align(export, self.model.card, options)
        except Unreadable as problem:
            raise HtsrError(problem.about(file or "the export")) from None
        if accepted := self._accepted_steps(export, aligned):
            series = aligned.series
            measured = bands_of(series.channels, series.values[slice(*accepted[-1])])
            # A model that learned a channel around each window's own level is still shown it so.
            bands = {
                name: band for name, band in measured.items() if name in series.bands or name not in series.variation
            }
            aligned = replace(aligned, series=replace(series, bands=bands))
        return aligned

    def accepted(self, export: Export) -> list[tuple[float, float]]:
        """The seconds of the export's first and last rows in each normal period that it has rows of."""
        periods = (period_of(export.series.window(*rows)) for rows in self._accepted_rows(export))
        return [each for each in periods if each]

    def levels(self, export: Export, aligned: AlignedSeries, windows: Sequence[Window]) -> Levels:
        return Levels.of(aligned, [(each.start, each.end) for each in windows], self._accepted_steps(export, aligned))

    def coverage(self, aligned: AlignedSeries, windows: Sequence[Window]) -> Coverage:
        return Coverage.of(aligned, windows[0].end - windows[0].start, self.window_options.min_coverage)

    def diagnosis(
        self, export: Export, aligned: AlignedSeries, windows: Sequence[Window], memory: Memory | None = None
    ) -> Diagnosis:
        """Judge the model's answers, against the `memory` of the machine's earlier exports if there is one."""
        judgement = judge(windows, self.levels(export, aligned, windows), self.rule, memory)
        explanations = self.explanations(export, aligned, judgement.events) if self.explainer else None
        return Diagnosis(export, aligned, judgement, self.coverage(aligned, windows), explanations)

    def analysis(self, diagnosis: Diagnosis, file: Path | None, calls: int) -> Analysis:
        return diagnosis.analysis(file, self.named_model.name, self.screen, self.rule, calls)

    def _periods(self) -> list[Clock]:
        earlier = (np.round(np.array(each) * 1e6).astype(np.int64).astype("datetime64[us]") for each in self.remembered)
        return [
            *(Clock(each, np.zeros(2, dtype=int)) for each in earlier),
            *filter(None, [self.align_options.normal_period]),
        ]

    def _accepted_rows(self, export: Export) -> list[tuple[int, int]]:
        rows = [export.clock.rows_between(each) for each in self._periods()] if export.clock else []
        return stretches([(first, last) for first, last in rows if first < last])

    def _accepted_steps(self, export: Export, aligned: AlignedSeries) -> list[tuple[int, int]]:
        steps = aligned.rising_steps
        return [(int(steps[first]), int(steps[last - 1]) + 1) for first, last in self._accepted_rows(export)]


@dataclass(frozen=True)
class AnalysisJob:
    """One export's analysis. `file` is where the export came from, and `page` where to write, if anywhere."""

    export: Export
    file: Path | None
    analyzer: Analyzer
    page: Path | None

    def run(self, warnings: Sequence[str]) -> Analysis:
        """Diagnose the export. `warnings` is the list in which the call's warnings are being collected."""
        aligned, spans = self.analyzer.aligned(self.export, self.file)
        if self.analyzer.align_options.normal_period and not self.analyzer.accepted(self.export):
            raise HtsrError(NO_NORMAL_PERIOD)
        so_far: dict[tuple[int, int], Window] = {}
        diagnosis = None
        try:
            with self.analyzer.asking() as (judging, named):
                diagnosis = self.analyzer.diagnosis(self.export, aligned, judging.ask(aligned, spans, so_far))
                if diagnosis.explanations:
                    diagnosis.explanations.ask(named)
        except (KeyboardInterrupt, HtsrError) as stop:
            if not any(each.answer for each in so_far.values()):
                raise
            diagnosis = diagnosis or self.analyzer.diagnosis(self.export, aligned, list(so_far.values()))
            raise _stopped(stop, self._report(diagnosis, named.calls, PLOTTED_WHEN_STOPPED, warnings)) from stop
        analysis = self._report(diagnosis, named.calls, PLOTTED_WINDOWS, warnings)
        _require_verdict(analysis)
        if diagnosis.explanations and (failures := diagnosis.explanations.failures):
            raise IncompleteAnalysis(not_explained(failures), analysis)
        return analysis

    def _report(self, diagnosis: Diagnosis, calls: int, plotted: int, warnings: Sequence[str]) -> Analysis:
        """Return the analysis and write its page. The page takes time and may fail, and the verdict outlives that."""
        found = self.analyzer.analysis(diagnosis, self.file, calls)
        analysis = replace(found, warnings=tuple(dict.fromkeys([*warnings, *found.warnings])))
        for note in found.notes:
            inform(f"note: {printable(note)}")
        for warning in found.warnings:
            warn(printable(warning))
        if self.page is None:
            return analysis
        try:
            write_report(self.page, found, diagnosis, self.analyzer.named_model, plotted)
        except OSError as error:
            message = f"{self.page} could not be written: {error.strerror}. The verdict stands."
            raise IncompleteAnalysis(message, analysis) from None
        except (KeyboardInterrupt, HtsrError) as stop:
            raise _stopped(stop, analysis) from stop
        return replace(analysis, page=self.page)


def not_explained(failures: Sequence[str]) -> str:
    """The error for a screen's events that the model gave no answer about."""
    lines = map(printable, failures[0].splitlines())
    return f"The events stand, but {len(failures)} got no explanation: " + "\n".join(lines) + "."


def _stopped(stop: BaseException, so_far: Analysis) -> BaseException:
    """The same kind of stop, with the result."""
    if not isinstance(stop, HtsrError):
        return AnalysisInterrupted("", so_far)
    error = IncompleteAnalysis(str(stop), so_far)
    error.exit_code = stop.exit_code
    return error


def _require_verdict(analysis: Analysis) -> None:
    windows = analysis.windows
    if problems := [printable(each.problem) for each in windows if each.problem]:
        raise IncompleteAnalysis(
            f"{len(problems)} of {len(windows)} windows are unusable, and may hide a fault: {problems[0]}.", analysis
        )
    if analysis.verdict == "incomplete":
        incomplete = sum(each.verdict == "incomplete" for each in windows)
        reason = analysis.not_judged[0].reason
        problem = f"No fault was found, but {incomplete} of {len(windows)} windows may hide one: {printable(reason)}."
        raise IncompleteAnalysis(f"{problem}\n{ACCEPTING if is_a_doubt(reason) else LOWERING_COVERAGE}", analysis)
