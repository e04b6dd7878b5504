"""One file or folder for each kind of device. Each is found by itself, and no list names them.

A file offers `KIND`, an instance of a subclass of `DeviceKind`, or `PROFILES`, the fields of each `Profile` by its
name, or both. The installer imports these files before anything is installed, so they use the standard library alone.
"""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.stack.devices.device_kind import DeviceKind

_Entry = TypeVar("_Entry")


@cache
def all_kinds() -> dict[str, DeviceKind]:
    """Every kind of device by its name, in the order in which detection tries them."""
    kinds = sorted((file.KIND for file in _files() if hasattr(file, "KIND")), key=lambda kind: kind.detection_order)
    return _by_name([(kind.name, kind) for kind in kinds])


def kind_named(name: str) -> DeviceKind:
    if name not in all_kinds():
        raise UsageError(f"There is no kind of device {name!r}. Choose one of {', '.join(all_kinds())}.")
    return all_kinds()[name]


@cache
def profile_fields() -> dict[str, dict[str, Any]]:
    """The fields of every profile by its name, the CPU's first. `load_profile` validates them."""
    profiles = [entry for file in _files() for entry in getattr(file, "PROFILES", {}).items()]
    return _by_name(sorted(profiles, key=lambda entry: -kind_named(entry[1]["kind"]).detection_order))


def _files() -> list[ModuleType]:
    return [import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)]


def _by_name(entries: list[tuple[str, _Entry]]) -> dict[str, _Entry]:
    names = [name for name, _ in entries]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise HtsrError(f"Two files in {__path__[0]} define {repeated[0]!r}. Give one of them another name.")
    return dict(entries)
