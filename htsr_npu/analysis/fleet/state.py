"""What a fleet's folder keeps of each export from run to run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, Field

from htsr_npu._base.migrations import migrate_fleet_state
from htsr_npu.analysis.diagnosis import event_id
from htsr_npu.analysis.fleet.types import FileResult
from htsr_npu.analysis.memory import Visit
from htsr_npu.analysis.types import FaultEvent

MOST_GONE_EVENTS = 1000


@dataclass(frozen=True)
class GoneEvent:
    """An event that is no longer found. It gets its id again if it comes back."""

    id: str
    start: datetime | None
    end: datetime | None
    rows: tuple[int, int]
    cause: str | None


class State(BaseModel):
    """The `summary` holds while the export has this `stamp` and its machine's memory this digest, `inherited`.

    `visits` are the export's present content, after the earlier one that it replaced. `accepted` are the first and last
    seconds of its normal periods, and `has_the_period` says whether the latest run's is among them. The summary's
    `page` is relative to the fleet's folder. A screen's events were `explained_by` the model of that digest.
    """

    format_version: int = Field(default=2, le=2)
    stamp: str | None = None
    inherited: str = ""
    explained_by: str | None = None
    summary: FileResult | None = None
    visits: list[Visit] = []
    accepted: list[tuple[float, float]] = []
    has_the_period: bool = False
    gone: list[GoneEvent] = []

    @classmethod
    def read(cls, path: Path) -> "State":
        """Read an export's state. A damaged one counts as none, so that the export is analyzed again."""
        with suppress(OSError, ValueError):
            return cls.model_validate(migrate_fleet_state(json.loads(path.read_bytes())))
        return cls()

    def with_ids(self, events: Sequence[FaultEvent], identity: str) -> tuple[tuple[FaultEvent, ...], list[GoneEvent]]:
        """Give each event the id of an earlier one that it overlaps, of its own cause if there is one.

        Also returns the earlier events that are left over.
        """
        earlier: list[FaultEvent | GoneEvent] = [*(self.summary.events if self.summary else ()), *self.gone]
        earlier_ids = [each.id for each in earlier]
        free = [(old, *_edges(old)) for old in earlier]
        ids: dict[str, str] = {}
        for needs_the_cause in (True, False):
            for event in (each for each in events if each.id not in ids):
                start, end = _edges(event)
                overlapping = (each for each in free if each[1] <= end and each[2] >= start)
                match = next(
                    (each for each in overlapping if each[0].cause == event.cause or not needs_the_cause), None
                )
                if match:
                    ids[event.id] = match[0].id
                    free.remove(match)
        named = tuple(replace(each, id=ids.get(each.id) or event_id(identity, each.id, earlier_ids)) for each in events)
        return named, [
            GoneEvent(old.id, old.start, old.end, old.rows, old.cause) for old, *_ in free[:MOST_GONE_EVENTS]
        ]


def _edges(event: FaultEvent | GoneEvent) -> tuple[float, float]:
    if not (event.start and event.end):
        return event.rows[0], event.rows[1] - 1
    # Where the clocks go back, an event may end before it starts.
    first, last = sorted([event.start.timestamp(), event.end.timestamp()])
    return first, last
