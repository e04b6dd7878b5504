"""Where a table comes from, a file or a DataFrame, and how messages name it and its rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.series.reader.options import ROW_WORD, Unreadable


@dataclass(frozen=True, eq=False)
class NamedFrame:
    """A caller's DataFrame, with the name that stands in for a file's. `str()` of it is how messages call it."""

    frame: pd.DataFrame
    name: str | None = None

    @property
    def label(self) -> str:
        """What a dataset records as its source."""
        return self.name or "DataFrame"

    def __str__(self) -> str:
        return "the DataFrame" if self.name is None else f"the DataFrame {self.name!r}"


Source = Path | NamedFrame
# What a caller may pass for a table.
SourceLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | NamedFrame


def as_source(given: object, name: str | None = None) -> Source:
    """A path or a DataFrame in the one form that the reader takes. `name` is for a DataFrame."""
    if isinstance(given, NamedFrame):
        return given
    if isinstance(given, pd.Series):
        given = given.to_frame("value" if given.name is None else given.name)
    if isinstance(given, pd.DataFrame):
        return NamedFrame(given, name)
    if isinstance(given, str | os.PathLike):
        return Path(given)
    raise UsageError(f"Give a file's path or a pandas DataFrame, and not a {type(given).__name__}.")


@contextmanager
def reading(path: SourceLike) -> Iterator[None]:
    """Name this file or DataFrame in the block's errors. A file has lines from 1, and a DataFrame rows from 0."""
    source = as_source(path)
    token = ROW_WORD.set("row" if isinstance(source, NamedFrame) else "line")
    try:
        yield
    except Unreadable as problem:
        raise HtsrError(problem.about(source)) from None
    finally:
        ROW_WORD.reset(token)
