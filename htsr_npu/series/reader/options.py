"""What a user can tell the reader, and how the reader tells the user."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal["point", "comma"]
Role = Literal["channel", "tag", "value", "unit", "quality", "ignore"]
ROLES: tuple[Role, ...] = get_args(Role)
Lines = NDArray[np.int64]
# Starts a note about something that was kept, and may be wrong.
WARNING = "warning: "
# What messages call a row of the table that is being read. `reading` sets it.
ROW_WORD: ContextVar[str] = ContextVar("row_word", default="line")
NoteKind = Literal["bad_readings", "long_table", "label_columns"]


class Note(str):
    """A note that code acts on. It is its text, and also says what `kind` it is and which `channel` it is about."""

    kind: NoteKind
    channel: str | None

    def __new__(cls, text: str, kind: NoteKind, channel: str | None = None) -> "Note":
        note = super().__new__(cls, text)
        note.kind, note.channel = kind, channel
        return note

    def __reduce__(self) -> tuple[type["Note"], tuple[str, NoteKind, str | None]]:
        return Note, (str(self), self.kind, self.channel)


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about an export, in place of the reader's guesses.

    `channels` are names or patterns, and none means all. `missing` are numbers that stand for no reading.
    `time_columns` and the keys of `columns` are names, or positions counted from 1. With `any_channel`, a file needs
    only one of the `channels`.
    """

    date_order: DateOrder | None = None
    decimal: Decimal | None = None
    sheet: str | None = None
    channels: Sequence[str] = ()
    missing: Sequence[float] = ()
    encoding: str | None = None
    time_columns: Sequence[str] = ()
    time_format: str | None = None
    columns: Mapping[str, Role] = field(default_factory=dict, hash=False)
    header_line: int | None = None
    any_channel: bool = False


class Unreadable(ValueError):
    """Why a file cannot be read. Whoever opened the file adds its name."""

    def __init__(self, problem: str, line: int | np.integer | None = None) -> None:
        super().__init__(problem)
        self.line = line

    def about(self, path: object) -> str:
        """The whole message, with the name of the file or DataFrame and the row."""
        return f"{path}{'' if self.line is None else f', {ROW_WORD.get()} {self.line}'}: {self}"


def some(items: Sequence[object] | Lines, most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def warnings_in(notes: Sequence[str]) -> list[str]:
    """The notes that are warnings, without their mark."""
    return [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]


def on_lines(lines: Lines) -> str:
    """Name some rows for a message, as in `lines 3, 7`."""
    return f"{ROW_WORD.get()}{'s' * (len(lines) > 1)} {some(lines)}"
