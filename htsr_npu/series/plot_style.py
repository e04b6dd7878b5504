"""Draw with matplotlib's default settings, whatever the caller's are, and without changing them.

A user's style must not change what a model sees. matplotlib reads its settings from one global `rcParams`, and its own
`rc_context` would restyle the figures that other threads draw meanwhile, and undo any setting that they make.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib

# matplotlib's fonts and caches are shared, so one plot is drawn at a time.
_DRAWING = threading.Lock()
_this_thread = threading.local()


class _SettingsByThread(matplotlib.RcParams):
    def __getitem__(self, key: Any) -> Any:
        own = getattr(_this_thread, "settings", {})
        return own[key] if key in own else super().__getitem__(key)


@contextmanager
def own_style(settings: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, this thread alone sees matplotlib's defaults with `settings` on top."""
    defaults = {key: matplotlib.rcParamsDefault[key] for key in matplotlib.rcParamsDefault if key != "backend"}
    with _DRAWING:
        usual = type(matplotlib.rcParams)
        _this_thread.settings = {**defaults, **settings}
        matplotlib.rcParams.__class__ = _SettingsByThread
        try:
            yield
        finally:
            matplotlib.rcParams.__class__ = usual
            del _this_thread.settings
