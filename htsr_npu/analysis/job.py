"""The steps of an analysis: align the export, ask about each window, and report what was found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import inform, warn
from htsr_npu.analysis.alarms import AlarmRule, is_scaled, saved_rule
from htsr_npu.analysis.alignment import AlignedSeries, AlignOptions, align
from htsr_npu.analysis.asking import asking
from htsr_npu.analysis.coverage import Coverage
from htsr_npu.analysis.diagnosis import PLOTTED_WINDOWS, diagnose, write_report
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.analysis.types import Analysis, AnalysisInterrupted, IncompleteAnalysis
from htsr_npu.analysis.windows import Window, window_spans
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import printable
from htsr_npu.series.reader import Export
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.task.card import PlotSettings

# Plots take time, and Ctrl-C must be quick.
PLOTTED_WHEN_STOPPED = 2


@dataclass(frozen=True)
class Method:
    """How exports are analyzed: with which model, mapped and cut how, and by which rule for an alarm."""

    model: Model
    align_options: AlignOptions
    window_options: WindowOptions
    rule: AlarmRule

    @classmethod
    def of(cls, model: Model, align_options: AlignOptions, window_options: WindowOptions) -> "Method":
        """With the model's saved rule, and the windows that this was chosen for unless the user asks for others."""
        rule, asked = saved_rule(model), window_options
        if rule != AlarmRule():
            inform(f"An alarm takes {rule}, as a backtest saved with the model.")
            if asked.size not in (None, rule.window):
                warn("The saved rule was chosen for another --window, so its rate of false alarms does not hold.")
        return cls(
            model,
            align_options,
            replace(asked, size=asked.size or rule.window, samples=asked.samples or rule.samples),
            rule,
        )

    def aligned(self, export: Export, file: Path | None) -> tuple[AlignedSeries, list[tuple[int, int]]]:
        """An export as the model is to see it, and its windows' steps."""
        try:
            aligned = align(export, self.model.card, self.align_options)
        except Unreadable as problem:
            raise HtsrError(problem.about(file or "the export")) from None
        return aligned, window_spans(aligned, self.window_options.size)

    def diagnosis(
        self, export: Export, file: Path | None, aligned: AlignedSeries, windows: Sequence[Window]
    ) -> tuple[dict[str, Any], list[Window]]:
        """What `analyze --json` prints, and the windows with the rule's verdicts."""
        judged = self.rule.judged(windows, is_scaled(aligned))
        coverage = Coverage.of(aligned, windows[0].end - windows[0].start, self.window_options.min_coverage)
        return diagnose(file, self.model.name, export, aligned, judged, coverage, self.rule), judged


@dataclass(frozen=True)
class AnalysisJob:
    """One export's analysis. `file` is where the export came from, and `page` where to write, if anywhere."""

    export: Export
    file: Path | None
    method: Method
    page: Path | None

    def run(self, warnings: Sequence[str]) -> Analysis:
        """Diagnose the export. `warnings` is the list in which the call's warnings are being collected."""
        aligned, spans = self.method.aligned(self.export, self.file)
        so_far: dict[tuple[int, int], Window] = {}
        try:
            with asking(self.method.model, self.method.window_options) as asker:
                windows = asker.ask(aligned, spans, so_far)
        except (KeyboardInterrupt, HtsrError) as stop:
            if not any(each.answer for each in so_far.values()):
                raise
            raise _stopped(stop, self._report(aligned, list(so_far.values()), PLOTTED_WHEN_STOPPED, warnings)) from stop
        analysis = self._report(aligned, windows, PLOTTED_WINDOWS, warnings)
        _require_verdict(analysis)
        return analysis

    def _report(self, aligned: AlignedSeries, windows: list[Window], plotted: int, warnings: Sequence[str]) -> Analysis:
        """The page takes time and may fail, and the verdict must outlive that."""
        diagnosis, windows = self.method.diagnosis(self.export, self.file, aligned, windows)
        analysis = Analysis.of(diagnosis, warnings)
        for note in diagnosis["notes"]:
            inform(f"note: {printable(note)}")
        for warning in diagnosis["warnings"]:
            warn(printable(warning))
        if self.page is None:
            return analysis
        plot = self.method.model.card.plot or PlotSettings()
        try:
            write_report(self.page, diagnosis, self.export, aligned, windows, plot, plotted)
        except OSError as error:
            message = f"{self.page} could not be written: {error.strerror}. The verdict stands."
            raise IncompleteAnalysis(message, analysis) from None
        except (KeyboardInterrupt, HtsrError) as stop:
            raise _stopped(stop, analysis) from stop
        return replace(analysis, page=self.page)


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
        raise IncompleteAnalysis(
            f"No fault was found, but {incomplete} of {len(windows)} windows may hide one: "
            f"{printable(analysis.not_judged[0].reason)}.\n"
            "To judge what there is, pass --without CHANNEL or a lower --min-coverage.",
            analysis,
        )
