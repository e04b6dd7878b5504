"""Which recordings the rows of a log are about."""

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from htsr_npu.series.reader.names import key


@dataclass(frozen=True)
class FileMatch:
    """`files` are those that a name stands for or, if it is not `sure`, those that it could stand for."""

    files: Sequence[Path]
    sure: bool = True


def files_named(written: Collection[str], files: Sequence[Path], log: Path) -> dict[str, FileMatch]:
    """A name is first taken as written, then in any letter case, then without its folders and suffix."""
    exact: dict[str, list[Path]] = {}
    folded: dict[str, list[Path]] = {}
    bare: dict[str, list[Path]] = {}
    for file in files:
        for tail in _tails(file):
            exact.setdefault(tail, []).append(file)
            folded.setdefault(tail.casefold(), []).append(file)
        bare.setdefault(key(file.stem), []).append(file)
    others = _neighbours(files, log)
    found: dict[str, FileMatch] = {}
    for name in written:
        if (text := _posix(name)) in exact:
            found[name] = FileMatch(exact[text], len(exact[text]) == 1)
        elif text and (text in others or _exists(text, files, log)):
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


def files_of_machine(name: str, files: Sequence[Path]) -> list[Path]:
    """`P-101` is the machine of `P-101.csv` and of `p_101_may.csv`. A bare number must be the whole name."""
    words = key(name)
    if words.isdecimal() or not words:
        return [file for file in files if key(file.stem) == words]
    # `Pump 1` is `pump1`, and is not `pump12`.
    pattern = "_?".join(re.findall(r"\d+|[^\d_]+", words))
    return [file for file in files if re.search(f"(^|_){pattern}(_|$)", key(file.stem))]


def files_beside(files: Sequence[Path]) -> list[Path]:
    """Those of the same kind in their folders. They are machines too, also when one file is read alone."""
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
