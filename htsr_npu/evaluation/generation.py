"""Put a question set to a model. What it has answered before is not asked again."""

import io
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from PIL import Image

from htsr_npu._base.migrations import migrate_cached_reply
from htsr_npu._base.pictures import open_picture
from htsr_npu.evaluation.controls import Evidence
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.inference.cache import Cache, key_of
from htsr_npu.inference.chat import ChatSettings
from htsr_npu.inference.model import Model
from htsr_npu.inference.replies import CallFailed, Reply
from htsr_npu.inference.request_options import Settings, with_extra_body
from htsr_npu.inference.service import Service, concurrently, with_pictures
from htsr_npu.prompts.markup import blank_measurements
from htsr_npu.tools.toolbox import ToolContext

_Job = tuple[Service, str, list[dict[str, Any]], ToolContext]


@dataclass(frozen=True)
class SamplingOptions:
    """How a model is asked.

    No `temperature` leaves it to the service. With `allow_empty`, an empty reply is the model's own.
    """

    max_tokens: int
    temperature: float | None
    chat_settings: ChatSettings
    extra_body: Settings
    allow_empty: bool

    @property
    def settings(self) -> dict[str, Any]:
        return with_extra_body({"max_tokens": self.max_tokens, "temperature": self.temperature}, self.extra_body)


def ask_all(
    model: Model,
    connect: Callable[[], Service],
    question_set: QuestionSet,
    sampling: SamplingOptions,
    cache: Cache,
    advance: Callable[[int], None],
    blank: Collection[Evidence] = (),
) -> list[Reply | CallFailed]:
    """A reply for each case. An image that is `blank` is white, and measurements are empty.

    If anything is blank, tools find no readings, since they could give it away.
    `connect` may start a server, so it is called only if there is something to ask.
    """
    keys: list[str] = []
    outcomes: dict[str, Reply | CallFailed] = {}

    chat_settings, tools = sampling.chat_settings, sampling.chat_settings.fingerprint()

    def is_usable(known: Reply) -> bool:
        if question_set.reward and known.whole is None:
            return False
        return not known.is_empty or sampling.allow_empty

    def unanswered() -> Iterator[_Job]:
        sent: set[str] = set()
        for case, pictures in zip(question_set.cases, question_set.pictures(question_set.cases), strict=True):
            readings = case.readings.blanked() if blank and case.readings else case.readings
            context = ToolContext(readings, question_set.plot)
            opening = chat_settings.opening(case.messages, case.example.about.get("language"), context)
            if "measurements" in blank:
                opening = [each | {"content": blank_measurements(str(each["content"]))} for each in opening]
            messages = with_pictures(opening, list(map(_white_like, pictures)) if "image" in blank else pictures)
            # With tools, two series that look alike may still get different answers.
            tool_inputs = [*tools, not blank and question_set.readings_digest(case)] if tools else []
            keys.append(key := key_of(model.weights_key, messages, sampling.settings, *tool_inputs))
            if (known := cache.get(key, Reply, migrate_cached_reply)) and is_usable(known):
                outcomes[key] = known
            if key in outcomes or key in sent:
                advance(len(question_set.cases))
            else:
                sent.add(key)
                yield connect(), key, messages, context

    def call(job: _Job) -> Reply:
        service, key, messages, context = job
        reply = chat_settings.converse(
            service, messages, context, allow_empty=sampling.allow_empty, **sampling.settings
        )
        # At once, so that an interruption loses no answer that has arrived.
        if model.is_known:
            cache.put(key, asdict(reply))
        return reply

    for (_, key, *_), outcome in concurrently(call, unanswered(), model.workers):
        outcomes[key] = outcome
        advance(len(question_set.cases))
    return [outcomes[key] for key in keys]


def _white_like(picture: bytes) -> bytes:
    return _white(open_picture(picture).size)


@lru_cache(8)
def _white(size: tuple[int, int]) -> bytes:
    png = io.BytesIO()
    Image.new("RGB", size, "white").save(png, "PNG")
    return png.getvalue()
