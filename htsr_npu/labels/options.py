"""Say where an import's labels are, and read faults from a column of labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu.labels.causes import MAX_CAUSES, cause_key
from htsr_npu.labels.log_files import as_path, matches
from htsr_npu.labels.log_words import VOCABULARY, is_questioned
from htsr_npu.labels.logs import LogOptions
from htsr_npu.labels.presets import load_preset
from htsr_npu.series.reader import Export, LabelColumn, names
from htsr_npu.series.reader.numbers import split_known_number
from htsr_npu.series.reader.options import Unreadable
from htsr_npu.series.reader.sheets import distinct
from htsr_npu.series.reader.source import Source
from htsr_npu.series.series import Span

NORMAL_WORDS = VOCABULARY.words("label cells")["normal"]
FAULT_WORDS = VOCABULARY.words("label cells")["fault"]
# Fewer rows of a number other than 0 and 1 are more likely a slip than a kind of fault.
FEWEST_ROWS_OF_A_CLASS = 5
NAB_LABELS = Path("labels", "combined_windows.json")


@dataclass(frozen=True)
class LabelOptions:
    """Where an import's labels are: in a `column`, in `logs` of time ranges, or in the files' names.

    The keys of `causes`, and `normal`, `faulty`, `rough` and `only`, are patterns for the end of a file's path. A
    `faulty` file holds a fault somewhere, and the times of a `rough` file or log are not exact. If there are `only`
    patterns, other files are read only if a log names them. A column and a log add up, unless `log_overrides`. With
    `flags_only`, the column's classes are all just faults, and an empty cell continues the row before. Otherwise an
    empty cell among normal ones is refused, unless `empty_is_unknown`.
    """

    column: str | None = None
    causes: dict[str, str] = field(default_factory=dict)
    normal: list[str] = field(default_factory=list)
    logs: Sequence[Source] = field(default_factory=list)
    catalogue: Path | None = None
    log_options: LogOptions = field(default_factory=LogOptions)
    log_overrides: bool = False
    faulty: Sequence[str] = ()
    rough: Sequence[str] = ()
    only: Sequence[str] = ()
    flags_only: bool = False
    empty_is_unknown: bool = False

    def with_preset(self, name: str) -> "LabelOptions":
        """Add the patterns of a public dataset in presets.yaml. The user's own come first."""
        preset = load_preset(name)
        return replace(
            self,
            column=self.column or preset.column,
            causes=self.causes | {key: cause for key, cause in preset.causes.items() if key not in self.causes},
            normal=self.normal + preset.normal,
            only=preset.only,
            flags_only=preset.flags_only,
        )

    def with_nab_labels(self, paths: Sequence[Source]) -> "LabelOptions":
        """Add the labels of any copy of the Numenta Anomaly Benchmark among the paths, unless some JSON is given."""
        if any(as_path(log).suffix.lower() == ".json" for log in self.logs):
            return self
        found = (path / NAB_LABELS for path in paths if isinstance(path, Path))
        return replace(self, logs=[*self.logs, *(each for each in found if each.is_file())])

    def cause_of(self, path: Path) -> str | None:
        """The cause that a pattern gives to this file's faults."""
        return next((cause for pattern, cause in self.causes.items() if matches(path, pattern)), None)

    def is_normal(self, path: Path) -> bool:
        """Whether a pattern says that this file holds normal running."""
        return matches_any(path, self.normal)


def matches_any(path: Path, patterns: Sequence[str]) -> bool:
    return any(matches(path, pattern) for pattern in patterns)


def require_matches(flag: str, patterns: Sequence[str], paths: Sequence[Path]) -> None:
    """Refuse a pattern of this flag that fits none of the paths."""
    for pattern in patterns:
        if not any(matches(path, pattern) for path in paths):
            raise HtsrError(f"No file matches {flag} {pattern!r}. Patterns match the end of a path, as 'may/*' does.")


def column_spans(export: Export, wanted: str | None, flags_only: bool = False) -> list[Span] | None:
    """Read the faults in an export's label column. None if it has no such column.

    The column holds flags, or the name or number of each row's fault.
    """
    if (name := _label_column(export, wanted)) is None:
        return None
    column = export.labels[name]
    causes, codes = _flags(column) if flags_only else _classes(name, column)
    by_step = np.zeros(len(export.series), dtype=int)
    np.maximum.at(by_step, column.steps[column.steps >= 0], codes[column.steps >= 0])
    edges = np.flatnonzero(np.diff(by_step, prepend=0, append=0)).tolist()
    return [Span(start, end, causes[by_step[start] - 1]) for start, end in pairwise(edges) if by_step[start]]


def without_empty_labels(export: Export, wanted: str | None) -> tuple[Export, np.ndarray]:
    """The export without the empty cells of its label column, and which steps have only such cells.

    In a column that marks only its faults, empty cells mean normal, and stay.
    """
    is_empty = np.zeros(len(export.series), dtype=bool)
    if (name := _label_column(export, wanted)) is None:
        return export, is_empty
    column = export.labels[name]
    texts, which = distinct(column.cells)
    words = np.array([_word(text) for text in texts])
    is_filled = (words != "")[which]
    if is_filled.any() and not np.isin(words, NORMAL_WORDS).any():
        return export, is_empty
    is_empty[:] = True
    is_empty[column.steps[is_filled & (column.steps >= 0)]] = False
    kept = LabelColumn(column.cells.filter(is_filled), column.lines[is_filled], column.steps[is_filled])
    return replace(export, labels=export.labels | {name: kept}) if is_filled.any() else export, is_empty


def _label_column(export: Export, wanted: str | None) -> str | None:
    found = [name for name in export.labels if wanted and names.key(name) == names.key(wanted)]
    if not wanted:
        found = [name for name in export.labels if names.is_a(names.LABEL, name)]
    if len(found) > 1:
        raise Unreadable(f"{' and '.join(found)} could each be the label; choose with --label-column.")
    return next(iter(found), None)


def _flags(column: LabelColumn) -> tuple[list[str | None], np.ndarray]:
    texts, which = distinct(column.cells)
    words = np.array([_word(text) for text in texts])[which]
    latest = np.maximum.accumulate(np.where(words != "", np.arange(len(words)), 0))
    return [None], (~np.isin(words[latest], [*NORMAL_WORDS, ""])).astype(int)


def _classes(name: str, column: LabelColumn) -> tuple[list[str | None], np.ndarray]:
    """The causes, and for each row 0 or its cause's number."""
    texts, which = distinct(column.cells)
    words = [_word(text) for text in texts]
    rows: Counter[str] = Counter()
    for word, count in zip(words, np.bincount(which), strict=True):
        rows[word] += int(count)
    others = rows.keys() - {*NORMAL_WORDS, *FAULT_WORDS, ""}
    flags_faults = any(word in FAULT_WORDS for word in rows)
    for index, word in enumerate(words):
        if word.isdecimal():
            unclear = word in others and rows[word] < FEWEST_ROWS_OF_A_CLASS
        elif word:
            is_name = any(map(str.isalpha, word)) and not flags_faults and len(rows) <= MAX_CAUSES
            unclear = word not in (*NORMAL_WORDS, *FAULT_WORDS) and (not is_name or is_questioned(word))
        else:
            # Blank means normal only where nothing else does.
            unclear = any(each in NORMAL_WORDS for each in rows)
        if unclear:
            problem = f"{name} is {texts[index]!r}. Use 0 and 1 throughout, or `normal` and the faults' names."
            raise Unreadable(problem, column.lines[np.argmax(which == index)])
    faults = list(dict.fromkeys(word if others else "1" for word in words if word not in (*NORMAL_WORDS, "")))
    spelled = dict(zip(words[::-1], texts[::-1], strict=True))
    causes = [(f"fault_{word}" if word.isdecimal() else spelled[word]) if others else None for word in faults]
    numbers = [0 if word in (*NORMAL_WORDS, "") else 1 + faults.index(word if others else "1") for word in words]
    return causes, np.array(numbers)[which]


def _word(text: str) -> str:
    number = split_known_number(text)
    if number:
        whole = re.fullmatch(r"(\d+)(?:[.,]0*)?(?:e0)?", number[0])
        return str(int(whole[1])) if whole else number[0]
    return cause_key(text) if names.key(text) else ""
