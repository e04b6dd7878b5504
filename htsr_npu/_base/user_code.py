"""Load a Python file that the user has named: a reward, or tools."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from htsr_npu._base.errors import HtsrError


def load_file(path: Path) -> ModuleType:
    """Run the file as a module, once, and again after an edit. Whatever goes wrong in it becomes an `HtsrError`."""
    return _load(path, path.read_bytes() if path.is_file() else None)


@cache
def _load(path: Path, source: bytes | None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"htsr_user_{len(sys.modules)}_{path.stem}", path)
    if source is None or spec is None or spec.loader is None:
        raise HtsrError(f"{path} is not a Python file.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise HtsrError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    return module
