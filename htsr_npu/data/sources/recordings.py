"""Read exports together with their labels, as whole recordings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import file_name
from htsr_npu.data.sources.causes import Catalogue
from htsr_npu.data.sources.labeller import UNLABELLED, Labeller, Steps, merge_spans
from htsr_npu.data.sources.labels import LabelOptions, matches_any, require_matches
from htsr_npu.data.sources.log_files import as_path
from htsr_npu.data.sources.logs import notes_about, read_normal_period
from htsr_npu.series.reader import ReadOptions, names, read_export, reading
from htsr_npu.series.reader.channels import places_of
from htsr_npu.series.reader.options import Unreadable, some
from htsr_npu.series.reader.source import NamedFrame, Source
from htsr_npu.series.resample import resample
from htsr_npu.series.series import LabelledSeries
from htsr_npu.task.catalogue import MAX_SENSORS
from htsr_npu.task.entries import without_tags


@dataclass(frozen=True)
class Recording:
    """A labelled series on its way into a dataset: at first a whole file, and later a window of it.

    `known_good` are its steps within the normal period. `picture` stands in for readings that are not there. Recordings
    of one `family` share their noise, and go to one split. A fault may hide in the `unknown` steps. A `group` is a
    machine, or files that overlap, and its recordings go to one `split`. An `injected` window's fault is made up.
    In the `rejected` steps, a model raised a false alarm.
    """

    whole: LabelledSeries
    equipment: str | None = None
    known_good: tuple[int, int] = (0, 0)
    family: str | None = None
    picture: Path | None = None
    unknown: Sequence[Steps] = ()
    path: Path | None = None
    group: str | None = None
    split: str | None = None
    injected: bool = False
    rejected: Sequence[Steps] = ()


@dataclass(frozen=True)
class PrepareOptions:
    """How each export is read and prepared.

    `step` resamples. `normal_period` is two times, between which the machine is known to have run well.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    step: np.timedelta64 | None = None
    normal_period: tuple[str, str] | None = None


def read_recordings(
    files: Sequence[Source],
    labelling: LabelOptions,
    preparing: PrepareOptions,
    catalogue: Catalogue,
    notes: list[str],
    accounts: list[dict[str, Any]] | None = None,
) -> list[Recording]:
    """Read and label each export. One without labels is left out, with a note.

    `accounts` gets what became of each log's rows.
    """
    folders = [file.parent for file in files if isinstance(file, Path)]
    files = _wanted(files, labelling, notes)
    labeller = Labeller(files, labelling, preparing.options, catalogue, notes)
    period = read_normal_period(preparing.normal_period, preparing.options)
    # A file may lack the column of a sensor that was dead.
    options, seen = replace(preparing.options, any_channel=len(files) > 1), set[str]()
    root = os.path.commonpath(folders) if folders else ""
    recordings: list[Recording] = []
    for number, file in enumerate(files):
        source = file.label if isinstance(file, NamedFrame) else file.relative_to(root).as_posix()
        export = read_export(file, options, labelling.column)
        seen.update(export.series.channels)
        expected = [note for note in export.typed_notes if note.kind == "label_columns"]
        own = [note for note in export.notes if note not in expected]
        with reading(file):
            if len(export.series.channels) > MAX_SENSORS:
                raise Unreadable(f"it has over {MAX_SENSORS} channels. Choose those that matter with --channel.")
        if (labels := labeller.label(file, export, own)) is None:
            own.append(f"left out, for {UNLABELLED}")
        else:
            if unknown := sum(end - start for start, end in labels.unknown):
                own.append(f"{unknown} rows are unknown, and enter no window")
            known_good = export.clock.rows_between(period) if export.clock and period else (0, 0)
            whole = LabelledSeries(f"{number:03d}-{file_name(as_path(file).stem)}", source, export.series, labels.spans)
            recording = Recording(
                whole, known_good=known_good, unknown=labels.unknown, path=as_path(file), rejected=labels.rejected
            )
            recordings.append(recording if preparing.step is None else _on_the_grid(recording, preparing.step, file))
        notes += notes_about(source, own)
    if options.any_channel:
        _require_channels(options.channels, list(seen))
    counted = labeller.finish(notes)
    if accounts is not None:
        accounts += counted
    return recordings


def _wanted(files: Sequence[Source], labelling: LabelOptions, notes: list[str]) -> Sequence[Source]:
    """The files to read. A pattern that fits none is a slip, which would silently change the labels."""
    paths = list(map(as_path, files))
    if labelling.only:
        if not (kept := [file for file in files if matches_any(as_path(file), labelling.only)]):
            raise HtsrError(f"The preset reads files such as {labelling.only[0]!r}, and there is none.")
        if len(kept) < len(files):
            notes.append(f"left out {len(files) - len(kept)} files: the preset reads only {some(labelling.only)}")
        files = kept
    elif labelling.causes and not any(matches_any(path, list(labelling.causes)) for path in paths):
        raise HtsrError("No file matches a cause's pattern. Patterns match the end of a path, such as 'valve1/*'.")
    require_matches("--faulty", labelling.faulty, paths)
    require_matches("--rough", labelling.rough, [*paths, *map(as_path, labelling.logs)])
    return files


def _require_channels(wanted: Sequence[str], seen: Sequence[str]) -> None:
    """Refuse a --channel that no file has."""
    for want in wanted:
        if not places_of(want, seen, seen) and not places_of(names.split_unit(want)[0], seen, seen):
            raise HtsrError(f"No file has readings of the channel {want!r}. `data inspect` lists a file's channels.")


def with_plain_channels(recording: Recording) -> Recording:
    """Take tags such as `<image>` out of the channels' names and units.

    Plots, tools, prompts and claims then all use a name that no tokenizer takes for a token of its own.
    """
    whole, series = recording.whole, recording.whole.series
    channels = list(map(without_tags, series.channels))
    if len(set(channels)) < len(set(series.channels)):
        raise HtsrError(f"{whole.source}: two channels differ only in their brackets. Rename one.")
    series = replace(
        series,
        channels=channels,
        units={without_tags(name): without_tags(unit) for name, unit in series.units.items()},
        bands={without_tags(name): band for name, band in series.bands.items()},
    )
    spans = [replace(span, channels=span.channels and list(map(without_tags, span.channels))) for span in whole.spans]
    return replace(recording, whole=replace(whole, series=series, spans=spans))


def _on_the_grid(recording: Recording, step: np.timedelta64, file: Source) -> Recording:
    with reading(file):
        series, bins = resample(recording.whole.series, step)

    def moved(start: int, end: int) -> Steps:
        return (int(bins[start:end].min()), int(bins[start:end].max()) + 1) if start < end else (0, 0)

    places = [(span, moved(span.start, span.end)) for span in recording.whole.spans]
    spans = merge_spans([replace(span, start=start, end=end) for span, (start, end) in places])
    return replace(
        recording,
        whole=replace(recording.whole, series=series, spans=spans),
        known_good=moved(*recording.known_good),
        unknown=[moved(*steps) for steps in recording.unknown],
        rejected=[moved(*steps) for steps in recording.rejected],
    )
