"""Combine the verdicts on an export's windows into its `Analysis`, in the file's own times."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.wording import short_list
from htsr_npu.analysis.alarms import AlarmRule
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.coverage import Coverage, stretches
from htsr_npu.analysis.explaining import Explanation, Explanations
from htsr_npu.analysis.judging import Judgement
from htsr_npu.analysis.types import (
    Analysis,
    ChannelCoverage,
    Channels,
    FaultEvent,
    Span,
    UnjudgedSpan,
    Verdict,
    WindowResult,
)
from htsr_npu.analysis.windows import question_level
from htsr_npu.inference.cache import key_of
from htsr_npu.labels.steps import mask_of
from htsr_npu.series.reader import Export
from htsr_npu.task.claim import URGENCIES, canonical


@dataclass(frozen=True)
class Diagnosis:
    """An export, the series that the model saw of it, and the `judgement` of that series' windows.

    With a screen, those are the detector's, and the model gives the `explanations` of their events.
    """

    export: Export
    aligned: AlignedSeries
    judgement: Judgement
    coverage: Coverage
    explanations: Explanations | None = None

    def analysis(self, file: Path | None, model: str, screen: str | None, rule: AlarmRule, calls: int) -> Analysis:
        """The result for the user.

        It is `normal` only if every window was answered, had enough readings of every channel, has no fault, and is not
        far from normal running.
        """
        aligned = self.aligned
        windows = self._windows()
        events = self._events()
        not_judged = self._not_judged()
        # A window whose fault too few others agree on may be unusable or incomplete as well.
        is_unusable = any(each.problem for each in windows)
        verdict: Verdict = (
            "fault" if events else "unusable" if is_unusable else "incomplete" if not_judged else "normal"
        )
        claims = [each.claim for each in self.judgement.windows if each.claim and each.claim.verdict == verdict]
        urgencies = [each.urgency for each in events] if self.explanations else [each.urgency for each in claims]
        shown = tuple(name for name in aligned.series.channels if name not in aligned.missing)
        shares = self.coverage.within(0, len(aligned.series))
        warnings = self._warnings(windows, shares)
        return Analysis(
            verdict=verdict,
            urgency=max(filter(None, urgencies), key=URGENCIES.index, default=None),
            events=events,
            not_judged=not_judged,
            windows=windows,
            channels=Channels(shown, tuple(aligned.missing), tuple(aligned.unused)),
            coverage={name: ChannelCoverage(self._share_with_readings(name), seen) for name, seen in shares.items()},
            min_coverage=self.coverage.least,
            file=file,
            model=model,
            screen=screen,
            model_calls=calls,
            machine=aligned.machine,
            level=question_level((self.explanations and self.explanations.shown) or aligned),
            notes=tuple(self.export.notes),
            warnings=warnings,
            page=None,
            _rule=rule.model_dump(include={"threshold", "agreement"}),
            _own_warnings=warnings,
        )

    def span(self, start: int, end: int, of: AlignedSeries | None = None) -> dict[str, Any]:
        """The fields of a `Span` for the steps [start, end) of the judged series, or `of` another."""
        first, last = np.searchsorted((of or self.aligned).rising_steps, [start, end]).tolist()
        # Steps that hold no row lie between two rows.
        ends = (first, last - 1) if first < last else (first - 1, first)
        clock = self.export.clock
        times = [datetime.fromisoformat(clock.iso(row)) if clock else None for row in ends]
        return {"start": times[0], "end": times[1], "rows": (first, last), "steps": (start, end)}

    def _windows(self) -> tuple[WindowResult, ...]:
        is_doubted = mask_of([each[:2] for each in self.judgement.doubts], len(self.aligned.series))
        results = []
        for window in self.judgement.windows:
            unseen = self.coverage.unseen(window.start, window.end)
            verdict: Verdict = window.claim.verdict if window.claim else "unusable"
            if verdict == "normal" and (unseen or is_doubted[window.start : window.end].any()):
                verdict = "incomplete"
            result = WindowResult(
                **self.span(window.start, window.end),
                verdict=verdict,
                coverage=self.coverage.within(window.start, window.end),
                unseen=tuple(unseen),
                problem=window.problem,
                answer=window.answer,
                probability=window.probability,
                is_overruled=window.overruled is not None,
            )
            results.append(result)
        return tuple(results)

    def _spellings(self) -> dict[str, str]:
        """The names that the model was offered, by the canonical form in which its claims hold them."""
        return {canonical(name): name for name in [*self.aligned.series.channels, *self.aligned.equipment.causes]}

    def _events(self) -> tuple[FaultEvent, ...]:
        spelled = self._spellings()
        events = []
        for number, event in enumerate(self.judgement.events):
            span = self.span(event.start, event.end)
            cause = event.cause and spelled.get(event.cause, event.cause)
            start = span["start"].isoformat() if span["start"] else span["rows"][0]
            found = FaultEvent(
                **span,
                cause=cause,
                other_causes=tuple(spelled.get(each, each) for each in event.other_causes),
                channels=tuple(spelled.get(each, each) for each in event.channels),
                urgency=event.urgency,
                claimed_by=event.claimed_by,
                windows=event.windows,
                probability=event.probability,
                id=event_id(start, cause, number),
            )
            events.append(found)
        if self.explanations is None:
            return tuple(events)
        shown = self.explanations.shown
        return tuple(self._explained(*each, shown) for each in zip(events, self.explanations.found, strict=True))

    def _explained(self, event: FaultEvent, said: Explanation, shown: AlignedSeries | None) -> FaultEvent:
        return replace(
            event,
            cause=said.cause,
            other_causes=(),
            channels=tuple(said.channels),
            urgency=said.urgency,
            explanation=said.text,
            unexplained=said.problem,
            asked_about=Span(**self.span(said.window.start, said.window.end, shown)) if shown else None,
        )

    def _not_judged(self) -> tuple[UnjudgedSpan, ...]:
        """Each stretch that may hide a fault, with the reason."""
        spans = defaultdict(list)
        for window in self.judgement.windows:
            for reason in [window.problem] if window.problem else self.coverage.reasons(window.start, window.end):
                spans[reason].append((window.start, window.end))
        for start, end, reason in self.judgement.doubts:
            spans[reason].append((start, end))
        found = sorted((steps, reason) for reason, each in spans.items() for steps in stretches(each))
        return tuple(UnjudgedSpan(**self.span(*steps), reason=reason) for steps, reason in found)

    def _warnings(self, windows: tuple[WindowResult, ...], shares: dict[str, float]) -> tuple[str, ...]:
        warnings = list(self.aligned.warnings)
        if self.explanations:
            warnings += self.explanations.warnings
        offered = self._spellings()
        for event in () if self.explanations else self.judgement.events:
            if unknown := [name for name in [event.cause, *event.channels] if name and name not in offered]:
                warnings.append(f"The model names {', '.join(unknown)}, which it was not offered.")
        claims = [window.claim for window in self.judgement.windows if window.claim]
        if any(claim.verdict == "fault" and claim.urgency == "none" for claim in claims):
            warnings.append("The model claims a fault, and yet gives it the urgency none.")
        unseen = {name for window in windows for name in window.unseen}
        if gaps := [name for name, share in shares.items() if share < 1 and name not in unseen]:
            warnings.append(f"There are gaps in {short_list(gaps, 20)}. The verdict says nothing about them.")
        if self.aligned.waived:
            warnings.append(f"The verdict does not cover {short_list(self.aligned.waived, 20)}, as --without asked.")
        return tuple(dict.fromkeys(warnings))

    def _share_with_readings(self, channel: str) -> float:
        series = self.aligned.series
        return float(np.mean(~np.isnan(series.channel(channel)))) if channel in series.channels else 0.0


def event_id(*content: object) -> str:
    """An id that follows from `content`. It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"e-{key_of(*content)[:10]}"
