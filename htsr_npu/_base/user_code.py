"""Load a Python file that the user has named: a reward, or tools."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from htsr_npu._base.errors import HtsrError


def load_module(location: Path | str) -> ModuleType:
    """Load what verl's settings name: a file, `file://FILE` or `pkg://MODULE`."""
    if not str(location).startswith("pkg:/"):
        return load_file(Path(str(location).removeprefix("file://")))
    with _explaining_errors(location):
        return importlib.import_module(str(location).removeprefix("pkg:").strip("/").replace("/", "."))


def load_file(path: Path) -> ModuleType:
    """Run the file as a module, once, and again after an edit. Whatever goes wrong in it becomes an `HtsrError`."""
    return _load(path, path.read_bytes() if path.is_file() else None)


@cache
def _load(path: Path, source: bytes | None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"htsr_user_{len(sys.modules)}_{path.stem}", path)
    if source is None or spec is None or spec.loader is None:
        raise HtsrError(f"{path} is not a Python file.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with _explaining_errors(path):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _explaining_errors(location: Path | str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"{location} cannot be loaded: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += f". Install the package that holds it, with: {sys.executable} -m pip install PACKAGE"
        raise HtsrError(message) from error
