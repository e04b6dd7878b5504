"""Find the faults of an export, from its column of labels and from the logs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.sources.accounts import Outcome, RowOutcomes
from htsr_npu.data.sources.causes import Catalogue
from htsr_npu.data.sources.labels import LabelOptions, column_spans, matches_any, without_empty_labels
from htsr_npu.data.sources.log_entries import LogEntry
from htsr_npu.data.sources.log_files import FileMatch, as_path
from htsr_npu.data.sources.logs import notes_about, read_logs
from htsr_npu.series.reader import Export, ReadOptions, names, read_export, reading
from htsr_npu.series.reader.options import WARNING, Unreadable, some
from htsr_npu.series.reader.source import Source
from htsr_npu.series.series import Span
from htsr_npu.task.claim import URGENCIES, canonical
from htsr_npu.task.entries import LANGUAGES

Steps = tuple[int, int]
UNLABELLED = "it has no labels; see --label-column, --labels, --normal and --faulty"


@dataclass
class Labels:
    """The faults of one export, and its steps of which nothing is known.

    Steps that are neither in a span nor `unknown` are normal. In the `rejected` ones, a model raised a false alarm.
    """

    spans: list[Span] = field(default_factory=list)
    unknown: list[Steps] = field(default_factory=list)
    rejected: list[Steps] = field(default_factory=list)


@dataclass
class _Logged(Labels):
    """What the logs say about one export.

    `normal` is what the logs say is so. `spoken_of` means that they label this file, if only as faultless.
    """

    normal: list[Steps] = field(default_factory=list)
    spoken_of: bool = False


class Labeller:
    """Labels each of `files` in turn, and then accounts for the logs' rows."""

    def __init__(
        self,
        files: Sequence[Source],
        labelling: LabelOptions,
        options: ReadOptions,
        catalogue: Catalogue,
        notes: list[str],
    ) -> None:
        self.labelling, self.options, self.catalogue = labelling, options, catalogue
        given, paths = {as_path(each).resolve(): each for each in labelling.logs}.values(), list(map(as_path, files))
        logs = [log for each in given for log in read_logs(each, options, notes, labelling.log_options, paths)]
        self._logs = [(RowOutcomes(log), log.named(paths)) for log in logs]
        for account, named in self._logs:
            notes += notes_about(account.log.name, _notes_on_machines(named) if account.log.names_machines else [])
        self._lacks_column = bool(labelling.column and files)

    def label(self, file: Source, export: Export, notes: list[str]) -> Labels | None:
        """Combine a file's label column, the logs and the patterns. None if nothing says what the file holds."""
        logged = _Logged()
        for number in range(len(self._logs)):
            self._place(number, as_path(file), export, logged, notes)
        self._lacks_column &= names.key(self.labelling.column or "") not in map(names.key, export.labels)
        flagged = None if logged.spoken_of and self.labelling.log_overrides else self._column(file, export, logged)
        is_faulty = matches_any(as_path(file), self.labelling.faulty)
        if is_faulty and self.labelling.is_normal(as_path(file)):
            raise HtsrError(f"{as_path(file)} matches both --normal and --faulty.")
        if is_faulty and not flagged and not logged.spans:
            flagged = [Span(0, len(export.series), rough=True)]
        if flagged is None and not logged.spoken_of and not self.labelling.is_normal(as_path(file)):
            return None

        is_normal = mask_of(logged.normal, len(export.series))
        if clashes := sum(bool(is_normal[span.start : span.end].any()) for span in logged.spans):
            notes.append(f"{WARNING}{clashes} logged faults lie in time that is also logged as normal, and stay faults")
        kept = [
            replace(span, start=span.start + start, end=span.start + end)
            for span in filter(None, map(self.catalogue.interpret, flagged or []))
            for start, end in stretches_of(~is_normal[span.start : span.end])
        ]
        if flagged and logged.spoken_of:
            cleared = sum(np.count_nonzero(is_normal[span.start : span.end]) for span in flagged)
            notes.append(
                f"the label column's {len(flagged)} faults are added to the log's"
                + f", but for {cleared} rows that the log marks as normal" * bool(cleared)
                + "; --log-overrides takes the log alone"
            )
        spans = _named_by(logged.spans, kept) + _named_by(kept, logged.spans)
        cause = self.labelling.cause_of(as_path(file))
        named = (span if span.cause else self.catalogue.interpret(replace(span, cause=cause)) for span in spans)
        spans = _on_plotted_channels(list(filter(None, named)), export, lambda: self._channels_of(file), notes)
        if matches_any(as_path(file), self.labelling.rough):
            spans = [replace(span, rough=True) for span in spans]
        return Labels(merge_spans(spans), stretches_of(mask_of(logged.unknown, len(export.series))), logged.rejected)

    def finish(self, notes: list[str]) -> list[dict[str, Any]]:
        """After the last file, note the rows that were left out, and return the account of each log."""
        if self._lacks_column:
            raise HtsrError(f"No file has the --label-column {self.labelling.column!r}. `data inspect` lists a file's.")
        for account, _ in self._logs:
            notes += notes_about(account.log.name, account.notes())
        return [account.as_json() for account, _ in self._logs]

    def _column(self, file: Source, export: Export, logged: _Logged) -> list[Span] | None:
        with reading(file):
            try:
                if self.labelling.empty_is_unknown and not self.labelling.flags_only:
                    export, is_empty = without_empty_labels(export, self.labelling.column)
                    logged.unknown += stretches_of(is_empty)
                return column_spans(export, self.labelling.column, self.labelling.flags_only)
            except Unreadable as problem:
                remedy = " --log-overrides takes the log alone." * logged.spoken_of
                raise Unreadable(f"{problem}{remedy}", problem.line) from None

    def _place(self, number: int, file: Path, export: Export, logged: _Logged, notes: list[str]) -> None:
        account, named = self._logs[number]
        log, length = account.log, len(export.series)
        own = {name for name, each in named.items() if file in each.files}
        is_named = log.files is not None and any(named[name].sure for name in own)
        # JSON lists all of a file's faults under its name, so no other name can hide one of them.
        is_complete = is_named and not log.columns
        is_rough = matches_any(log.path, self.labelling.rough)
        is_timed = any(entry.period for entry in log.entries)
        logged.spoken_of |= is_named or (log.files is None and bool(export.clock or not is_timed))
        for index, entry in enumerate(log.entries):
            outcome: Outcome
            sure = named[entry.file].sure
            if not named[entry.file].files or (is_complete and not sure):
                outcome = "other_file"
            elif entry.file not in own:
                continue
            elif entry.period and not export.clock:
                outcome = "readings_without_times" if sure else "unknown_file"
                logged.unknown += [(0, length)] * bool(entry.file and not entry.normal)
            else:
                start, end = entry.rows_in(export)
                outcome = "unknown_file" if not sure else "outside_readings" if start >= end else entry.doubt or "fault"
                if outcome == "fault":
                    span = None if entry.normal else self.catalogue.interpret(self._span(entry, start, end))
                    outcome = "fault" if span else "normal"
                    logged.spans += [replace(span, rough=is_rough)] if span else []
                    logged.normal += [] if span else [(start, end)]
                    logged.rejected += [(start, end)] * entry.rejected
                elif start < end and not entry.normal:
                    logged.unknown.append((start, end))
            account.outcomes[index] = max(account.outcomes[index], outcome, key=_weight)
        has_zones = any(entry.period and entry.period.offsets is not None for entry in log.entries)
        if has_zones and export.clock and export.clock.offsets is None and own:
            notes.append(
                f"{WARNING}its times have no zone, so those of {log.name} are taken as written, without theirs"
            )

    def _span(self, entry: LogEntry, start: int, end: int) -> Span:
        action = dict.fromkeys(LANGUAGES, entry.action) if entry.action else None
        urgency = self.catalogue.urgency(entry.urgency)
        return Span(start, end, entry.cause or None, entry.channels or None, urgency, action=action)

    def _channels_of(self, file: Source) -> list[str]:
        """All of a file's channels, if --channel left some out."""
        with suppress(HtsrError):
            if self.options.channels:
                return read_export(file, replace(self.options, channels=()), self.labelling.column).series.channels
        return []


def _notes_on_machines(named: dict[str, FileMatch]) -> list[str]:
    """Beside `pump.csv`, `pump_2.csv` may be the same machine's or another's, so the user is told what was taken."""
    return [
        f"{WARNING}the rows of {name!r} were applied to {some([file.name for file in match.files])}. If some of those "
        "are another machine's, rename them, or give the log a `file` column."
        for name, match in named.items()
        if match.sure and 0 < sum(names.key(file.stem) == names.key(name) for file in match.files) < len(match.files)
    ]


def _weight(outcome: Outcome) -> int:
    """Rank the outcomes of one row in several files. The account keeps the highest."""
    return {"outside_readings": 0, "other_file": 1, "fault": 3, "normal": 3}.get(outcome, 2)


def mask_of(stretches: Sequence[Steps], length: int) -> np.ndarray:
    """A mask of `length` steps that is true within the stretches."""
    marks = np.zeros(length, dtype=bool)
    for start, end in stretches:
        marks[start:end] = True
    return marks


def stretches_of(marks: np.ndarray) -> list[Steps]:
    """The stretches of steps over which a mask is true."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _named_by(spans: list[Span], others: list[Span]) -> list[Span]:
    """Give faults the causes that another source of labels has for the same steps.

    A fault without a cause is the one that the other source names there. If it names several, what lies between.
    """
    others = [each for each in others if each.cause]
    starts, ends = (np.array([getattr(each, edge) for each in others], dtype=int) for edge in ("start", "end"))
    named = []
    for span in spans:
        met = [] if span.cause else [others[at] for at in np.flatnonzero((starts < span.end) & (ends > span.start))]
        if len({each.cause for each in met}) == 1:
            named.append(replace(span, cause=met[0].cause))
        else:
            taken = mask_of(
                [(max(0, each.start - span.start), each.end - span.start) for each in met], span.end - span.start
            )
            named += [
                replace(span, start=span.start + start, end=span.start + end) for start, end in stretches_of(~taken)
            ]
    return named


def _on_plotted_channels(
    spans: list[Span], export: Export, every_channel: Callable[[], list[str]], notes: list[str]
) -> list[Span]:
    """Keep only the plotted channels in each fault's list.

    A model cannot name a channel that it is not shown. With a name that is no channel, the list is not known.
    """
    plotted, every_channel = export.series.channels, cache(every_channel)

    def among(name: str, channels: list[str]) -> str | None:
        for text, form in ((name, canonical), (name, names.key), (names.split_unit(name)[0], names.key)):
            if len(found := [each for each in channels if form(each) == form(text)]) == 1:
                return found[0]
        return None

    shown = {
        name: among(name, plotted) for name in dict.fromkeys(each for span in spans for each in span.channels or [])
    }
    strangers = [name for name, channel in shown.items() if not channel and not among(name, every_channel())]
    if strangers:
        guesses = [
            f"{name!r}" + "".join(f" ({each}?)" for each in get_close_matches(name, plotted, 1)) for name in strangers
        ]
        notes.append(
            f"{WARNING}it has no channel {some(guesses, 10)}. The channels of the faults that name one are not scored "
            "until you correct the name."
        )
    listed = ([] if set(span.channels or []) & set(strangers) else span.channels or [] for span in spans)
    return [
        replace(span, channels=list(dict.fromkeys(filter(None, map(shown.get, channels)))) or None)
        for span, channels in zip(spans, listed, strict=True)
    ]


def merge_spans(spans: list[Span]) -> list[Span]:
    """Merge the spans of one cause that touch or overlap, since no plot could tell them apart.

    A rough span gives way to an exact one of its cause that it meets.
    """
    exact = [span for span in spans if not span.rough]
    rough = [
        span
        for span in spans
        if span.rough
        and not any(each.cause == span.cause and each.start <= span.end and each.end >= span.start for each in exact)
    ]
    faults: list[Span] = []
    for span in sorted(exact + rough, key=lambda span: (span.cause or "", span.start)):
        if faults and faults[-1].cause == span.cause and span.start <= faults[-1].end:
            last = faults.pop()
            urgency = max(filter(None, (last.urgency, span.urgency)), key=URGENCIES.index, default=None)
            channels = list(dict.fromkeys([*(last.channels or []), *(span.channels or [])])) or None
            end, action = max(last.end, span.end), last.action or span.action
            span = replace(last, end=end, urgency=urgency, channels=channels, action=action)
        faults.append(span)
    return sorted(faults, key=lambda span: span.start)
