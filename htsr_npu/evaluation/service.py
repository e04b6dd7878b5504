"""Calls to one OpenAI-compatible service, within its rate, with a bounded number of retries."""

import base64
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai

from htsr_npu.errors import HtsrError, UsageError
from htsr_npu.network import is_loopback
from htsr_npu.task.prompt import IMAGE_PLACEHOLDER

NO_KEY = "EMPTY"
ATTEMPTS = 5
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0
TIMEOUT_SECONDS = 600
# After so many failed calls in a row the service is taken to be down, and the rest fail without being sent.
FAILURES_IN_A_ROW = 25

Item = TypeVar("Item")
Result = TypeVar("Result")


class CallFailed(HtsrError):
    """A call gave no usable answer. It is counted, and never scored or cached."""


class Malformed(CallFailed):
    """The service answered, but not with what was asked for. Asking again may help."""


@dataclass(frozen=True)
class Endpoint:
    """`rpm` of 0 means no limit."""

    url: str
    model: str
    key: str = field(default=NO_KEY, repr=False)
    rpm: float = 0

    @property
    def origin(self) -> str:
        """Without any user and password, so that it can be shown."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@dataclass(frozen=True)
class Reply:
    """`text` is without the reasoning. `turns` are the calls and tool responses that led to it."""

    text: str
    thinking: str = ""
    cut_off: bool = False
    turns: list[str] = field(default_factory=list)


class Service:
    def __init__(self, endpoint: Endpoint) -> None:
        parts = urlsplit(endpoint.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError(f"The address of {endpoint.model} must look like http://127.0.0.1:8000/v1.")
        self.endpoint = endpoint
        transport = openai.DefaultHttpxClient(trust_env=not is_loopback(parts.hostname), follow_redirects=False)
        self._client = openai.OpenAI(
            base_url=endpoint.url, api_key=endpoint.key, max_retries=0, timeout=TIMEOUT_SECONDS, http_client=transport
        )
        # These come from OPENAI_* variables, which belong to another service.
        self._client.organization = self._client.project = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._next_turn, self._failures, self._last_failure = 0.0, 0, ""

    def close(self) -> None:
        self._closed.set()

    def chat(self, messages: Sequence[Any], read: Callable[[Reply], Result], **settings: Any) -> Result:
        """`read` may raise `Malformed`, which is retried like any passing failure."""

        def call() -> Result:
            completion = self._client.chat.completions.create(model=self.endpoint.model, messages=messages, **settings)
            return read(_reply(completion))

        return self._with_retries(call)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        def call() -> list[list[float]]:
            answer = self._client.embeddings.create(
                model=self.endpoint.model, input=list(texts), encoding_format="float"
            )
            vectors = [each.embedding for each in sorted(answer.data, key=lambda each: each.index)]
            if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1 or not all(map(any, vectors)):
                raise Malformed(f"{len(texts)} texts did not get an embedding each")
            return vectors

        return self._with_retries(call)

    def _with_retries(self, call: Callable[[], Result]) -> Result:
        for attempt in range(ATTEMPTS):
            if self._failures >= FAILURES_IN_A_ROW or self._closed.is_set():
                raise CallFailed(self._last_failure)
            self._await_turn()
            pause: float | None = FIRST_WAIT * 2**attempt
            try:
                result = call()
            except openai.APIStatusError as error:
                problem, pause = f"HTTP {error.status_code}: {error.response.text}", _pause_after(error, attempt)
            except openai.APIError as error:
                problem = f"{error} {error.__cause__ or ''}"
            except (Malformed, AttributeError, IndexError, TypeError, ValueError) as error:
                # The client does not check the shape of what it is sent.
                problem = f"a malformed answer: {error}"
            else:
                self._failures = 0
                return result
            if pause is None or attempt + 1 == ATTEMPTS:
                break
            self._closed.wait(pause)
        # Some services quote the key that they refuse.
        problem = " ".join(problem.replace(self.endpoint.key, "[key]").split())[:300]
        self._failures, self._last_failure = self._failures + 1, f"{self.endpoint.origin}: {problem}"
        raise CallFailed(self._last_failure)

    def _await_turn(self) -> None:
        """Evenly spaced, because services also refuse bursts."""
        if self.endpoint.rpm:
            with self._lock:
                turn = max(time.monotonic(), self._next_turn)
                self._next_turn = turn + 60 / self.endpoint.rpm
            self._closed.wait(max(0, turn - time.monotonic()))


def _pause_after(error: openai.APIStatusError, attempt: int) -> float | None:
    """None if asking again cannot help."""
    if error.status_code not in (408, 409, 429) and error.status_code < 500:
        return None
    with suppress(KeyError, ValueError):
        return min(LONGEST_WAIT, max(0.0, float(error.response.headers["retry-after"])))
    # A limit by the minute takes up to a minute to lift.
    return FIRST_WAIT * (4 if error.status_code == 429 else 2) ** attempt * (1 + (error.status_code == 429))


def _reply(completion: Any) -> Reply:
    choice = completion.choices[0]
    thinking = getattr(choice.message, "reasoning_content", None) or getattr(choice.message, "reasoning", None)
    if choice.finish_reason == "content_filter":
        raise Malformed("the service filtered its answer")
    text, inline = without_thinking(choice.message.content or "")
    return Reply(text, thinking or inline, choice.finish_reason == "length")


def without_thinking(answer: str) -> tuple[str, str]:
    """The answer and the reasoning. A chat template may have opened the tag, and a cut-off answer never closes it."""
    before, _, text = answer.rpartition("</think>")
    text, _, unfinished = text.partition("<think>")
    return text.strip(), (before.replace("<think>", "") + unfinished).strip()


def with_pictures(messages: Sequence[dict[str, Any]], pictures: Sequence[bytes]) -> list[dict[str, Any]]:
    """Each placeholder becomes the next picture."""
    urls = (
        f"data:image/{'png' if each[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(each).decode()}"
        for each in pictures
    )
    result = []
    for message in messages:
        first, *rest = str(message["content"]).split(IMAGE_PLACEHOLDER)
        parts: list[dict[str, Any]] = [{"type": "text", "text": first}]
        for text, url in zip(rest, urls, strict=False):
            parts += [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
        result.append(
            {"role": message["role"], "content": [each for each in parts if each.get("text", True)] if rest else first}
        )
    return result


def concurrently(
    call: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[tuple[Item, Result | CallFailed]]:
    """As each finishes. Only `workers` items are held at a time."""
    pool, waiting = ThreadPoolExecutor(workers), iter(items)
    running: dict[Future[Result], Item] = {}
    try:
        while running := running | {pool.submit(call, item): item for item in islice(waiting, workers - len(running))}:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                error = future.exception()
                yield running.pop(future), error if isinstance(error, CallFailed) else future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
