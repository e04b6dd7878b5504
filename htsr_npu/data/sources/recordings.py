"""Exports with their labels, as whole recordings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from htsr_npu.data.sources.causes import Catalogue
from htsr_npu.data.sources.labels import Labelling, column_spans, matches
from htsr_npu.data.sources.logs import Log, LogEntry, read_log, read_normal_period
from htsr_npu.errors import HtsrError
from htsr_npu.series.reader import Export, ReadOptions, names, read_export, reading
from htsr_npu.series.reader.options import Unreadable, some
from htsr_npu.series.resample import resample
from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.staging import file_name
from htsr_npu.task.catalogue import MAX_SENSORS
from htsr_npu.task.claim import URGENCIES
from htsr_npu.task.entries import LANGUAGES


@dataclass(frozen=True)
class Recording:
    """`known_good` are its steps within the normal period. `picture` stands in for readings that are not there.

    Recordings of one `family` share their noise, and go to one split.
    """

    whole: LabelledSeries
    equipment: str | None = None
    known_good: tuple[int, int] = (0, 0)
    family: str | None = None
    picture: Path | None = None


@dataclass(frozen=True)
class Preparing:
    """`step` resamples. `normal_period` is two times, between which the machine is known to have run well."""

    options: ReadOptions = field(default_factory=ReadOptions)
    step: np.timedelta64 | None = None
    normal_period: tuple[str, str] | None = None


def read_recordings(
    files: Sequence[Path], labelling: Labelling, preparing: Preparing, catalogue: Catalogue, notes: list[str]
) -> list[Recording]:
    if labelling.causes and not any(matches(file, pattern) for file in files for pattern in labelling.causes):
        raise HtsrError("No file matches a cause's pattern. Patterns match the end of a path, such as 'valve1/*'.")
    logs = [read_log(path, preparing.options, notes) for path in labelling.logs]
    period = read_normal_period(preparing.normal_period, preparing.options)
    root = os.path.commonpath([file.parent for file in files]) if files else ""
    recordings: list[Recording] = []
    placed: dict[int, bool] = {}
    for number, file in enumerate(files):
        source = file.relative_to(root).as_posix()
        export = read_export(file, preparing.options, labelling.column)
        own = [note for note in export.notes if "for labels" not in note]
        with reading(file):
            if len(export.series.channels) > MAX_SENSORS:
                raise Unreadable(f"it has over {MAX_SENSORS} channels. Choose those that matter with --channel.")
            spans = _spans(file, export, labelling, logs, catalogue, placed)
        if spans is None:
            own.append("left out, for it has no labels; see --label-column, --labels and --normal")
        else:
            named = (catalogue.interpret(replace(span, cause=span.cause or labelling.cause_of(file))) for span in spans)
            spans = [_on_plotted_channels(span, export.series) for span in named if span]
            known_good = export.clock.rows_between(period) if export.clock and period else (0, 0)
            whole = LabelledSeries(f"{number:03d}-{file_name(file.stem)}", source, export.series, spans)
            recordings.append(_on_the_grid(Recording(whole, known_good=known_good), preparing.step, file))
        notes += [f"{source}: {note}" for note in own]
    for log in logs:
        _account_for(log, placed, notes)
    return recordings


def _spans(
    file: Path, export: Export, labelling: Labelling, logs: list[Log], catalogue: Catalogue, placed: dict[int, bool]
) -> list[Span] | None:
    """A log's entries come before a column's, since they say more. `placed` records which entries have found rows."""
    logged: list[Span] | None = None
    is_named = False
    for log in logs:
        if (entries := log.entries_for(file)) is None:
            continue
        logged, is_named = logged or [], is_named or log.files is not None
        for entry in entries:
            start, end = entry.rows_in(export)
            placed[id(entry)] = placed.get(id(entry), False) or start < end
            logged += [_span(entry, start, end, catalogue)] if start < end else []
    if logged or is_named:
        return logged
    if (spans := column_spans(export, labelling.column)) is not None:
        return spans
    return [] if labelling.is_normal(file) or (logged is not None and export.clock) else None


def _span(entry: LogEntry, start: int, end: int, catalogue: Catalogue) -> Span:
    action = dict.fromkeys(LANGUAGES, entry.action) if entry.action else None
    return Span(
        start, end, entry.cause or None, entry.channels or None, catalogue.urgency(entry.urgency), action=action
    )


def _account_for(log: Log, placed: dict[int, bool], notes: list[str]) -> None:
    concerned = [entry for entry in log.entries if id(entry) in placed]
    lost = [entry.where for entry in concerned if not placed[id(entry)]]
    if lost and len(lost) == len(concerned):
        raise HtsrError(f"{log.path}: no entry falls within the readings. Check its dates, their order and the files.")
    if lost:
        notes.append(f"{log.path.name}: no readings lie within {some(lost)}")
    if log.entries and not concerned:
        notes.append(f"{log.path.name}: it names none of the files with a fault, only {some(log.files or [], 2)}")


def _on_plotted_channels(span: Span, series: Series) -> Span:
    """A model cannot name a channel that it is not shown."""
    plotted = {names.key(name): name for name in series.channels}
    keys = (names.key(names.split_unit(name)[0]) for name in span.channels or [])
    return replace(span, channels=list(dict.fromkeys(plotted[key] for key in keys if key in plotted)) or None)


def _on_the_grid(recording: Recording, step: np.timedelta64 | None, file: Path) -> Recording:
    whole, (first, last) = recording.whole, recording.known_good
    if step is not None:
        with reading(file):
            series, bins = resample(whole.series, step)
        moved = [(span, bins[span.start : span.end]) for span in whole.spans]
        spans = [replace(span, start=int(steps.min()), end=int(steps.max()) + 1) for span, steps in moved]
        whole = replace(whole, series=series, spans=spans)
        first, last = (int(bins[first]), int(bins[last - 1]) + 1) if first < last else (0, 0)
    return replace(recording, whole=replace(whole, spans=_joined(whole.spans)), known_good=(first, last))


def _joined(spans: list[Span]) -> list[Span]:
    """Entries of one cause that touch are one fault: no plot could tell them apart."""
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.cause or "", span.start)):
        if joined and joined[-1].cause == span.cause and span.start <= joined[-1].end:
            last = joined.pop()
            urgency = max(filter(None, (last.urgency, span.urgency)), key=URGENCIES.index, default=None)
            span = replace(last, end=max(last.end, span.end), urgency=urgency)
        joined.append(span)
    return sorted(joined, key=lambda span: span.start)
