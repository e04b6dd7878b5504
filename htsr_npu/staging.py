"""Outputs appear whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from htsr_npu.errors import HtsrError


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HtsrError(f"{folder} already exists and is not an empty folder. Choose another --out, or remove it.")


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Give a temporary folder that becomes `target` if the block succeeds."""
    require_unused(target)
    target = target.resolve()
    staging = _temporary_name(target)
    staging.mkdir(parents=True)
    try:
        yield staging
        staging.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def replace_text(target: Path, text: str) -> None:
    staging = _temporary_name(target)
    try:
        staging.write_text(text, encoding="utf-8", errors="backslashreplace")
        staging.replace(target)
    finally:
        staging.unlink(missing_ok=True)


def file_name(text: str) -> str:
    """A user's name for something, as part of a file's name."""
    return re.sub(r"\W+", "_", text)[:40]


def _temporary_name(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.getpid()}.partial")
