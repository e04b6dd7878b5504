"""The steps of an analysis: align the export, ask about each window, and report what was found."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting, inform, warn
from htsr_npu.analysis.alignment import AlignedSeries, AlignOptions, align
from htsr_npu.analysis.coverage import Coverage
from htsr_npu.analysis.diagnosis import PLOTTED_WINDOWS, diagnose, write_report
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.analysis.recoveries import without_recoveries
from htsr_npu.analysis.types import Analysis, AnalysisInterrupted, IncompleteAnalysis
from htsr_npu.analysis.windows import Window, detect_windows, query_windows, window_spans
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import printable
from htsr_npu.series.reader import Export
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.task.card import PlotSettings

# Plots take time, and Ctrl-C must be quick.
PLOTTED_WHEN_STOPPED = 2


@dataclass(frozen=True)
class AnalysisJob:
    """One call of `analyze`. `file` is where the export came from, and `page` where to write, if anywhere."""

    export: Export
    file: Path | None
    model: Model
    align_options: AlignOptions
    window_options: WindowOptions
    page: Path | None

    def run(self, warnings: Sequence[str]) -> Analysis:
        """Diagnose the export. `warnings` is the list in which the call's warnings are being collected."""
        aligned = self._aligned()
        spans = window_spans(aligned, self.window_options.size)
        so_far: dict[tuple[int, int], Window] = {}
        try:
            windows = self._ask(aligned, spans, so_far)
        except (KeyboardInterrupt, HtsrError) as stop:
            if not any(each.answer for each in so_far.values()):
                raise
            raise _stopped(stop, self._report(aligned, list(so_far.values()), PLOTTED_WHEN_STOPPED, warnings)) from stop
        analysis = self._report(aligned, windows, PLOTTED_WINDOWS, warnings)
        _require_verdict(analysis)
        return analysis

    def _aligned(self) -> AlignedSeries:
        try:
            return align(self.export, self.model.card, self.align_options)
        except Unreadable as problem:
            raise HtsrError(problem.about(self.file or "the export")) from None

    def _ask(
        self, aligned: AlignedSeries, spans: list[tuple[int, int]], so_far: dict[tuple[int, int], Window]
    ) -> list[Window]:
        model, options = self.model, self.window_options
        if model.detector:
            with counting("Asking") as advance:
                return detect_windows(model.detector, aligned, spans, advance)
        with _server_log(keep=lambda: not so_far) as log, model.opened(log) as connect:
            service = connect()
            with counting("Asking") as advance:
                windows = query_windows(
                    service,
                    aligned,
                    model.card,
                    spans,
                    language=options.language or [*model.card.languages, "en"][0],
                    max_tokens=options.max_tokens,
                    workers=model.workers,
                    advance=advance,
                    chat_settings=model.chat_settings,
                    extra_body=model.options.extra_body,
                    so_far=so_far,
                )
        aligned.warnings.extend(service.notices)
        return windows

    def _report(self, aligned: AlignedSeries, windows: list[Window], plotted: int, warnings: Sequence[str]) -> Analysis:
        """The page takes time and may fail, and the verdict must outlive that."""
        windows = without_recoveries(windows) if aligned.series.variation else windows
        coverage = Coverage.of(aligned, windows[0].end - windows[0].start, self.window_options.min_coverage)
        diagnosis = diagnose(self.file, self.model.name, self.export, aligned, windows, coverage)
        analysis = Analysis.of(diagnosis, warnings)
        for note in diagnosis["notes"]:
            inform(f"note: {printable(note)}")
        for warning in diagnosis["warnings"]:
            warn(printable(warning))
        if self.page is None:
            return analysis
        plot = self.model.card.plot or PlotSettings()
        try:
            write_report(self.page, diagnosis, self.export, aligned, windows, plot, plotted)
        except OSError as error:
            message = f"{self.page} could not be written: {error.strerror}. The verdict stands."
            raise IncompleteAnalysis(message, analysis) from None
        except (KeyboardInterrupt, HtsrError) as stop:
            raise _stopped(stop, analysis) from stop
        return replace(analysis, page=self.page)


@contextmanager
def _server_log(keep: Callable[[], bool]) -> Iterator[Path]:
    """A temporary file for a server's log. The caller keeps that of a server that did not start: its error names it."""
    log = Path(tempfile.mkdtemp(prefix="htsr-log-"), "server.log")
    try:
        yield log
    finally:
        if not (keep() and log.exists()):
            shutil.rmtree(log.parent, ignore_errors=True)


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
