"""Put a question set to a model. What it has answered before is not asked again."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from htsr_npu._base.pictures import open_picture
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.inference.cache import Cache, key_of
from htsr_npu.inference.chat import ChatSettings
from htsr_npu.inference.request_options import Settings, with_extra_body
from htsr_npu.inference.service import CallFailed, Reply, Service, concurrently, with_pictures
from htsr_npu.series.series import Series
from htsr_npu.tools.toolbox import ToolContext

PROBES = 3

_Job = tuple[Service, str, list[dict[str, Any]], ToolContext]


@dataclass(frozen=True)
class SamplingOptions:
    """How a model is asked.

    No `temperature` leaves it to the service. With `allow_empty`, an empty reply is the model's own.
    """

    max_tokens: int
    temperature: float | None
    chat_settings: ChatSettings = field(default_factory=ChatSettings)
    extra_body: Settings = field(default_factory=dict)
    allow_empty: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return with_extra_body({"max_tokens": self.max_tokens, "temperature": self.temperature}, self.extra_body)


@dataclass(frozen=True)
class ModelClient:
    """A model to put questions to.

    `connect` may start a server, so it is called only if there is something to ask.

    `weights` tells this model from any other. It is None for an endpoint, where a name may outlive its weights.
    """

    connect: Callable[[], Service]
    weights: str | None
    workers: int


def identify(client: ModelClient, question_set: QuestionSet, sampling: SamplingOptions, cache: Cache) -> str:
    """The key of this model's answers in the cache. An endpoint is known by its greedy answers to a few questions."""
    if client.weights is not None:
        return client.weights
    service, greedy = client.connect(), replace(sampling, temperature=0)
    # The same ones for every sample, so that a sample and the whole share their answers.
    cases = [case for case in question_set.sampled_from if case.has_its_pictures] or question_set.cases
    probes = cases[:: -(-len(cases) // PROBES)]
    asked = [
        with_pictures(case.example.messages, shown)
        for case, shown in zip(probes, question_set.pictures(probes), strict=True)
    ]
    # One at a time, since batching changes the last digits of a server's arithmetic.
    replies = [_try(service, messages, greedy) for messages in asked]
    answered = [(messages, reply) for messages, reply in zip(asked, replies, strict=True) if reply]

    def agrees(weights: str) -> bool:
        before = [(cache.get(key_of(weights, messages, greedy.settings), Reply), now) for messages, now in answered]
        return {_words(earlier) == _words(now) for earlier, now in before if earlier and not earlier.is_empty} == {True}

    name = key_of(service.endpoint.url, service.endpoint.model)
    known = cache.get(name, list[str]) or []
    if (weights := next(filter(agrees, known), None)) is None:
        weights = key_of(name, len(known))
        cache.put(name, [weights, *known])
    for messages, reply in answered:
        cache.put(key_of(weights, messages, greedy.settings), asdict(reply))
    return weights


def _words(reply: Reply) -> str:
    return reply.text or reply.thinking


def _try(service: Service, messages: Sequence[Any], sampling: SamplingOptions) -> Reply | None:
    try:
        return service.chat(messages, lambda reply: reply, sampling.allow_empty, **sampling.settings)
    except CallFailed:
        return None


def ask_all(
    client: ModelClient,
    weights: str,
    question_set: QuestionSet,
    sampling: SamplingOptions,
    cache: Cache,
    advance: Callable[[int], None],
    blank: bool = False,
) -> list[Reply | CallFailed]:
    """A reply for each case. With `blank`, every picture is white, and tools find no readings."""
    keys: list[str] = []
    outcomes: dict[str, Reply | CallFailed] = {}

    chat_settings, tools = sampling.chat_settings, sampling.chat_settings.fingerprint()

    def is_usable(known: Reply) -> bool:
        if question_set.reward and known.whole is None:
            return False
        return not known.is_empty or bool(sampling.allow_empty and known.ending)

    def unanswered() -> Iterator[_Job]:
        sent: set[str] = set()
        for case, pictures in zip(question_set.cases, question_set.pictures(question_set.cases), strict=True):
            readings = _emptied(case.readings) if blank and case.readings else case.readings
            context = ToolContext(readings, question_set.plot)
            opening = chat_settings.opening(case.example.messages, case.example.about.get("language"), context)
            messages = with_pictures(opening, list(map(_white_like, pictures)) if blank else pictures)
            # With tools, two series that look alike may still get different answers.
            tool_inputs = [*tools, not blank and question_set.readings_digest(case)] if tools else []
            keys.append(key := key_of(weights, messages, sampling.settings, *tool_inputs))
            if (known := cache.get(key, Reply)) and is_usable(known):
                outcomes[key] = known
            if key in outcomes or key in sent:
                advance(len(question_set.cases))
            else:
                sent.add(key)
                yield client.connect(), key, messages, context

    def call(job: _Job) -> Reply:
        service, key, messages, context = job
        reply = chat_settings.converse(
            service, messages, context, allow_empty=sampling.allow_empty, **sampling.settings
        )
        # At once, so that an interruption loses no answer that has arrived.
        cache.put(key, asdict(reply))
        return reply

    for (_, key, *_), outcome in concurrently(call, unanswered(), client.workers):
        outcomes[key] = outcome
        advance(len(question_set.cases))
    return [outcomes[key] for key in keys]


def _emptied(readings: Callable[[], Series]) -> Callable[[], Series]:
    def read() -> Series:
        series = readings()
        return replace(series, values=np.full_like(series.values, np.nan))

    return read


def _white_like(picture: bytes) -> bytes:
    return _white(open_picture(picture).size)


@lru_cache(8)
def _white(size: tuple[int, int]) -> bytes:
    png = io.BytesIO()
    Image.new("RGB", size, "white").save(png, "PNG")
    return png.getvalue()
