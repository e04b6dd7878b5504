"""The exports that several paths, folders and DataFrames stand for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.keywords import sources_of
from htsr_npu.data.sources.paths import find_sources
from htsr_npu.series.reader.source import NamedFrame, Source


@dataclass(frozen=True)
class NamedSource:
    """An export, and its path within the folder that holds all of them."""

    name: str
    source: Source

    @property
    def file(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def identity(self) -> str:
        """What stays the same from run to run, whichever other exports there are."""
        return str(self.file or self.name)

    @property
    def stamp(self) -> tuple[int, ...] | None:
        """What changes with the content. A DataFrame has none."""
        found = self.file and self.file.stat()
        return (found.st_size, found.st_mtime_ns, found.st_ctime_ns) if found else None


def is_several(given: object) -> bool:
    """Whether a call's source is a sequence, a mapping or a folder, and not one export."""
    if isinstance(given, str | os.PathLike):
        return Path(given).is_dir()
    return isinstance(given, Sequence | Mapping)


def exports_in(given: object, logs: Sequence[Source] = (), without: Path | None = None) -> list[NamedSource]:
    """Walk the folders, leaving out the `logs` and the folder `without`. A missing file stays, to fail by itself."""
    found: dict[object, Source] = {}
    for each in sources_of(given):
        if isinstance(each, NamedFrame):
            found[each.label] = each
            continue
        files = find_sources([each], logs).exports if each.is_dir() else [Path(os.path.normpath(each.absolute()))]
        found |= {file.resolve(): file for file in files if isinstance(file, Path) and not _is_output(file, without)}
    if not found:
        raise HtsrError("There is no export among these paths.")
    folders = [each.parent for each in found.values() if isinstance(each, Path)]
    root = os.path.commonpath(folders) if folders else ""
    return [
        NamedSource(each.relative_to(root).as_posix() if isinstance(each, Path) else each.label, each)
        for each in found.values()
    ]


def _is_output(file: Path, folder: Path | None) -> bool:
    """The exports may lie in the output's own folder, beside its tables of events."""
    return folder is not None and file.resolve().parent == folder.resolve() and file.match("events*.csv")
