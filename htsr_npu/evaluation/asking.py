"""Put an exam's questions to a model. What it has answered before is not asked again."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from htsr_npu.evaluation.cache import Cache, key_of
from htsr_npu.evaluation.cases import Case, Exam
from htsr_npu.evaluation.service import CallFailed, Reply, Service, concurrently, with_pictures

PROBES = 3


@dataclass(frozen=True)
class Sampling:
    """No `temperature` leaves it to the service."""

    max_tokens: int
    temperature: float | None

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Candidate:
    """`connect` may start a server, so it is called only if there is something to ask.

    `weights` tells this model from any other. It is None for an endpoint, where a name may outlive its weights.
    """

    connect: Callable[[], Service]
    weights: str | None
    workers: int


def weights_in(folder: Path) -> str:
    """Reading 16 GB to hash it would take longer than many an evaluation."""
    files = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".jinja"))
    return key_of([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def identify(candidate: Candidate, exam: Exam, sampling: Sampling, cache: Cache) -> str:
    """An endpoint's weights are known by its greedy answers to a few of the questions."""
    if candidate.weights is not None:
        return candidate.weights
    service, greedy = candidate.connect(), Sampling(sampling.max_tokens, 0)
    probes = exam.cases[:: -(-len(exam.cases) // PROBES)]
    asked = [
        with_pictures(case.example.messages, shown) for case, shown in zip(probes, exam.pictures(probes), strict=True)
    ]
    # One at a time, since batching changes the last digits of a server's arithmetic.
    replies = [_try(service, messages, greedy) for messages in asked]
    answered = [(messages, reply) for messages, reply in zip(asked, replies, strict=True) if reply]

    def agrees(weights: str) -> bool:
        before = [
            (cache.entries.get(key_of(weights, messages, greedy.settings)), reply) for messages, reply in answered
        ]
        return {earlier["text"] == reply.text for earlier, reply in before if earlier} == {True}

    name = key_of(service.endpoint.url, service.endpoint.model)
    known = cache.entries.get(name, [])
    if (weights := next(filter(agrees, known), None)) is None:
        weights = key_of(name, len(known))
        cache.put(name, [weights, *known])
    for messages, reply in answered:
        cache.put(key_of(weights, messages, greedy.settings), asdict(reply))
    return weights


def _try(service: Service, messages: Sequence[Any], sampling: Sampling) -> Reply | None:
    try:
        return service.chat(messages, lambda reply: reply, **sampling.settings)
    except CallFailed:
        return None


def ask_all(
    candidate: Candidate,
    weights: str,
    exam: Exam,
    sampling: Sampling,
    cache: Cache,
    advance: Callable[[int], None],
    blank: bool = False,
) -> list[Reply | CallFailed]:
    """A reply for each case. With `blank`, every picture is white."""
    keys: list[str] = []
    failures: dict[str, CallFailed] = {}

    def unanswered() -> Iterator[tuple[Service, str, list[dict[str, Any]]]]:
        sent: set[str] = set()
        for case, pictures in zip(exam.cases, exam.pictures(exam.cases), strict=True):
            messages = _messages(case, pictures, blank)
            keys.append(key := key_of(weights, messages, sampling.settings))
            if key in cache.entries or key in sent:
                advance(len(exam.cases))
            else:
                sent.add(key)
                yield candidate.connect(), key, messages

    def call(job: tuple[Service, str, list[dict[str, Any]]]) -> Reply:
        return job[0].chat(job[2], lambda reply: reply, **sampling.settings)

    for (_, key, _), outcome in concurrently(call, unanswered(), candidate.workers):
        if isinstance(outcome, CallFailed):
            failures[key] = outcome
        else:
            cache.put(key, asdict(outcome))
        advance(len(exam.cases))
    return [failures.get(key) or Reply(**cache.entries[key]) for key in keys]


def _messages(case: Case, pictures: list[bytes], blank: bool) -> list[dict[str, Any]]:
    return with_pictures(
        case.example.messages, [_white(Image.open(io.BytesIO(each)).size) for each in pictures] if blank else pictures
    )


@lru_cache(8)
def _white(size: tuple[int, int]) -> bytes:
    png = io.BytesIO()
    Image.new("RGB", size, "white").save(png, "PNG")
    return png.getvalue()
