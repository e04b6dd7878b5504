"""Ask a model about each overlapping window of a series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from htsr_npu._base.errors import HtsrError
from htsr_npu.analysis import confidence
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.data.explain import wordings
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import CallFailed, Reply
from htsr_npu.inference.request_options import with_extra_body
from htsr_npu.inference.service import Service, concurrently, with_pictures
from htsr_npu.series.learned.detector import Detector
from htsr_npu.series.measurements import measurements_of
from htsr_npu.series.plot import draw_all
from htsr_npu.task.claim import Claim, Event, Level, parse_claim
from htsr_npu.task.prompt import Prompt
from htsr_npu.tools.toolbox import ToolContext

MAX_WINDOWS = 5000
USUAL_WINDOW = 2000
# An edge that is read off a plot may be out by this share of the window.
EDGE_SLACK = 0.02
NO_READINGS = "there are no readings"
# A model takes the noise of a much shorter window, which averages out less, for a fault.
SHORTEST_SHARE = 0.25
TOO_SHORT = "there are too few rows, under a quarter of the shortest window that the model was trained on"
NOT_ASKED = "the command was stopped before it was answered"

_Job = tuple[tuple[int, int], list[dict[str, object]], ToolContext]


@dataclass(frozen=True)
class Window:
    """A stretch of steps, and the model's answer about it.

    A `problem` makes it unusable. It then has a `claim` only for those of its faults that can be placed. `probability`
    is that of a fault, and `suspected` says where one would be, if the model tells that of a normal window too.
    A claim that comes from the last normal running, and not from the answer, was known by the step `overruled`.
    """

    start: int
    end: int
    answer: str = ""
    claim: Claim | None = None
    problem: str | None = None
    probability: float | None = None
    suspected: Sequence[Event] = ()
    overruled: int | None = None

    @property
    def is_worth_asking_again(self) -> bool:
        """Whether its problem lies with the call or the answer, and not with the readings."""
        return self.problem not in (None, NO_READINGS, TOO_SHORT)

    @property
    def has_failed(self) -> bool:
        """Whether the model should have answered, and did not."""
        return self.is_worth_asking_again and not self.answer


def window_spans(aligned: AlignedSeries, size: int | None) -> list[tuple[int, int]]:
    """The steps of each window: as many as a series in training, every half window, and one more at the end.

    So a file that has grown keeps all its earlier windows but the last.
    """
    length, (shortest, longest) = len(aligned.series), aligned.equipment.lengths or (0, USUAL_WINDOW)
    size = min(length, size or max((each for each in aligned.equipment.windows if each <= length), default=longest))
    if size < shortest:
        aligned.warnings.append(f"A window has {size} steps, and the model never saw fewer than {shortest}.")
    starts = range(0, length - size, max(1, size // 2))
    if (count := len(starts) + 1) > MAX_WINDOWS:
        raise HtsrError(f"The file takes {count:,} windows, over the limit of {MAX_WINDOWS:,}. Pass --resample.")
    return [(start, start + size) for start in [*starts, length - size]]


def is_too_short(aligned: AlignedSeries, steps: int) -> bool:
    return steps < SHORTEST_SHARE * min(aligned.equipment.lengths or [0])


def question_level(aligned: AlignedSeries) -> Level:
    """The highest level of question that the model was trained on for this machine."""
    return max(aligned.equipment.levels, default="L4" if aligned.equipment.causes else "L2")


def query_windows(
    service: Service,
    model: Model,
    options: WindowOptions,
    aligned: AlignedSeries,
    spans: list[tuple[int, int]],
    windows: dict[tuple[int, int], Window],
    on_answer: Callable[[Window], None],
    on_call: Callable[[], None],
    advance: Callable[[int], None],
) -> None:
    """Ask about each span, and fill in `windows`. That has an entry for each span throughout, in case of a Ctrl-C.

    Where the service gives no log-probabilities, the options' `samples` give a window its probability.
    """
    card, chat, samples = model.card, model.chat_settings, options.samples
    language = options.language or [*card.languages, "en"][0]
    settings = with_extra_body(
        {"max_tokens": options.max_tokens, "temperature": 0, **confidence.SETTINGS}, model.options.extra_body
    )
    prompt = Prompt(card.prompt_template) if card.prompt_template else Prompt.load()
    level = question_level(aligned)
    recorded = [span for span in spans if not np.isnan(aligned.series.window(*span).values).all()]

    def request(span: tuple[int, int]) -> _Job:
        series = aligned.series.window(*span)
        plots = draw_all(series, card.plot or PlotSettings()) if prompt.shows_plot else []
        messages = prompt.messages(
            question=wordings(language)["questions"][level][0],
            level=level,
            length=len(series),
            channels=series.channels,
            causes=aligned.equipment.causes,
            language=language,
            plots=len(plots),
            measurements=measurements_of(series) if aligned.equipment.is_measured else None,
        )
        context = ToolContext(lambda: series, card.plot)
        return span, with_pictures(chat.opening(messages, language, context), plots), context

    def call(job: _Job) -> None:
        span, opening, context = job

        def answer(**changed: float) -> Window:
            on_call()
            return _read(span, chat.converse(service, opening, context, **(settings | changed)), level)

        try:
            window = answer()
            if samples and window.claim and window.probability is None:
                window = _with_votes(window, [answer(temperature=1) for _ in range(samples)])
            windows[span] = window
            on_answer(window)
        except CallFailed as failure:
            windows[span] = Window(*span, problem=f"the call failed: {failure}")

    windows |= {span: Window(*span, problem=NO_READINGS) for span in spans}
    windows |= {span: Window(*span, problem=NOT_ASKED) for span in recorded}
    for _ in concurrently(call, map(request, recorded), model.workers):
        advance(len(recorded))


def detect_windows(
    detector: Detector, aligned: AlignedSeries, spans: list[tuple[int, int]], advance: Callable[[int], None]
) -> list[Window]:
    """Have the learned detector judge each span."""
    windows = []
    for span in spans:
        if np.isnan((series := aligned.series.window(*span)).values).all():
            windows.append(Window(*span, problem=NO_READINGS))
        elif is_too_short(aligned, len(series)):
            windows.append(Window(*span, problem=TOO_SHORT))
        else:
            found = detector.detect(series, aligned.machine)
            suspected = [Event.model_validate(each) for each in found.events]
            window = _read(span, Reply(found.answer()), "L2")
            windows.append(replace(window, probability=found.probability, suspected=suspected))
        advance(len(spans))
    return windows


def _with_votes(window: Window, samples: Sequence[Window]) -> Window:
    """The share of faults among the usable samples."""
    if not (claims := [each.claim for each in samples if each.claim]):
        return window
    faults = [claim for claim in claims if claim.verdict == "fault"]
    return replace(window, probability=len(faults) / len(claims), suspected=(faults and faults[0].events) or ())


def _read(span: tuple[int, int], reply: Reply, level: Level) -> Window:
    """Read a reply's claim about a window, and say what makes it unusable."""
    claim = parse_claim(reply.text)
    problem = None
    length = span[1] - span[0]
    events = (claim.events if claim else None) or []
    placed = [event for event in events if event.start < length and event.end <= length * (1 + EDGE_SLACK)]
    if claim is None:
        problem = "the answer was cut off; raise --max-tokens" if reply.cut_off else "the answer holds no valid claim"
    elif claim.verdict == "fault" and not events and level != "L1":
        claim, problem = None, "the answer claims a fault, but not when"
    elif claim.verdict == "normal" and claim.urgency in ("schedule", "stop"):
        problem, claim = f"the answer says normal, and yet gives the urgency {claim.urgency}", None
    elif placed != events:
        claim = claim.model_copy(update={"events": placed}) if placed else None
        problem = "the answer claims a fault at steps that the window does not have"
    probability = confidence.fault_probability(reply.tokens, claim.verdict) if claim else None
    return Window(*span, reply.text, claim, problem, probability)
