"""Give an imported module the patches that results depend on, where its installed file lacks them.

The patched source is compiled, and each function that a patch names takes its new code. So callers that have already
imported the function get the fix too, and nothing is written.
"""

import inspect
import linecache
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from types import CodeType, ModuleType

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.patching.registry import Patch, load_diff, load_patches


def patches_by_module() -> dict[str, list[Patch]]:
    """The registry's `in_memory` patches, by the name of the module that they change."""
    found = defaultdict(list)
    for patch in load_patches():
        if patch.in_memory:
            for path in {load_diff(name).path for name in patch.diffs.values()}:
                found[path.removesuffix(".py").replace("/", ".")].append(patch)
    return dict(found)


def patch_module(module: ModuleType, patches: Sequence[Patch]) -> None:
    """Apply those of `patches` that the module's file lacks. The file's content decides, whatever its version."""
    file = Path(inspect.getfile(module))
    source, applied = file.read_bytes(), []
    for patch in patches:
        diffs = [load_diff(name) for name in patch.diffs.values()]
        if any(diff.is_in(source) for diff in diffs) or (patch.fixed_by and patch.fixed_by.encode() in source):
            continue
        patched = next(filter(None, (diff.apply(source) for diff in diffs)), None)
        if patched is None:
            raise _impossible(patch, f"{file} is not as the patch expects")
        source = patched
        applied.append(patch)
    if not applied:
        return
    # Under a name of its own, so that a traceback shows the patched lines.
    name = f"{file} (patched in memory)"
    linecache.cache[name] = (len(source), None, source.decode().splitlines(keepends=True), name)
    compiled = compile(source, name, "exec", dont_inherit=True)
    for patch in applied:
        for path in (function.split(".") for function in patch.functions):
            function = inspect.unwrap(reduce(getattr, path, module))  # type: ignore[arg-type]
            if getattr(function, "__globals__", None) is not vars(module):
                raise _impossible(patch, f"another plugin has replaced {'.'.join(path)}")
            function.__code__ = reduce(_defined_in, path, compiled)


def _defined_in(code: CodeType, name: str) -> CodeType:
    return next(each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name)


def _impossible(patch: Patch, reason: str) -> HtsrError:
    return HtsrError(
        f"The patch {patch.id} cannot be applied, because {reason}. Without it, results can be wrong: "
        f"{patch.symptom}.\nInstall {patch.package}{' or '.join(patch.diffs)} again, and run: htsr-npu apply-patches"
    )
