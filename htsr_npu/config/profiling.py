"""Turn `htsr.profile_steps` into the settings of verl's profilers."""

from collections.abc import Sequence
from pathlib import Path

from htsr_npu._base.errors import UsageError
from htsr_npu.config.overrides import text
from htsr_npu.config.run_settings import ACTOR, ROLLOUT
from htsr_npu.stack.devices import DeviceKind


def profiler_settings(steps: Sequence[int], last_step: int, kind: DeviceKind, folder: Path) -> dict[str, str]:
    """Trace the first rank and its sampler in these steps. `last_step` is the run's, or 0 if that is not known."""
    if not steps:
        return {}
    if 0 < last_step < max(steps):
        raise UsageError(f"htsr.profile_steps names step {max(steps)}, and the run ends at step {last_step}.")
    return {
        "global_profiler.tool": kind.profiler,
        "global_profiler.steps": f"[{','.join(map(str, sorted(set(steps))))}]",
        "global_profiler.save_path": text(folder),
        f"{ACTOR}.profiler.enable": "True",
        f"{ACTOR}.profiler.ranks": "[0]",
        f"{ACTOR}.profiler.tool_config.{kind.profiler}.contents": f"[{kind.name}]",
        # Otherwise verl leaves vLLM out.
        f"{ROLLOUT}.profiler.tool_config.{kind.profiler}.discrete": "True",
    }
