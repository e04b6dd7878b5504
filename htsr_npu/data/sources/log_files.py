"""Find which recordings the rows of a log are about, from the names of files or machines that it gives."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from htsr_npu.series.reader.formats import FORMATS
from htsr_npu.series.reader.names import key
from htsr_npu.series.reader.source import NamedFrame, Source

# No such folder exists. A DataFrame's name is matched as if it were a file's in there.
FRAMES_FOLDER = Path("/<DataFrames>")
FRAME_SUFFIX = ".frame"


@dataclass(frozen=True)
class FileMatch:
    """The recordings that one name in a log stands for.

    `files` are those that a name stands for or, if it is not `sure`, those that it could stand for.
    """

    files: Sequence[Path]
    sure: bool = True


def as_path(source: Source) -> Path:
    """The path that logs and patterns are matched against. The end of a DataFrame's name `pump 1.5` is no suffix."""
    if not isinstance(source, NamedFrame):
        return source
    path = FRAMES_FOLDER / source.label.lstrip("/")
    return path if path.suffix.lower() in ("", *FORMATS) else path.with_name(path.name + FRAME_SUFFIX)


def files_named(written: Collection[str], files: Sequence[Path], log: Path) -> dict[str, FileMatch]:
    """Match a log's names to files: as written, then in any letter case, then without folders and suffix."""
    exact: dict[str, list[Path]] = {}
    folded: dict[str, list[Path]] = {}
    bare: dict[str, list[Path]] = {}
    for file in files:
        for tail in _tails(file):
            exact.setdefault(tail, []).append(file)
            folded.setdefault(tail.casefold(), []).append(file)
        bare.setdefault(key(file.stem), []).append(file)
    others = _neighbours(files, log)
    # A DataFrame may have been loaded from the very file that the log names.
    frames = {key(file.stem) for file in files if file.is_relative_to(FRAMES_FOLDER)}
    found: dict[str, FileMatch] = {}
    for name in written:
        if (text := _posix(name)) in exact:
            found[name] = FileMatch(exact[text], len(exact[text]) == 1)
        elif text and key(PurePosixPath(text).stem) not in frames and (text in others or _exists(text, files, log)):
            found[name] = FileMatch([])
        elif text.casefold() in folded:
            found[name] = FileMatch(folded[text.casefold()], len(folded[text.casefold()]) == 1)
    # A file may have been copied out of its folder, but two folders' files of one name are not one file.
    taken = {file for each in found.values() for file in each.files}
    loose = {name: PurePosixPath(_posix(name)) for name in written if name not in found}
    for name, path in loose.items():
        stem = path.stem if path.suffix[1:].isalpha() else path.name
        fitting = bare.get(key(stem), []) if key(stem) else []
        has_twin = bool(fitting and path.parent.name) and (
            fitting[0] in taken or any(each.name == path.name and each != path for each in loose.values())
        )
        found[name] = FileMatch(fitting or files, len(fitting) == 1 and not has_twin)
    return found


def machines_named(written: Collection[str], files: Sequence[Path], log: Path) -> dict[str, FileMatch]:
    """Match a log's names of machines to all of their files, whether or not one file has just that name."""
    found = files_named(written, files, log)
    machines = {name: files_of_machine(name, files) for name in written}
    for name, own in machines.items():
        if own and found[name].sure:
            # Beside `P-101.csv`, `P-101-B.csv` is another machine's if the log names that one too.
            longer = [other for other in written if _is_longer_name(other, name)]
            own = [file for file in own if not any(file in machines[other] for other in longer)]
            own = list(dict.fromkeys([*found[name].files, *own]))
        if own:
            found[name] = FileMatch(own)
    return found


def _is_longer_name(other: str, name: str) -> bool:
    letters, others = (key(each).replace("_", "") for each in (name, other))
    return letters != others and letters in others


def files_of_machine(name: str, files: Sequence[Path]) -> list[Path]:
    """The files named after a machine: `P-101.csv` and `p_101_may.csv` for `P-101`. A number must be a whole name."""
    words = key(name)
    if words.isdecimal() or not words:
        return [file for file in files if key(file.stem) == words]
    # `Pump 1` is `pump1`, and is not `pump12`.
    pattern = "_?".join(re.findall(r"\d+|[^\d_]+", words))
    return [file for file in files if re.search(f"(^|_){pattern}(_|$)", key(file.stem))]


def files_beside(files: Sequence[Path]) -> list[Path]:
    """The files with the same suffix in the same folders. A log may name them even when one file is read alone."""
    kinds = {(file.parent, file.suffix) for file in files}
    return [each for folder, suffix in kinds for each in folder.glob(f"*{suffix}")]


def _posix(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").lstrip("/")


def _tails(file: Path) -> set[str]:
    parts = _posix(os.path.normpath(file.absolute())).split("/")
    tails = {"/".join(parts[start:]) for start in range(len(parts))}
    return tails | {tail.removesuffix(file.suffix) for tail in tails}


def _exists(name: str, files: Sequence[Path], log: Path) -> bool:
    """A name with folders may start at the log, or a little above the recordings."""
    folders = [log.parent, *(folder for file in files[:1] for folder in file.absolute().parents[:3])]
    with suppress(OSError):
        return any((folder / name).is_file() for folder in folders)
    return False


def _neighbours(files: Sequence[Path], log: Path) -> set[str]:
    """The names of the files beside the recordings, which a log may speak of though they are not being read."""
    found: set[str] = set()
    for folder in {file.parent for file in files}:
        with suppress(OSError):
            beside = [each for each in folder.iterdir() if each.is_file() and each.name != log.name]
            found |= {_posix(name) for each in beside for name in (each.name, each.stem)}
    return found
