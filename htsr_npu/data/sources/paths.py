"""Sort the paths that a user gives into kinds of source."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.sources.easyr1 import is_easyr1
from htsr_npu.series.reader.formats import FORMATS
from htsr_npu.series.reader.source import NamedFrame, Source

# In a folder. A file that is named outright may have any suffix.
SUFFIXES = tuple(FORMATS)
NAB_LABELS = Path("labels", "combined_windows.json")


@dataclass(frozen=True)
class Sources:
    """The inputs of an import, by the reader that each needs."""

    exports: list[Source] = field(default_factory=list)
    longts: list[Path] = field(default_factory=list)
    easyr1: list[Path] = field(default_factory=list)
    nab_labels: list[Path] = field(default_factory=list)


def find_sources(paths: Sequence[Source], logs: Sequence[Source]) -> Sources:
    """Walk the folders among `paths`, and sort what is found by kind. The `logs` are not taken for exports."""
    sources, seen = Sources(), {log.resolve() for log in logs if isinstance(log, Path)}
    for path in paths:
        if isinstance(path, NamedFrame):
            sources.exports.append(path)
            continue
        if not path.exists():
            raise HtsrError(f"{path} does not exist.")
        if not (files := _files_under(path) if path.is_dir() else [path]):
            raise HtsrError(f"There is no {', '.join(SUFFIXES)} or LongTS-Industrial test.jsonl file under {path}.")
        if (path / NAB_LABELS).is_file():
            sources.nab_labels.append(path / NAB_LABELS)
        for file in files:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                whole = Path(os.path.normpath(file.absolute()))
                if is_easyr1(file):
                    sources.easyr1.append(whole)
                elif file.suffix == ".jsonl":
                    sources.longts.append(whole)
                else:
                    sources.exports.append(whole)
    return sources


def _files_under(folder: Path) -> list[Path]:
    found = [file for file in sorted(folder.rglob("*")) if file.is_file() and not _is_hidden(file.relative_to(folder))]
    pictured = [file for file in found if file.suffix == ".jsonl" and is_easyr1(file)]
    indexes = [file for file in found if file.name == "test.jsonl" and file not in pictured]
    # The CSV files beside such an index are read through it.
    theirs = [index.parent.parent for index in indexes]
    # A dataset of ours may have been written among its sources.
    theirs += [file.parent for file in found if file.name == "htsr.json" and file.parent != folder]
    tables = [file for file in found if file.suffix.lower() in SUFFIXES and not any(map(file.is_relative_to, theirs))]
    return indexes + pictured + tables


def _is_hidden(path: Path) -> bool:
    """Whether a file is one of a system's own. Excel leaves `~$name.xlsx` beside an open workbook."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
