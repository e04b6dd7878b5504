"""Get a model's answers about the windows of one export after another. The model is loaded once, and only if needed."""

import hashlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import counting
from htsr_npu.analysis.alignment import AlignedSeries
from htsr_npu.analysis.options import WindowOptions
from htsr_npu.analysis.windows import NOT_ASKED, TOO_SHORT, Window, detect_windows, is_too_short, query_windows
from htsr_npu.inference.cache import Cache, key_of
from htsr_npu.inference.model import Model
from htsr_npu.inference.service import Service
from htsr_npu.labels.steps import Steps
from htsr_npu.series.trace import pauses

_WINDOW = TypeAdapter(Window)


@dataclass
class WindowClient:
    """Asks one model about windows. `is_starting` stays true if it could not be started, which is no file's fault.

    `calls` counts the answers that a language model was asked for, and `reused` those that came from a cache instead.
    After a `failure`, only the cache is asked.
    """

    model: Model
    options: WindowOptions
    connect: Callable[[], Service]
    is_starting: bool = False
    calls: int = 0
    reused: int = 0
    failure: str | None = None
    _counting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def key(self) -> str:
        """A digest of all that decides an answer, but for the window's readings."""
        model, options = self.model, self.options
        chat = [model.chat_settings.options.model_dump(mode="json"), model.chat_settings.fingerprint()]
        asked = [options.language, options.max_tokens, options.samples, model.options.extra_body]
        return key_of(model.weights_key, model.card.model_dump(mode="json"), chat, asked)

    def ask(
        self,
        aligned: AlignedSeries,
        spans: list[Steps],
        so_far: dict[Steps, Window] | None = None,
        cache: Cache | None = None,
    ) -> list[Window]:
        """A window for each span. Those in the `cache` are not asked about, and usable answers go into it at once."""
        cache = cache if cache and self.model.is_known else None
        windows = {} if so_far is None else so_far
        keys = _window_keys(self.key, aligned, spans) if cache else {}
        for span, key in keys.items():
            if cache and (known := cache.get(key, Window)) and not known.problem:
                windows[span] = replace(known, start=span[0], end=span[1])
                self.reused += not self.model.detector

        def keep(window: Window) -> None:
            if cache and window.answer:
                cache.put(keys[window.start, window.end], _WINDOW.dump_python(window, mode="json"))

        if new := [span for span in spans if span not in windows]:
            self._ask_anew(aligned, new, windows, keep)
        return [windows[span] for span in spans]

    def _ask_anew(
        self, aligned: AlignedSeries, spans: list[Steps], windows: dict[Steps, Window], keep: Callable[[Window], None]
    ) -> None:
        model, options = self.model, self.options
        if is_too_short(aligned, len(aligned.series)):
            windows |= {span: Window(*span, problem=TOO_SHORT) for span in spans}
            return
        if model.detector:
            windows |= {span: Window(*span, problem=NOT_ASKED) for span in spans}
            with counting("Asking") as advance:
                for window in detect_windows(model.detector, aligned, spans, advance):
                    windows[window.start, window.end] = window
                    keep(window)
            return
        if self.failure:
            raise HtsrError(self.failure)
        self.is_starting = True
        service = self.connect()
        self.is_starting = False
        with counting("Asking") as advance:
            query_windows(service, model, options, aligned, spans, windows, keep, self._count_call, advance)
        aligned.warnings.extend(service.notices)

    def _count_call(self) -> None:
        with self._counting:
            self.calls += 1


@contextmanager
def asking(model: Model, options: WindowOptions) -> Iterator[WindowClient]:
    """A client for the block. The log of a server that did not start is kept, since its error names it."""
    log = Path(tempfile.mkdtemp(prefix="htsr-log-"), "server.log")
    client = None
    try:
        with model.opened(log) as connect:
            client = WindowClient(model, options, connect)
            yield client
    finally:
        if not (client and client.is_starting and log.exists()):
            shutil.rmtree(log.parent, ignore_errors=True)


def _window_keys(client_key: str, aligned: AlignedSeries, spans: list[Steps]) -> dict[Steps, str]:
    series = aligned.series
    drawn = key_of(client_key, aligned.machine, series.channels, series.units, series.bands, series.variation)
    windows = ((span, series.window(*span)) for span in spans)
    return {
        span: key_of(drawn, hashlib.sha256(window.values.tobytes()).hexdigest(), pauses(window).tolist())
        for span, window in windows
    }
