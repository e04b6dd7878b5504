"""The settings in which several runs differ, for a report that overlays them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.runs.folder import RunFolder

UNSET, UNKNOWN, HIDDEN = "not set", "not recorded", "hidden"
# They say where a run is kept, and nothing of how it trains.
_PLACES = (".experiment_name", "trainer.default_local_dir", "trainer.resume_from_path", "trainer.resume_mode")
# A page is passed around, and a reward's keyword arguments may hold a key.
_SECRET = re.compile(r"(api.?key|access.?key|[._]token|kwargs\.key)$|secret|password|authorization", re.IGNORECASE)
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@|(?<=\?)[\w.-]+=\S+")


@dataclass(frozen=True)
class Setting:
    """A setting with its value in each run. It was `given` by a script or a user, or else follows from one that was."""

    name: str
    values: list[str]
    given: bool


def differing_settings(runs: Sequence[RunFolder]) -> list[Setting]:
    """What is not the same in all the runs that have a config: in that, in their data and in their software."""
    recorded = list(map(_recorded, runs))
    known = [each for each in recorded if each]
    given = {name for run in runs for name in _given(run)}
    return [
        Setting(
            name,
            [_shown(name, each.get(name)) if each else UNKNOWN for each in recorded],
            given=" " in name or any(name == key or name.startswith(f"{key}.") for key in given),
        )
        for name in sorted({name for each in known for name in each})
        if not name.endswith(_PLACES) and any(each.get(name) != known[0].get(name) for each in known)
    ]


def _recorded(run: RunFolder) -> dict[str, Any]:
    """Names with a space are from the run's record, and no keys of its config."""
    try:
        config, record = run.config(), run.record()
    except HtsrError:
        return {}
    home = str(config.get("trainer", {}).get("default_local_dir") or run.checkpoints).removesuffix("/checkpoints")
    inside = re.compile(f"^{re.escape(home)}(?=/|$)")
    settings = {
        name: inside.sub("RUN_DIR", value) if isinstance(value, str) else value for name, value in _flat(config)
    }
    return settings | {
        "checksums of the data": " ".join(each.sha256[:8] for each in record.data),
        "checksum of the model": (record.model_fingerprint or "")[:8] or None,
        **{f"version of {name}": version for name, version in record.versions.items()},
        **{f"variable {name}": value for name, value in record.environment.items() if home not in value},
    }


def _flat(section: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{above}{key}.")
        else:
            yield f"{above}{key}", value


def _given(run: RunFolder) -> list[str]:
    with suppress(OSError):
        overrides = [line.partition("=") for line in (run.path / "overrides.txt").read_text("utf-8").splitlines()]
        return [key.lstrip("+~") for key, _, value in overrides if not value.startswith("${")]
    return []


def _shown(name: str, value: object) -> str:
    if value is None:
        return UNSET
    if _SECRET.search(name):
        return HIDDEN
    return _CREDENTIALS.sub("", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
