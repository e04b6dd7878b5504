"""Make a dataset from a user's labelled files: read them, group them by machine, split, crop and write them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import require_unused
from htsr_npu._base.wording import short_list
from htsr_npu.data.cropping import CropOptions, Pieces, split_families, split_files
from htsr_npu.data.equipment import band_name, equipment_of, group_by_equipment, mixed_units, ranges_of, with_bands
from htsr_npu.data.groups import SplitOptions, with_splits
from htsr_npu.data.questions import QuestionOptions, make_questions, supports
from htsr_npu.data.sources.easyr1 import ImageQuestions, read_easyr1
from htsr_npu.data.sources.longts import read_longts
from htsr_npu.data.sources.paths import Sources, find_sources
from htsr_npu.data.splits import split_groups
from htsr_npu.data.subject import Job, SeriesWithQuestions
from htsr_npu.data.training_content import readings_marked
from htsr_npu.data.writer import DatasetContents, WriteOptions, write_dataset
from htsr_npu.datasets.card import Equipment
from htsr_npu.datasets.splits import SPLITS
from htsr_npu.labels.accounts import summary
from htsr_npu.labels.causes import CATALOGUE_FILE, Catalogue
from htsr_npu.labels.options import LabelOptions
from htsr_npu.labels.recordings import PrepareOptions, Recording, read_recordings, with_plain_channels
from htsr_npu.series.plot import lanes_in
from htsr_npu.series.reader.options import WARNING
from htsr_npu.series.reader.source import Source
from htsr_npu.series.series import LabelledSeries, Series
from htsr_npu.task.claim import MAX_EVENTS, Level

EASYR1 = "easyr1"
MANY_CAUSES, MANY_LENGTHS = 30, 10


@dataclass
class _Plan:
    """The dataset so far."""

    question_options: QuestionOptions
    rng: np.random.Generator
    jobs: dict[str, list[Job]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    files: dict[str, dict[str, None]] = field(default_factory=lambda: {split: {} for split in SPLITS})
    equipment: dict[str, Equipment] = field(default_factory=dict)
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def write_imported_dataset(
    paths: Sequence[Source],
    out: Path,
    labelling: LabelOptions,
    *,
    preparing: PrepareOptions | None = None,
    cropping: CropOptions | None = None,
    image_folder: Path | None = None,
    seed: int = 0,
    question_options: QuestionOptions | None = None,
    output: WriteOptions | None = None,
    splitting: SplitOptions | None = None,
) -> dict[str, Any]:
    """Write the dataset and return its manifest, whose `origin.notes` says what was left out or assumed.

    `origin.logs` counts what became of each log's rows.
    """
    require_unused(out)
    preparing, cropping, output = preparing or PrepareOptions(), cropping or CropOptions(), output or WriteOptions()
    plan, catalogue = (
        _Plan(question_options or QuestionOptions(), np.random.default_rng(seed)),
        Catalogue(labelling.catalogue),
    )
    sources = find_sources(paths, labelling.logs)
    accounts: list[dict[str, Any]] = []
    recordings = whole_recordings(sources, labelling.with_nab_labels(paths), preparing, catalogue, plan.notes, accounts)
    has_faults = cropping.injected or any(each.whole.spans for each in recordings)
    if any(each["left_out"] for each in accounts) and not has_faults:
        problem = "No fault is left to learn from."
        raise HtsrError("\n".join([problem, *map(summary, accounts), *_for_a_refusal(plan.notes)]))
    if preparing.normal_period and not any(start < end for start, end in (each.known_good for each in recordings)):
        raise HtsrError(f"No readings lie within --normal-period {' '.join(preparing.normal_period)}.")

    given, benchmark = dict(catalogue.bands), []
    mixed = mixed_units([each for each in recordings if not each.family])
    for channel, units in mixed.items():
        listed = short_list([f"{unit} ({source})" for unit, source in units.items()])
        plan.notes.append(
            f"{WARNING}{channel} is in {listed}. They are converted to the commonest unit, and files that cannot be "
            "are kept as different machines."
        )
    exports: list[Recording] = []
    for name, members in group_by_equipment(recordings, bool(preparing.options.channels)).items():
        members = [replace(each, equipment=name) for each in with_bands(members, given, mixed)]
        plan.equipment[name] = equipment = equipment_of(members)
        if members[0].family:
            benchmark += members
            continue
        exports += members
        catalogue.bands |= {
            band_name(each, equipment.units.get(each), mixed): band for each, band in equipment.bands.items()
        }
        _note_size(members[0].whole.source, equipment, lanes_in(output.plot), plan.notes)
    splitting = splitting or SplitOptions()
    if not exports and (cropping.injected or splitting.group or any(splitting.named.values())):
        problem = "--inject, --group, --val and --test are for exports of readings, and none has labels."
        raise HtsrError("\n".join([problem, *_for_a_refusal(plan.notes)]))
    exports = with_splits(exports, splitting, cropping.whole, plan.rng, plan.notes)
    # A file belongs to its split even if no window is drawn from it, and a backtest of that split runs over it.
    for each in exports:
        if each.split:
            plan.files[each.split][each.whole.source] = None
    for name in dict.fromkeys(str(each.equipment) for each in exports):
        _add_equipment(plan, name, [each for each in exports if each.equipment == name], cropping)
    _add_pieces(plan, split_families(benchmark, cropping, plan.rng, plan.notes))
    _add_image_questions(plan, read_easyr1(sources.easyr1, image_folder, plan.notes))
    if unknown := [word for word, urgency in catalogue.urgencies.items() if urgency is None]:
        plan.notes.append(
            f"say what the urgencies {short_list(unknown)} mean in {CATALOGUE_FILE}, and pass it as --catalogue"
        )
    if empty := [split for split in SPLITS if not plan.jobs[split]]:
        problem = f"Nothing is left for {' or '.join(empty)}. It takes 3 labelled files, or one of 5 windows' length."
        raise HtsrError("\n".join([problem, *_for_a_refusal(plan.notes)]))

    origin = {
        "files": {split: list(files) for split, files in plan.files.items()},
        "logs": accounts,
        "notes": plan.notes,
    }
    sizes = {split: len(jobs) for split, jobs in plan.jobs.items()}
    extras = {CATALOGUE_FILE: catalogue.as_yaml()}
    contents = DatasetContents(plan.jobs, sizes, plan.equipment, origin, extras, plan.marks)
    return write_dataset(out, contents, seed, output)


def whole_recordings(
    sources: Sources,
    labelling: LabelOptions,
    preparing: PrepareOptions,
    catalogue: Catalogue,
    notes: list[str],
    accounts: list[dict[str, Any]] | None = None,
) -> list[Recording]:
    """Read all exports and LongTS-Industrial series with their labels, before any is cropped."""
    recordings = read_recordings(sources.exports, labelling, preparing, catalogue, notes, accounts)
    for number, index in enumerate(sources.longts):
        for each in read_longts(index, catalogue, notes):
            recordings.append(replace(each, whole=replace(each.whole, id=f"longts{number}-{each.whole.id}")))
    return list(map(with_plain_channels, recordings))


def _for_a_refusal(notes: list[str]) -> list[str]:
    """The notes to show with an error: the last few, and every warning."""
    return [note for note in notes[:-10] if note.startswith(WARNING)] + notes[-10:]


def _note_size(source: str, equipment: Equipment, lanes: int, notes: list[str]) -> None:
    if (count := len(equipment.channels)) > lanes:
        notes.append(
            f"{source}: its {count} channels take {-(-count // lanes)} plots a question; --channel chooses fewer"
        )
    if len(equipment.causes) > MANY_CAUSES:
        notes.append(f"{source}: prompts list {len(equipment.causes)} causes; merge some in {CATALOGUE_FILE}")


def _add_equipment(plan: _Plan, name: str, members: list[Recording], cropping: CropOptions) -> None:
    """Add the windows of one kind of machine, and record for the card how its normal running looks."""
    pieces, trained = split_files(members, cropping, plan.rng, plan.notes)
    plan.marks[name] = readings_marked(trained)
    _add_pieces(plan, pieces)
    equipment, train = plan.equipment[name], [each.whole for each in pieces[SPLITS[0]]]
    equipment.variation = train[0].series.variation if train else {}
    lengths = {len(each.series) for each in train if not each.is_rough}
    equipment.windows = sorted(lengths) if len(lengths) <= MANY_LENGTHS else []
    equipment.ranges = ranges_of([each.series for each in train if not each.spans])
    if dead := [each.whole.source for each in members if np.isnan(each.whole.series.values).all(axis=0).any()]:
        plan.notes.append(f"{short_list(dead, 3)}: a channel has no readings, and its lane is empty")
    if not any(each.whole.spans for found in pieces.values() for each in found):
        plan.notes.append(f"{WARNING}{name}: no window has a fault. --inject makes some up.")
    for split in SPLITS[1:]:
        if any(each.injected for each in pieces[split]):
            plan.notes.append(
                f"{WARNING}{name}: {split} has no real fault, and gets injected ones. "
                "Its scores do not say whether real faults are found."
            )


def _add_pieces(plan: _Plan, pieces: Pieces) -> None:
    every = [each for members in pieces.values() for each in members]
    for name in dict.fromkeys(str(each.equipment) for each in every):
        faulty = [each.whole for each in every if each.equipment == name and each.whole.spans]
        if lacking := [level for level, share in _shares(faulty, plan.question_options).items() if not share]:
            needed = "a cause" if "L3" in lacking else "an urgency"
            plan.notes.append(f"{name}: {' and '.join(lacking)} not asked, for no fault has {needed}")
        for split, members in pieces.items():
            own = [each for each in members if each.equipment == name]
            shares = _shares([each.whole for each in own if each.whole.spans] or faulty, plan.question_options)
            for each in own:
                if len(each.whole.spans) > MAX_EVENTS:
                    raise HtsrError(
                        f"{each.whole.source} has over {MAX_EVENTS} faults, so it must be cut into windows."
                    )
                chance = plan.rng.random()
                levels = [
                    level
                    for level, share in shares.items()
                    if (supports(each.whole, level) if each.whole.spans else chance < share)
                ]
                if levels:
                    question_options, seed = (
                        replace(plan.question_options, levels=levels),
                        int(plan.rng.integers(1 << 62)),
                    )
                    plan.jobs[split].append(
                        partial(_subject, each, plan.equipment[name].causes, question_options, seed)
                    )
                    plan.files[split][each.whole.source] = None


def _shares(faulty: Sequence[LabelledSeries], question_options: QuestionOptions) -> dict[Level, float]:
    """The share of faulty series that can be asked about at each level.

    A normal series is asked about as often, or the level would give the verdict away.
    """
    return {
        level: float(np.mean([supports(each, level) for each in faulty] or [level < "L3"]))
        for level in question_options.levels
    }


def _subject(piece: Recording, causes: list[str], question_options: QuestionOptions, seed: int) -> SeriesWithQuestions:
    questions = make_questions(piece.whole, question_options, np.random.default_rng(seed))
    pictures = [piece.picture] if piece.picture else []
    return SeriesWithQuestions(
        piece.whole, str(piece.equipment), causes, questions, pictures, piece.group, piece.injected
    )


def _add_image_questions(plan: _Plan, found: list[ImageQuestions]) -> None:
    """Add questions that came with images. They keep their files' splits, and a missing split is drawn from train."""
    events = (event for each in found for question in each.questions for event in question.truth.get("events", []))
    causes = sorted({event["cause"] for event in events if "cause" in event})
    plan.equipment[EASYR1] = Equipment(causes=causes)
    named = {each.split for each in found} - {"train"}
    spare = [each for each in found if each.split in (None, "train")]
    drawn = split_groups([each.questions[0].truth["verdict"] == "fault" or None for each in spare], plan.rng)
    splits = {each.key: "train" if split in named else split for each, split in zip(spare, drawn, strict=True)}
    for each in found:
        if questions := [question for question in each.questions if question.level in plan.question_options.levels]:
            split = splits.get(each.key) or str(each.split)
            no_readings = Series([], np.empty((questions[0].truth["length"], 0)))
            labelled = LabelledSeries(f"{EASYR1}-{each.key}", each.source, no_readings, [])
            plan.jobs[split].append(partial(SeriesWithQuestions, labelled, EASYR1, causes, questions, each.pictures))
            plan.files[split][each.source.rpartition(", row")[0]] = None
