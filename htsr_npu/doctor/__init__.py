"""Checks of an environment and a run's settings. torch, verl and vLLM may be broken, so only a child imports them."""

from collections.abc import Collection

from htsr_npu._base.finding import Finding
from htsr_npu.doctor.checks import (
    capacity,
    data,
    extensions,
    ignored,
    literals,
    lora,
    megatron,
    recipes,
    rollout,
    settings,
    sizes,
    software,
    toolkit,
)
from htsr_npu.doctor.context import CheckContext

__all__ = ["CheckContext", "Finding", "run_checks"]

ENVIRONMENT_CHECKS = (
    software.hardware,
    toolkit.vendor_software,
    toolkit.compiler,
    software.versions,
    software.modules,
    software.patches,
    software.variables,
)
RUN_CHECKS = (
    settings.keys,
    literals.paths,
    ignored.settings,
    settings.engine,
    settings.training,
    settings.device,
    extensions.options,
    recipes.model,
    recipes.online_dpo,
    recipes.false_alarm_cost,
    recipes.separate,
    megatron.packages,
    megatron.model,
    rollout.engine,
    rollout.adapter,
    lora.adapters,
    sizes.divisions,
    data.model,
    data.files,
    data.answers,
    capacity.device_memory,
    capacity.host_memory,
    capacity.ray_cpus,
    capacity.disk,
    capacity.shared_memory,
)


def run_checks(context: CheckContext, waived: Collection[str] = (), environment_only: bool = False) -> list[Finding]:
    """Run every check but those of `trial`. A finding whose id is `waived` counts as ok."""
    checks = ENVIRONMENT_CHECKS + (() if environment_only else RUN_CHECKS)
    findings = [finding for check in checks for finding in check(context)]
    return [finding.waived() if finding.id in waived else finding for finding in findings]
