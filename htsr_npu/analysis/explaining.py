"""Ask a language model once about each event that a detector has found, for its cause, channels and urgency."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.asking import WindowClient
from htsr_npu.analysis.events import MergedEvent, claimed_events
from htsr_npu.analysis.windows import NOT_ASKED, USUAL_WINDOW, Window, question_level
from htsr_npu.data.windows import LARGEST_FAULT_SHARE, LONG_FAULT_SHARES
from htsr_npu.datasets.card import Equipment
from htsr_npu.inference.cache import Cache
from htsr_npu.labels.steps import Steps, mask_of
from htsr_npu.prompts.markup import outside_the_tags
from htsr_npu.task.claim import Urgency, canonical

# Less than in training, since a detector notices a slow fault only some time after it began.
LARGEST_EVENT_SHARE = 0.75
# Of a window's steps outside the event, those that come before it.
SHARE_BEFORE = 2 / 3
SEES_NO_FAULT = "the model sees no fault there"


@dataclass(frozen=True)
class Explanation:
    """What the model said about an event, in its answer about this `window`. With a `problem`, all else is unknown."""

    window: Window
    problem: str | None = None
    cause: str | None = None
    channels: Sequence[str] = ()
    urgency: Urgency | None = None
    text: str | None = None


@dataclass
class Explanations:
    """The questions about one export's events, and the answers so far.

    `shown` is the export as the model sees it, or None if it cannot be shown. `events` and the `spans` of their windows
    are in its steps. `failure` says why a window has no answer.
    """

    shown: AlignedSeries | None
    events: Sequence[Steps]
    spans: Sequence[Steps]
    failure: str = NOT_ASKED
    _answers: dict[Steps, Window] = field(default_factory=dict)

    @classmethod
    def of(cls, events: Sequence[MergedEvent], screened: AlignedSeries, shown: AlignedSeries) -> "Explanations":
        """`events` are in the steps of `screened`, which is the same export as the detector saw it."""
        moved = [_moved(each, screened, shown) for each in events]
        length = len(shown.series)
        is_event, is_empty = mask_of(moved, length), np.asarray(np.isnan(shown.series.values).all(axis=1))
        sizes = _trained_sizes(shown.equipment, length)
        spans = [window_for(each, is_event, is_empty, sizes) for each in moved]
        return cls(_with_accepted_bands(shown, screened), moved, spans)

    @classmethod
    def without_the_model(cls, events: Sequence[MergedEvent], reason: str = NOT_ASKED) -> "Explanations":
        steps = [(each.start, each.end) for each in events]
        return cls(None, steps, steps, reason)

    def ask(self, client: WindowClient, cache: Cache | None = None) -> None:
        """The events stand whatever becomes of the model, so its failure is not raised. It is not tried again."""
        if self.shown is None:
            return
        try:
            client.ask(self.shown, list(dict.fromkeys(self.spans)), self._answers, cache)
        except HtsrError as error:
            client.failure = str(error)
            self.failure = f"the model could not be asked: {client.failure.rstrip('.')}"

    @property
    def found(self) -> list[Explanation]:
        """One for each event."""
        return [self._explanation(*each) for each in zip(self.events, self.spans, strict=True)]

    @property
    def failures(self) -> list[str]:
        """For each event that the model never got to answer about, the reason."""
        return [str(each.problem) for each in self.found if each.window.has_failed]

    @property
    def warnings(self) -> list[str]:
        if self.shown is None:
            return []
        has_causes = question_level(self.shown) >= "L3"
        return [*self.shown.warnings, *([] if has_causes else ["The model was not trained to name causes."])]

    def _explanation(self, event: Steps, span: Steps) -> Explanation:
        window = self._answers.get(span)
        if window is None or window.problem == NOT_ASKED:
            window = Window(*span, problem=self.failure)
        if window.problem or self.shown is None:
            return Explanation(window, window.problem)
        claims = claimed_events(window)
        overlaps = [min(each.end, event[1]) - max(each.start, event[0]) for each in claims]
        if max(overlaps, default=0) <= 0:
            return Explanation(window, SEES_NO_FAULT)
        claimed = claims[int(np.argmax(overlaps))].event
        if claimed.cause and claimed.cause not in map(canonical, self.shown.equipment.causes):
            return Explanation(window, f"the model names the cause {claimed.cause}, which it was not offered")
        offered = {canonical(name): name for name in self.shown.series.channels}
        return Explanation(
            window,
            cause=next((name for name in self.shown.equipment.causes if canonical(name) == claimed.cause), None),
            channels=[offered[name] for name in claimed.channels or [] if name in offered],
            urgency=window.claim.urgency if window.claim else None,
            text=outside_the_tags(window.answer).strip() or None,
        )


def window_for(event: Steps, is_event: np.ndarray, is_empty: np.ndarray, sizes: Sequence[int]) -> Steps:
    """The window over an event that is most like those of training. The masks are over all of the export's steps.

    In this order: it opens with normal running, the event is no sliver of it, it shows much of the event, and is short.
    """
    first, last = event
    faulty, empty = (np.append(0, np.cumsum(each)) for each in (is_event, is_empty))
    best = []
    for size in sizes:
        starts = np.arange(max(0, first - size + 1), min(first, len(is_event) - size) + 1)
        lead = max(1, round((1 - LARGEST_FAULT_SHARE) * size))
        is_led = (faulty[starts + lead] == faulty[starts]) & (2 * (empty[starts + lead] - empty[starts]) <= lead)
        inside = np.minimum(last, starts + size) - first
        is_sliver = inside < LONG_FAULT_SHARES[0] * size
        most = round(LARGEST_EVENT_SHARE * size)
        shown = most - np.abs(inside - most) if last - first > most else inside
        others = faulty[starts + size] - faulty[starts] - inside
        off_centre = np.abs(first - starts - SHARE_BEFORE * (size - shown))
        # A sliver is largest in the shortest window.
        demerits = [~is_led, is_sliver, -shown * ~is_sliver, np.full(len(starts), size), -shown, others, off_centre]
        index = np.lexsort(demerits[::-1])[0]
        best.append(([float(each[index]) for each in demerits], int(starts[index]), size))
    _, start, size = min(best)
    return start, start + size


def _trained_sizes(equipment: Equipment, length: int) -> list[int]:
    """The lengths of window that the model knows, or that of the export if it is shorter than all of them."""
    shortest, longest = equipment.lengths or (USUAL_WINDOW, USUAL_WINDOW)
    sizes = equipment.windows or np.geomspace(max(1, shortest), max(1, longest), 5).round().astype(int).tolist()
    return sorted({each for each in sizes if each <= length}) or [length]


def _moved(event: MergedEvent, screened: AlignedSeries, shown: AlignedSeries) -> Steps:
    first, last = np.searchsorted(screened.rising_steps, [event.start, event.end]).tolist()
    steps = shown.rising_steps
    first = min(first, len(steps) - 1)
    return int(steps[first]), int(steps[max(first, last - 1)]) + 1


def _with_accepted_bands(shown: AlignedSeries, screened: AlignedSeries) -> AlignedSeries:
    """A normal period in one of the machine's earlier exports sets the model's bands, as it did the detector's."""
    series = shown.series
    accepted = {
        name: band
        for name, band in screened.series.bands.items()
        if band != screened.equipment.bands.get(name)
        and name in series.bands
        and series.units.get(name) == screened.series.units.get(name)
    }
    return replace(shown, series=replace(series, bands=series.bands | accepted))
