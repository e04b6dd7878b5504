"""What was changed in a site, and the one way to change it: all files or none, by rename, under a lock."""

import fcntl
import hashlib
import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from htsr_npu._base.errors import HtsrError

JOURNAL_FILE = ".htsr-npu-patches.json"
LOCK_SECONDS = 60


class _Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Content(_Stored):
    """A file's bytes and mode. uv can install a file as a symbolic link, and then `link` is where it led."""

    data: bytes
    mode: int
    link: str | None = None

    @classmethod
    def of(cls, file: Path) -> "Content":
        link = str(file.readlink()) if file.is_symlink() else None
        return cls(data=file.read_bytes(), mode=stat.S_IMODE(file.stat().st_mode), link=link)


class Change(_Stored):
    """One patched file: what it was, and how to tell that it is still as we left it."""

    before: Content
    after_sha256: str
    version: str = ""


class _Contents(_Stored):
    """`files` holds the originals. `unfinished` is there only while files are being replaced."""

    format_version: int = Field(default=1, le=1)
    files: dict[str, Change] = {}
    unfinished: dict[str, Change] = {}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Journal:
    """The record of the files that were patched in a site, with their originals."""

    def __init__(self, site: Path) -> None:
        self.site, self.path = site, site / JOURNAL_FILE
        try:
            contents = _Contents.model_validate_json(self.path.read_bytes()) if self.path.exists() else _Contents()
        except ValidationError:
            raise HtsrError(
                f"{self.path} is damaged or from a newer htsr-npu. Reinstall the patched packages, and delete it."
            ) from None
        self.files, self._unfinished = (
            {site / name: change for name, change in changes.items()}
            for changes in (contents.files, contents.unfinished)
        )

    def commit(self, new: Mapping[Path, Content], files: dict[Path, Change]) -> None:
        """Give the files in `new` their contents, and make `files` the record."""
        try:
            self._unfinished = {
                file: Change(before=Content.of(file), after_sha256=sha256(content.data))
                for file, content in new.items()
            }
            self._save()
            for file, content in new.items():
                _stage(file, content)
            for file in new:
                _publish(file)
        except OSError as error:
            self.roll_back()
            raise HtsrError(
                f"Nothing was changed, because {Path(error.filename or self.site).parent} cannot be written to: "
                f"{error.strerror}. Run this as the user who owns the environment, on a writable file system."
            ) from None
        self.files, self._unfinished = files, {}
        self._save()

    def roll_back(self) -> bool:
        """Undo a commit that did not finish, and say whether there was one."""
        unfinished, self._unfinished = self._unfinished, {}
        if not unfinished or not self.path.exists():
            return False
        for file, change in unfinished.items():
            if file.is_file() and sha256(file.read_bytes()) == change.after_sha256:
                _stage(file, change.before)
                _publish(file)
            with suppress(OSError):
                _staged(file).unlink()
        with suppress(OSError):
            self._save()
        return True

    def _save(self) -> None:
        if not self.files and not self._unfinished:
            if self.path.exists():
                self.path.unlink()
            return
        # Relative where they can be, so that an environment can be moved or copied.
        files, unfinished = (
            {
                str(file.relative_to(self.site) if file.is_relative_to(self.site) else file): c
                for file, c in each.items()
            }
            for each in (self.files, self._unfinished)
        )
        _stage(
            self.path,
            Content(data=_Contents(files=files, unfinished=unfinished).model_dump_json().encode(), mode=0o644),
        )
        _staged(self.path).replace(self.path)


@contextmanager
def locked(site: Path) -> Iterator[Journal]:
    """The site's journal, for this process alone. Locking the folder leaves no file, and a kill releases it."""
    handle, deadline = os.open(site, os.O_RDONLY), time.monotonic() + LOCK_SECONDS
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise HtsrError(f"Another process has been patching {site} for {LOCK_SECONDS} s. Try again after it.")
            time.sleep(0.05)
        yield Journal(site)
    finally:
        os.close(handle)


def _staged(file: Path) -> Path:
    return file.with_name(f".{file.name}.htsr-partial")


def _stage(file: Path, content: Content) -> None:
    staged = _staged(file)
    staged.unlink(missing_ok=True)
    if content.link and (original := file.parent / content.link).is_file() and original.read_bytes() == content.data:
        staged.symlink_to(content.link)
        return
    with staged.open("wb") as output:
        output.write(content.data)
        output.flush()
        os.fsync(output.fileno())
    staged.chmod(content.mode)


def _publish(file: Path) -> None:
    """By rename, because uv hard-links a file to its cache and to other environments."""
    for bytecode in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
        bytecode.unlink()
    _staged(file).replace(file)
