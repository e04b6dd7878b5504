"""What a user can tell the reader, and how the reader tells the user."""

from collections.abc import Mapping, Sequence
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
# Words of the notes that `Export.has_bad_readings` goes by.
ARE_GAPS, IS_LONG = "and are gaps", "the file is long"


@dataclass(frozen=True)
class ReadOptions:
    """`channels` are names or patterns, and none means all. `missing` are numbers that stand for no reading.

    `time_columns` and the keys of `columns` are names, or positions counted from 1. They replace the reader's guesses.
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


class Unreadable(ValueError):
    """Why a file cannot be read. Whoever opened the file adds its name."""

    def __init__(self, problem: str, line: int | np.integer | None = None) -> None:
        super().__init__(problem)
        self.line = line

    def about(self, path: object) -> str:
        return f"{path}{'' if self.line is None else f', line {self.line}'}: {self}"


def some(items: Sequence[object] | Lines, most: int = 5) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def on_lines(lines: Lines) -> str:
    return f"line{'s' * (len(lines) > 1)} {some(lines)}"
