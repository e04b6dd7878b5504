"""Turn a table with a column of labels into a labelled series."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from htsr_npu.errors import HtsrError, UsageError
from htsr_npu.series.reader import as_numbers, read_table
from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.task.claim import canonical

# Never plotted, whichever of them is the label: a model would read its answer off them.
LABEL_COLUMNS = ("anomaly", "is_anomaly", "label", "fault")
OTHER_LABEL_COLUMNS = ("changepoint", "change_point")
LABEL_WORDS = {"true": 1, "yes": 1, "fault": 1, "anomaly": 1, "false": 0, "no": 0, "normal": 0, "ok": 0}


@dataclass(frozen=True)
class Labelling:
    """Where the labels are. The keys of `causes`, and `normal`, are patterns for the end of a file's path."""

    column: str | None = None
    causes: dict[str, str] = field(default_factory=dict)
    normal: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)

    def with_preset(self, name: str) -> "Labelling":
        presets = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text(encoding="utf-8"))
        if name.lower() not in presets:
            raise UsageError(f"There is no preset {name!r}. Choose one of {', '.join(presets)}.")
        preset = presets[name.lower()]
        causes = self.causes | {key: cause for key, cause in preset["causes"].items() if key not in self.causes}
        return Labelling(self.column, causes, self.normal + preset["normal"], self.channels)


def matches(path: Path, pattern: str) -> bool:
    return fnmatchcase(path.absolute().as_posix().casefold(), f"*/{pattern.casefold().lstrip('/')}")


def read_labelled(path: Path, source: str, labelling: Labelling, notes: list[str]) -> LabelledSeries | None:
    """None for a file that has no labels and is not declared normal. Appends to `notes`."""
    table = read_table(path)
    notes.extend(f"{source}: {note}" for note in table.notes)
    names = {canonical(name): name for name in table.cells.columns}
    wanted = (canonical(labelling.column),) if labelling.column else LABEL_COLUMNS
    found = [names[name] for name in wanted if name in names]
    if not found and not any(matches(path, pattern) for pattern in labelling.normal):
        notes.append(f"{source}: left out, for it has no column {' or '.join(wanted)}; see --label-column and --normal")
        return None
    try:
        if len(found) > 1:
            raise HtsrError(f"{' and '.join(found)} could each be the label; choose with --label-column")
        labels = {*wanted, *LABEL_COLUMNS, *OTHER_LABEL_COLUMNS}
        sensors = {key: name for key, name in names.items() if key not in labels}
        if missing := [name for name in labelling.channels if canonical(name) not in sensors]:
            raise HtsrError(f"there is no channel {missing[0]!r}; it has {', '.join(sensors.values())}")
        chosen = [sensors[canonical(name)] for name in labelling.channels] or list(sensors.values())
        series = _series(table.cells[chosen], source, notes)
        cause = next((name for pattern, name in labelling.causes.items() if matches(path, pattern)), None)
        spans = _spans(table.cells[found[0]], canonical(cause)) if found else []
    except HtsrError as error:
        raise HtsrError(f"{path}: {error}.") from None
    return LabelledSeries(source, source, series, spans)


def _series(cells: pd.DataFrame, source: str, notes: list[str]) -> Series:
    readings = {}
    for name in cells.columns:
        numbers = as_numbers(cells[name])
        if numbers.isna().all():
            notes.append(f"{source}: column {name!r} has no numbers and is not plotted")
            continue
        if gaps := int(numbers.isna().sum()):
            notes.append(f"{source}: {gaps} cells of {name!r} are not numbers and are drawn as gaps")
        readings[name] = numbers.to_numpy()
    if not readings:
        raise HtsrError("no column holds readings")
    return Series(list(readings), np.column_stack(list(readings.values())))


def _spans(column: "pd.Series[str]", cause: str | None) -> list[Span]:
    flags = as_numbers(column).fillna(column.str.casefold().map(LABEL_WORDS))
    if len(unclear := column[~flags.isin([0, 1])]):
        raise HtsrError(f"data row {unclear.index[0] + 1} has {unclear.iloc[0]!r} for {column.name}; use 0 or 1")
    edges = np.flatnonzero(np.diff(flags.to_numpy(dtype=int), prepend=0, append=0))
    return [Span(int(start), int(end), cause) for start, end in edges.reshape(-1, 2)]
