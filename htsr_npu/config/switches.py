"""Settings of ours that verl's config has no place for. The launcher passes them on to every worker."""

import os
from collections.abc import Mapping
from pathlib import Path

from htsr_npu._base.errors import UsageError

GROUP_ENGINE = "HTSR_GROUP_ENGINE"
TOWER_CACHE = "HTSR_TOWER_CACHE"
# A key of the engine's `wrap_policy`, which is the one section there that takes keys of ours.
SHARD_FROZEN_BASE = "shard_frozen_base"
# A scheme for torch's `init_method`.
BOUND_RENDEZVOUS = "bound"
_WORDS = {"1": True, "true": True, "on": True, "": True, "0": False, "false": False, "off": False}


def group_engine_is_on(environ: Mapping[str, str] = os.environ) -> bool:
    """Whether a group's answers share their prompt's computation, as they do unless the user turns it off."""
    word = environ.get(GROUP_ENGINE, "")
    if word.lower() not in _WORDS:
        raise UsageError(f"{GROUP_ENGINE} is {word!r}. Set it to 1, or to 0 for verl's own engine.")
    return _WORDS[word.lower()]


def tower_cache(environ: Mapping[str, str] = os.environ) -> Path | None:
    """The folder that keeps a frozen tower's features between runs, if the user wants one."""
    return Path(environ[TOWER_CACHE]).expanduser().absolute() if environ.get(TOWER_CACHE) else None
