"""Load a Python file that the user has named: a reward, or tools."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from htsr_npu._base.errors import HtsrError


@cache
def load_file(path: Path) -> ModuleType:
    """Run the file as a module, once in a process. Whatever goes wrong in it becomes an `HtsrError`."""
    spec = importlib.util.spec_from_file_location(f"htsr_user_{len(sys.modules)}_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise HtsrError(f"{path} is not a Python file.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise HtsrError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    return module
