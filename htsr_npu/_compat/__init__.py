"""Keep programs working that were written against an earlier release.

`moved.py` is the one table of old import paths, and `wrappers/` holds the functions that have no successor of the same
shape. Nothing else in the package uses either. This module makes Python's imports consult the table.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import InspectLoader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from htsr_npu._compat.moved import MOVED

PACKAGE = "htsr_npu."
_MODULES = {PACKAGE + old: PACKAGE + new for old, new in MOVED.items() if ":" not in old}
_WITH_OLD_NAMES = {PACKAGE + old.partition(":")[0] for old in MOVED if ":" in old}


def _look_up(module: str, name: str) -> Any:
    """What `module.name` of an earlier release is today. Raises `AttributeError` if there was no such name."""
    key = f"{module.removeprefix(PACKAGE)}:{name}"
    if key in MOVED:
        place, _, new_name = MOVED[key].partition(":")
        found = getattr(importlib.import_module(PACKAGE + place), new_name)
    elif module in _MODULES and not name.startswith("__") and hasattr(_successor(module), name):
        found = getattr(_successor(module), name)
    elif f"{module}.{name}" in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if arguments := {old[len(key) + 1 : -1]: new for old, new in MOVED.items() if old.startswith(f"{key}(")}:
        from htsr_npu._compat.arguments import with_old_arguments

        return with_old_arguments(found, tuple(arguments.items()))
    return found


def _successor(module: str) -> ModuleType:
    return importlib.import_module(_MODULES[module])


def _old_names(module: str) -> set[str]:
    """The names of an earlier release's module that the table has a line for."""
    prefix = f"{module.removeprefix(PACKAGE)}:"
    return {old.removeprefix(prefix) for old in MOVED if old.startswith(prefix) and "(" not in old}


def _star_names(module: ModuleType, old_name: str) -> list[str]:
    """What `from old_name import *` brings: all that `module` exports, and the old names."""
    exported = vars(module).get("__all__") or [name for name in vars(module) if not name.startswith("_")]
    return sorted({*exported, *_old_names(old_name)})


class _OldModule(ModuleType):
    """Stands under a module's old name, and reads and writes the names of its successor."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _star_names(_successor(self.__name__), self.__name__)
        return _look_up(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        # An import binds a submodule to its package, where it would hide a function of the same name.
        elif not isinstance(value, _OldModule):
            setattr(_successor(self.__name__), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_successor(self.__name__), name)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """A test that patches a name looks here for the value to put back."""
        return {name: value for name, value in vars(_successor(self.__name__)).items() if not name.startswith("__")}

    def __dir__(self) -> list[str]:
        names = {*dir(_successor(self.__name__)), *_old_names(self.__name__)}
        return sorted(name for name in names if not name.startswith("_"))


class _OldModuleLoader(InspectLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        # Some modules register with verl as they are imported.
        _successor(module.__name__)

    def get_source(self, fullname: str) -> str:
        """For `python -m` with the old name."""
        return f"import runpy; runpy.run_module({_MODULES[fullname]!r}, run_name='__main__', alter_sys=True)"


class _LoaderWithOldNames(SourceFileLoader):
    """For a module that still exists, but has lost some of its names."""

    def exec_module(self, module: ModuleType) -> None:
        def old_name(name: str) -> Any:
            return _star_names(module, module.__name__) if name == "__all__" else _look_up(module.__name__, name)

        vars(module)["__getattr__"] = old_name
        super().exec_module(module)
        if "__all__" in vars(module):
            vars(module)["__all__"] = _star_names(module, module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _MODULES:
            is_package = any(old.startswith(f"{name}.") for old in _MODULES)
            return ModuleSpec(name, _OldModuleLoader(), is_package=is_package)
        if name in _WITH_OLD_NAMES and (spec := PathFinder.find_spec(name, path)):
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _LoaderWithOldNames(name, spec.loader.path)
            return spec
        return None


def install() -> None:
    """Put the finder first, so that a folder of bytecode which an upgrade has left behind cannot hide an old name."""
    sys.meta_path.insert(0, _Finder())
